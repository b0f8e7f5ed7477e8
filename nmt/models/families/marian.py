"""Marian, the family of opus-mt.

Its decoder starts from a zero vector, which transformers stores as a `<pad>` row of the table. That row is never
trained, and a search must never write it. The source may have a vocabulary and a table of its own.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nmt.models.families import bart
from nmt.models.families.family import Family, Fields, StockConfig

if TYPE_CHECKING:
    from nmt.models.config import TransformerConfig


def sinusoids(positions: int, d_model: int) -> Tensor:
    """Sines, then cosines, at the frequencies of the original transformer."""
    frequencies = 10_000 ** (-torch.arange(0, d_model, 2, dtype=torch.float64) / d_model)
    angles = torch.arange(positions)[:, None] * frequencies
    return torch.cat([angles.sin(), angles[:, : d_model // 2].cos()], dim=1).float()


def read_config(stock: StockConfig) -> Fields:
    fields = bart.read_config(stock) | {"pad_id": stock["pad_token_id"]}
    if not stock.get("share_encoder_decoder_embeddings", True):
        fields["source_vocab_size"] = stock["vocab_size"]
        fields["vocab_size"] = stock.get("decoder_vocab_size") or stock["vocab_size"]
    return fields


def write_config(config: "TransformerConfig") -> StockConfig:
    return bart.write_config(config) | {
        "vocab_size": config.source_vocab_size or config.vocab_size,
        "decoder_vocab_size": config.vocab_size,
        "share_encoder_decoder_embeddings": config.source_vocab_size is None,
        "pad_token_id": config.pad_id,
    }


MARIAN = Family(
    model_type="marian",
    title="Marian",
    stock_class="MarianMTModel",
    pre_norm=False,
    sinusoids=sinusoids,
    frozen_pad_row=True,
    options=frozenset({"scale_embedding", "pad_id", "source_vocab_size"}),
    read_config=read_config,
    write_config=write_config,
)
