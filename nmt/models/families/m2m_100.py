"""M2M-100, and NLLB, which has its architecture and its model type."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from nmt.models.families import bart
from nmt.models.families.family import Family, Fields, StockConfig, UnsupportedEntryError

_PAD_ID = 1


def sinusoids(positions: int, d_model: int) -> Tensor:
    """fairseq's: sines, then cosines, whose slowest frequency is exactly 1/10,000. Positions start after the pad id."""
    half = d_model // 2
    frequencies = torch.exp(torch.arange(half) * -(math.log(10_000) / (half - 1)))
    angles = (torch.arange(positions) + _PAD_ID + 1)[:, None] * frequencies
    return functional.pad(torch.cat([angles.sin(), angles.cos()], dim=1), (0, d_model % 2))


def read_config(stock: StockConfig) -> Fields:
    if stock.get("pad_token_id", _PAD_ID) != _PAD_ID:
        raise UnsupportedEntryError("pad_token_id", f"{_PAD_ID} there, since this family's positions count from it")
    return bart.read_config({"scale_embedding": True, "activation_function": "relu", **stock})


M2M_100 = Family(
    model_type="m2m_100",
    title="M2M-100/NLLB",
    stock_class="M2M100ForConditionalGeneration",
    pre_norm=True,
    sinusoids=sinusoids,
    output_bias=False,
    options=frozenset({"scale_embedding"}),
    read_config=read_config,
    write_config=bart.write_config,
    unused_weights=("embed_positions.weights", "embed_positions._float_tensor"),
    saves_sinusoids=False,
)
