"""T5, with flan-T5, ByT5 and MADLAD, which have its model type, and mT5.

Their `tie_word_embeddings` does not say whether the output matrix is tied: transformers 5 always writes true. That is
decided from the tensors. They have no position table, so `positions` is only a limit on lengths: the `n_positions`
that the model was trained with, or 1,024 if it states none. Raising it changes no weight.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from nmt.models.families.family import Family, Fields, StockConfig

if TYPE_CHECKING:
    from nmt.models.config import TransformerConfig

_KEYS = {
    "vocab_size": "vocab_size",
    "d_model": "d_model",
    "heads": "num_heads",
    "d_kv": "d_kv",
    "ffn_dim": "d_ff",
    "encoder_layers": "num_layers",
    "decoder_layers": "num_decoder_layers",
    "positions": "n_positions",
    "activation": "dense_act_fn",
    "gated_ffn": "is_gated_act",
    "norm_eps": "layer_norm_epsilon",
    "relative_buckets": "relative_attention_num_buckets",
    "relative_max_distance": "relative_attention_max_distance",
    "scale_output": "scale_decoder_outputs",
}


def read_config(stock: StockConfig) -> Fields:
    feed_forward = stock.get("feed_forward_proj", "relu")
    defaults = {
        "num_decoder_layers": stock["num_layers"],
        "n_positions": 1024,
        "dense_act_fn": "gelu_new" if feed_forward == "gated-gelu" else feed_forward.removeprefix("gated-"),
        "is_gated_act": feed_forward.startswith("gated-"),
        "layer_norm_epsilon": 1e-6,
        "relative_attention_num_buckets": 32,
        "relative_attention_max_distance": 128,
        "scale_decoder_outputs": stock.get("tie_word_embeddings") is not False,  # as transformers 4 had it
    }
    stock = defaults | {key: value for key, value in stock.items() if value is not None}
    return {ours: stock[theirs] for ours, theirs in _KEYS.items()}


def read_mt5_config(stock: StockConfig) -> Fields:
    return read_config({"feed_forward_proj": "gated-gelu", **stock, "scale_decoder_outputs": False})


def write_config(config: "TransformerConfig") -> StockConfig:
    feed_forward = f"gated-{config.activation}" if config.gated_ffn else config.activation
    return {
        **{theirs: getattr(config, ours) for ours, theirs in _KEYS.items()},
        "d_kv": config.head_dim,
        "feed_forward_proj": feed_forward.replace("gated-gelu_new", "gated-gelu"),
        "tie_word_embeddings": config.tied_output,
    }


def _weight_names() -> dict[str, str]:
    """A T5 `block` is our layer, and the `layer`s in it are our blocks: attention first, feed-forward last."""
    self_attn, cross_attn = ("self_attn", "SelfAttention"), ("encoder_attn", "EncDecAttention")
    names = {}
    for stack, attentions in (("encoder", [self_attn]), ("decoder", [self_attn, cross_attn])):
        in_layer = {}
        for index, (ours, theirs) in enumerate(attentions):
            in_layer[f"{ours}_layer_norm"] = f"{index}.layer_norm"
            for part in ("q", "k", "v", "out"):
                in_layer[f"{ours}.{part}_proj"] = f"{index}.{theirs}.{part[0]}"
        last = len(attentions)
        in_layer["final_layer_norm"] = f"{last}.layer_norm"
        for ours, theirs in {"fc1": "wi", "fc_gate": "wi_0", "fc_up": "wi_1", "fc2": "wo"}.items():
            in_layer[ours] = f"{last}.DenseReluDense.{theirs}"
        for ours, theirs in in_layer.items():
            names[f"{stack}.layers.{{}}.{ours}.weight"] = f"{stack}.block.{{}}.layer.{theirs}.weight"
        names[f"{stack}.layer_norm.weight"] = f"{stack}.final_layer_norm.weight"
        # Our stack holds the bias that all its layers use, so that it stays when the first layer is dropped.
        names[f"{stack}.position_bias.weight"] = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    return names


T5 = Family(
    model_type="t5",
    title="T5",
    stock_class="T5ForConditionalGeneration",
    pre_norm=True,
    rms_norm=True,
    relative_positions=True,
    scaled_attention=False,
    linear_bias=False,
    output_bias=False,
    final_dropout=True,
    overflows_in_fp16=True,
    span_corruption=True,
    trains_from_scratch=True,
    finetune_lr=1e-3,  # chosen with t5-small on a task that it knew; see docs/families.md
    familiar_lr_scale=1.0,
    options=frozenset({*_KEYS, "tied_output"}),
    read_config=read_config,
    write_config=write_config,
    dropout_keys=dict.fromkeys(("dropout", "attention_dropout", "activation_dropout"), "dropout_rate"),
    weight_prefix="",
    weight_names=_weight_names(),
    unused_weights=("EncDecAttention.relative_attention_bias.weight",),
)
MT5 = replace(
    T5,
    model_type="mt5",
    title="mT5",
    trains_from_scratch=False,
    stock_class="MT5ForConditionalGeneration",
    options=T5.options - {"scale_output"},
    read_config=read_mt5_config,
)
