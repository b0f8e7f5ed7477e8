"""What the starting model already knows of the run's data, which decides how hard it may be trained."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from nmt.data.examples import ExampleBuilder
from nmt.data.sampler import Cursor, Sampler
from nmt.models.batch import Batch
from nmt.models.config import TransformerConfig
from nmt.models.factory import model_for_one_pass
from nmt.planning.corpora import Corpora
from nmt.planning.start import InitialModel

# A model's loss on a sample, as a share of the loss of guessing each subword by its frequency alone.
_FAMILIAR_BELOW, _UNFAMILIAR_ABOVE = 0.45, 1.0
_COUNTED_TOKENS, _SCORED_TOKENS = 8192, 2048


@dataclass(frozen=True)
class StartingPoint:
    model: InitialModel | None
    has_init: bool  # false for a run from scratch, also when it resumes
    config: TransformerConfig  # with any language tags that the run adds
    corpora: Corpora
    builder: ExampleBuilder
    teacher: TransformerConfig | None = None
    has_transforms: bool = False  # the user's own

    @property
    def imported(self) -> bool:
        """Pretrained elsewhere, at a scale that calls for gentle training whatever the task."""
        return bool(self.model and self.model.info.imported)

    @property
    def may_know_the_task(self) -> bool:
        """A model's records say whether it was trained for it. Imported models may know a task without any record."""
        corpora = self.corpora.train
        main = [corpus for corpus in corpora if not corpus.spec.task.auxiliary] or corpora
        if not (self.model and self.has_init):
            return False
        return self.imported or any(corpus.direction in self.model.info.directions for corpus in main)

    @cached_property
    def familiarity(self) -> float:
        """From 0, for a model that is untrained, only pretrained or lost in this domain, to 1 for one at home in it."""
        if not self.may_know_the_task:
            return 0.0
        share = (_UNFAMILIAR_ABOVE - self.relative_loss) / (_UNFAMILIAR_ABOVE - _FAMILIAR_BELOW)
        return round(min(max(share, 0), 1), 1)

    @cached_property
    def relative_loss(self) -> float:
        assert self.model
        corpora = self.corpora.train
        sizes = np.array([len(corpus) * (1e-6 if corpus.spec.task.auxiliary else 1) for corpus in corpora])
        sampler = Sampler([corpus.spans for corpus in corpora], 0, Cursor.start((sizes / sizes.sum()).tolist()))
        draw = sampler.draw(_COUNTED_TOKENS)
        counts = np.unique(self.builder(draw).labels.ids, return_counts=True)[1]
        unigram_loss = -(counts * np.log(counts / counts.sum())).sum() / counts.sum()

        count = np.searchsorted(np.cumsum(sampler.longer_lengths(draw)), _SCORED_TOKENS) + 1
        examples = self.builder(draw[:count])
        state_dict = self.model.state_dict(self.config, corpora[0].source.tokenizer)
        with torch.no_grad():
            model = model_for_one_pass(self.config, state_dict)
            batch = Batch.build(examples.source, examples.target, examples.labels, torch.device("cpu"))
            loss = -float(model.log_probabilities(batch).sum()) / len(examples.labels.ids)
        return loss / max(float(unigram_loss), 1)
