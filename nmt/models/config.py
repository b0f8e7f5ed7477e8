"""A model's architecture and sizes, from a preset, explicit settings or a saved model."""

import dataclasses
from dataclasses import dataclass

from nmt.config.schema import ModelConfig
from nmt.errors import ConfigError, require_choice
from nmt.models.families import FAMILIES
from nmt.models.families.family import Family

POSITION_OFFSET = 2  # in a learned table, position p is row p + 2

PRESETS = {
    "micro": {"d_model": 128, "heads": 4, "ffn_dim": 512, "encoder_layers": 3, "decoder_layers": 3},
    "tiny": {"d_model": 256, "heads": 4, "ffn_dim": 1024, "encoder_layers": 3, "decoder_layers": 3},
    "small": {"d_model": 512, "heads": 8, "ffn_dim": 2048, "encoder_layers": 6, "decoder_layers": 6},
    "base": {"d_model": 768, "heads": 12, "ffn_dim": 3072, "encoder_layers": 6, "decoder_layers": 6},
    "large": {"d_model": 1024, "heads": 16, "ffn_dim": 4096, "encoder_layers": 12, "decoder_layers": 12},
}


@dataclass(frozen=True, kw_only=True)
class _FamilyOptions:
    """What only some families can vary: those that name it in `Family.options`."""

    scale_embedding: bool = False  # token embeddings are multiplied by the root of d_model
    scale_output: bool = False  # the decoder's output is divided by it
    tied_output: bool = True  # the output matrix is the target's embedding table
    source_vocab_size: int | None = None  # if the source has a vocabulary and a table of its own
    pad_id: int | None = None  # if the decoder starts from a padding row, to which lookups give no gradient
    d_kv: int | None = None  # a head's width, if it need not be d_model / heads
    gated_ffn: bool = False
    norm_eps: float = 1e-5
    relative_buckets: int = 32
    relative_max_distance: int = 128


@dataclass(frozen=True, kw_only=True)
class TransformerConfig(_FamilyOptions):
    vocab_size: int  # of the target and the logits, and of the source unless it has its own
    d_model: int
    heads: int
    ffn_dim: int
    encoder_layers: int
    decoder_layers: int
    architecture: str = "mbart"  # the family's model type
    positions: int = 1024  # the most tokens that an input or an output may have
    activation: str = "gelu"

    def __post_init__(self) -> None:
        require_choice("model.architecture", self.architecture, FAMILIES)
        if self.d_kv is None and self.d_model % self.heads:
            raise ConfigError(f"model.d_model ({self.d_model}) must be a multiple of model.heads ({self.heads}).")
        for name, default in vars(_FamilyOptions()).items():
            if getattr(self, name) != default and name not in self.family.options:
                raise ConfigError(f"{self.family.title} models have no {name} of {getattr(self, name)}. Leave it out.")

    @property
    def family(self) -> Family:
        return FAMILIES[self.architecture]

    @property
    def pre_norm(self) -> bool:
        return self.family.pre_norm

    @property
    def head_dim(self) -> int:
        return self.d_kv or self.d_model // self.heads

    @property
    def attention_dim(self) -> int:
        """The width of all heads together."""
        return self.heads * self.head_dim

    @property
    def layer_parameters(self) -> int:
        attention = 4 * self.d_model * self.attention_dim + self._norm_parameters
        ffn = self._ffn_weights + self._norm_parameters
        if self.family.linear_bias:
            attention += 3 * self.attention_dim + self.d_model
            ffn += (2 if self.gated_ffn else 1) * self.ffn_dim + self.d_model
        return self.encoder_layers * (attention + ffn) + self.decoder_layers * (2 * attention + ffn)

    @property
    def parameters(self) -> int:
        """The parameter count, known without allocating anything. Sinusoids and the output bias are buffers."""
        family = self.family
        token_rows = (1 if self.tied_output else 2) * self.vocab_size + (self.source_vocab_size or 0)
        per_stack = (family.embedding_norm + family.pre_norm) * self._norm_parameters
        if family.learned_positions:
            per_stack += (self.positions + POSITION_OFFSET) * self.d_model
        if family.relative_positions:
            per_stack += self.relative_buckets * self.heads
        return token_rows * self.d_model + 2 * per_stack + self.layer_parameters

    def training_flop(self, source_tokens: float, target_tokens: float) -> float:
        """Six for each weight that a token meets. Attention's own matmuls are not counted."""
        projection, ffn = self.d_model * self.attention_dim, self._ffn_weights
        on_source = self.encoder_layers * (4 * projection + ffn) + self.decoder_layers * 2 * projection
        on_target = self.decoder_layers * (6 * projection + ffn) + self.vocab_size * self.d_model
        return 6 * (source_tokens * on_source + target_tokens * on_target)

    @property
    def _norm_parameters(self) -> int:
        return (1 if self.family.rms_norm else 2) * self.d_model

    @property
    def _ffn_weights(self) -> int:
        return (3 if self.gated_ffn else 2) * self.d_model * self.ffn_dim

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
