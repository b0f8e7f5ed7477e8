"""config.json: a TransformerConfig and a DropoutConfig under the names that transformers gives their entries."""

from dataclasses import asdict
from pathlib import Path

from nmt.errors import ModelError
from nmt.models.config import TransformerConfig
from nmt.models.families import FAMILIES
from nmt.models.families.family import Family, StockConfig, UnsupportedEntryError
from nmt.models.transformer import ACTIVATIONS, NO_DROPOUT, DropoutConfig
from nmt.models.weights import has_own_output_matrix

_ACTIVATION_ALIASES = {"swish": "silu", "gelu_pytorch_tanh": "gelu_new"}


def family_of(stock: StockConfig, origin: object) -> Family:
    """Refuses any other architecture by name."""
    model_type = stock.get("model_type")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        titles = ", ".join(family.title for family in FAMILIES.values())
        raise ModelError(f"{origin} is a model of type {model_type}. nmt runs these families only: {titles}.")
    return FAMILIES[model_type]


def read_config(stock: StockConfig, folder: Path) -> TransformerConfig:
    """Where a family's output matrix may be untied, this looks at the weights in `folder` too."""
    family = family_of(stock, folder)
    try:
        fields = family.read_config(stock)
    except UnsupportedEntryError as entry:
        raise ModelError(f"{folder} has {entry.key}: {stock[entry.key]}. nmt needs {entry.needed}.") from None
    activation = _ACTIVATION_ALIASES.get(fields["activation"], fields["activation"])
    if activation not in ACTIVATIONS:
        raise ModelError(f"{folder} has the activation_function {activation}. nmt has {', '.join(ACTIVATIONS)}.")
    fields["activation"] = activation
    if "tied_output" in family.options:
        fields["tied_output"] = not has_own_output_matrix(folder)
    return TransformerConfig(architecture=family.model_type, **fields)


def stock_config(config: TransformerConfig) -> StockConfig:
    return {
        "architectures": [config.family.stock_class],
        "model_type": config.family.model_type,
        **config.family.write_config(config),
        "is_encoder_decoder": True,
        "forced_eos_token_id": None,
        "dtype": "float32",
    }


def read_dropout(stock: StockConfig, config: TransformerConfig) -> DropoutConfig:
    keys = {name: config.family.dropout_keys.get(name, name) for name in asdict(NO_DROPOUT)}
    return DropoutConfig(**{name: stock[key] for name, key in keys.items() if key in stock})


def stock_dropout(dropout: DropoutConfig, config: TransformerConfig) -> StockConfig:
    """Where a family has one entry for several rates, it gets the first: `dropout`."""
    stock: StockConfig = {}
    for name, dropout_p in asdict(dropout).items():
        stock.setdefault(config.family.dropout_keys.get(name, name), dropout_p)
    return stock
