"""A model's architecture and sizes, from a preset, explicit settings or a saved model."""

import dataclasses
from dataclasses import dataclass

from nmt.config.schema import ModelConfig
from nmt.errors import ConfigError

POSITION_OFFSET = 2  # BART's position p is row p + 2 of its table

PRESETS = {
    "micro": {"d_model": 128, "heads": 4, "ffn_dim": 512, "encoder_layers": 3, "decoder_layers": 3},
    "tiny": {"d_model": 256, "heads": 4, "ffn_dim": 1024, "encoder_layers": 3, "decoder_layers": 3},
    "small": {"d_model": 512, "heads": 8, "ffn_dim": 2048, "encoder_layers": 6, "decoder_layers": 6},
    "base": {"d_model": 768, "heads": 12, "ffn_dim": 3072, "encoder_layers": 6, "decoder_layers": 6},
    "large": {"d_model": 1024, "heads": 16, "ffn_dim": 4096, "encoder_layers": 12, "decoder_layers": 12},
}


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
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
    def layer_parameters(self) -> int:
        d = self.d_model
        attention, ffn = 4 * d * d + 6 * d, 2 * d * self.ffn_dim + self.ffn_dim + 3 * d  # each with its norm
        return self.encoder_layers * (attention + ffn) + self.decoder_layers * (2 * attention + ffn)

    @property
    def parameters(self) -> int:
        """The parameter count, known without allocating anything."""
        stack = self.positions + POSITION_OFFSET + (4 if self.pre_norm else 2)
        return (self.vocab_size + 2 * stack) * self.d_model + self.layer_parameters

    def training_flop(self, source_tokens: float, target_tokens: float) -> float:
        """Six for each weight that a token meets. Attention's own products are not counted."""
        square, ffn = self.d_model**2, 2 * self.d_model * self.ffn_dim
        on_source = self.encoder_layers * (4 * square + ffn) + self.decoder_layers * 2 * square
        on_target = self.decoder_layers * (6 * square + ffn) + self.vocab_size * self.d_model
        return 6 * (source_tokens * on_source + target_tokens * on_target)

    def settings(self) -> dict[str, object]:
        """The fields that have a setting under `model`."""
        return {name: value for name, value in vars(self).items() if hasattr(ModelConfig, name)}


def requested_sizes(config: ModelConfig) -> dict[str, object]:
    """What the settings say of the sizes: the preset, if one is named, with single sizes laid over it."""
    explicit = {field.name: getattr(config, field.name, None) for field in dataclasses.fields(TransformerConfig)}
    return {
        **PRESETS.get(config.preset or "", {}),
        **{name: value for name, value in explicit.items() if value is not None},
    }
