"""What a run's model will record about itself, beside its weights."""

from collections.abc import Mapping, Sequence
from typing import Any

from nmt.config.search import SearchConfig
from nmt.config.tasks import TASKS
from nmt.data.corpus import Corpus
from nmt.data.spec import directions_of
from nmt.errors import ConfigError, suggestion
from nmt.models.config import TransformerConfig
from nmt.models.folder import STORED_SEARCH, ModelInfo
from nmt.models.transformer import DropoutConfig
from nmt.tokenizer.wrapper import Tokenizer


def describe_model(
    config: TransformerConfig,
    dropout: DropoutConfig,
    tokenizer: Tokenizer,
    corpora: Sequence[Corpus],
    max_length: int,
    generate: Mapping[str, Any],
    start: ModelInfo | None,
) -> ModelInfo:
    """`generate` is that section of the settings. `start` describes the weights that the run starts or resumes from."""
    directions = directions_of([corpus.spec for corpus in corpora])
    for name in generate:
        if name not in STORED_SEARCH:
            raise ConfigError(
                f"There is no setting generate.{name}.{suggestion(name, STORED_SEARCH)} "
                f"A model can store: {', '.join(STORED_SEARCH)}."
            )
    limit = max_length
    if all(corpus.spec.task.compresses for corpus in corpora):  # the limit was set by the long sources
        limit = min(limit, 2 * max(corpus.report.longest_target for corpus in corpora))
    search = SearchConfig(max_length=limit, **TASKS[directions[0].task].search).with_options(generate)
    if search.max_length > config.positions:
        raise ConfigError(
            f"generate.max_length is {search.max_length}, but the model has {config.positions} positions."
        )
    return ModelInfo(
        config,
        tokenizer,
        directions,
        max_length,
        search,
        dropout,
        bool(start and start.imported),
        start.base_model if start else None,
    )
