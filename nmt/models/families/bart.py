"""BART and mBART, whose names for config entries and weights M2M-100, Marian and Pegasus use too."""

from dataclasses import replace
from typing import TYPE_CHECKING

from nmt.models.families.family import Family, Fields, StockConfig, UnsupportedEntryError

if TYPE_CHECKING:
    from nmt.models.config import TransformerConfig

_KEYS = {
    "vocab_size": "vocab_size",
    "d_model": "d_model",
    "heads": "encoder_attention_heads",
    "ffn_dim": "encoder_ffn_dim",
    "encoder_layers": "encoder_layers",
    "decoder_layers": "decoder_layers",
    "positions": "max_position_embeddings",
    "scale_embedding": "scale_embedding",
    "activation": "activation_function",
}
_DECODER_KEYS = {"heads": "decoder_attention_heads", "ffn_dim": "decoder_ffn_dim"}


def read_config(stock: StockConfig) -> Fields:
    stock = {"scale_embedding": False, "activation_function": "gelu", **stock}
    fields = {ours: stock[theirs] for ours, theirs in _KEYS.items()}
    for ours, theirs in _DECODER_KEYS.items():
        if stock[theirs] != fields[ours]:
            raise UnsupportedEntryError(theirs, "the same heads and feed-forward width in encoder and decoder")
    if not stock.get("tie_word_embeddings", True):
        raise UnsupportedEntryError("tie_word_embeddings", "tied embeddings in this family")
    return fields


def write_config(config: "TransformerConfig") -> StockConfig:
    return {
        **{theirs: getattr(config, ours) for ours, theirs in [*_KEYS.items(), *_DECODER_KEYS.items()]},
        "tie_word_embeddings": True,
        # CTranslate2's converter needs these two.
        "normalize_before": config.pre_norm,
        "normalize_embedding": config.family.embedding_norm,
    }


BART = Family(
    model_type="bart",
    title="BART",
    trains_from_scratch=True,
    stock_class="BartForConditionalGeneration",
    pre_norm=False,
    embedding_norm=True,
    options=frozenset({"scale_embedding"}),
    read_config=read_config,
    write_config=write_config,
    unused_weights=("encoder.version", "decoder.version"),  # from fairseq
)
MBART = replace(BART, model_type="mbart", title="mBART", stock_class="MBartForConditionalGeneration", pre_norm=True)
