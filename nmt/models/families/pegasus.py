"""Pegasus: Marian's positions in a pre-norm model, whose decoder starts from `<pad>`."""

from typing import TYPE_CHECKING

from nmt.models.families import bart, marian
from nmt.models.families.family import Family, Fields, StockConfig

if TYPE_CHECKING:
    from nmt.models.config import TransformerConfig


def read_config(stock: StockConfig) -> Fields:
    return bart.read_config(stock) | {"pad_id": stock.get("pad_token_id", 0)}


def write_config(config: "TransformerConfig") -> StockConfig:
    return bart.write_config(config) | {"pad_token_id": config.pad_id}


PEGASUS = Family(
    model_type="pegasus",
    title="Pegasus",
    stock_class="PegasusForConditionalGeneration",
    pre_norm=True,
    sinusoids=marian.sinusoids,
    overflows_in_fp16=True,
    options=frozenset({"scale_embedding", "pad_id"}),
    read_config=read_config,
    write_config=write_config,
)
