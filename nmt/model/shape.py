"""A model's architecture and sizes, from a preset, explicit settings or a saved model."""

import dataclasses
from dataclasses import dataclass

from nmt.config import ModelConfig
from nmt.errors import ConfigError

POSITION_OFFSET = 2  # BART's position p is row p + 2 of its table

PRESETS = {
    "tiny": {"d_model": 256, "heads": 4, "ffn_dim": 1024, "encoder_layers": 3, "decoder_layers": 3},
    "small": {"d_model": 512, "heads": 8, "ffn_dim": 2048, "encoder_layers": 6, "decoder_layers": 6},
    "base": {"d_model": 768, "heads": 12, "ffn_dim": 3072, "encoder_layers": 6, "decoder_layers": 6},
    "large": {"d_model": 1024, "heads": 16, "ffn_dim": 4096, "encoder_layers": 12, "decoder_layers": 12},
}


@dataclass(frozen=True, kw_only=True)
class Shape:
    vocab_size: int
    d_model: int
    heads: int
    ffn_dim: int
    encoder_layers: int
    decoder_layers: int
    architecture: str = "mbart"
    positions: int = 1024
    scale_embedding: bool = False
    activation: str = "gelu"

    def __post_init__(self) -> None:
        if self.d_model % self.heads:
            raise ConfigError(f"model.d_model ({self.d_model}) must be a multiple of model.heads ({self.heads}).")

    @property
    def pre_norm(self) -> bool:
        return self.architecture == "mbart"

    @property
    def parameters(self) -> int:
        """The parameter count, known without allocating anything."""
        d = self.d_model
        attention, ffn = 4 * d * d + 6 * d, 2 * d * self.ffn_dim + self.ffn_dim + 3 * d  # each with its norm
        stack = (self.positions + POSITION_OFFSET) * d + (4 if self.pre_norm else 2) * d
        layers = self.encoder_layers * (attention + ffn) + self.decoder_layers * (2 * attention + ffn)
        return self.vocab_size * d + 2 * stack + layers

    def settings(self) -> dict[str, object]:
        """The part of the shape that has a setting under `model`."""
        return {name: value for name, value in vars(self).items() if hasattr(ModelConfig, name)}


def requested_sizes(config: ModelConfig) -> dict[str, object]:
    """What the settings say of the shape: the preset, if one is named, with single sizes laid over it."""
    explicit = {field.name: getattr(config, field.name, None) for field in dataclasses.fields(Shape)}
    return {
        **PRESETS.get(config.preset or "", {}),
        **{name: value for name, value in explicit.items() if value is not None},
    }
