"""What may be written next, by the rules of transformers' `generate`. Every way of searching obeys the same."""

import numpy as np
import torch
from torch import Tensor

from nmt.config.search import SearchConfig
from nmt.ragged import Ragged
from nmt.tokenizer.template import Layout


class Constraints:
    """Tokens are [inputs, beams, length], the start token included; scores are [inputs, beams, vocabulary]."""

    def __init__(self, sources: Ragged, layout: Layout, config: SearchConfig, device: torch.device) -> None:
        self._config, self._end = config, layout.end
        self._second = layout.before_target[1:].tolist() if config.force_bos else []
        longest, shortest = np.full(len(sources), config.max_length), np.full(len(sources), config.min_length)
        if config.max_length_ratio:
            floor = min(len(layout.before_target) + 2, config.max_length)  # room for one subword
            longest = np.clip(np.ceil(config.max_length_ratio * sources.lengths), floor, longest)
        if config.min_length_ratio:
            shortest = np.maximum(np.ceil(config.min_length_ratio * sources.lengths), shortest)
        self._some_too_short_below, self._first_limit = shortest.max(), longest.min()
        self.longest, self._shortest = (torch.from_numpy(n.astype(np.int64)).to(device) for n in (longest, shortest))
        padded = np.full((len(sources), 1, sources.lengths.max()), -1)
        padded[np.arange(padded.shape[2]) < sources.lengths[:, None, None]] = sources.ids
        self._sources = torch.from_numpy(padded).to(device)

    def keep(self, inputs: Tensor) -> None:
        self.longest, self._shortest, self._sources = (
            self.longest[inputs],
            self._shortest[inputs],
            self._sources[inputs],
        )

    def forced(self, length: int) -> int | None:
        """The token that every beam must write now, at no cost, if there is one."""
        ends_now = self._config.force_eos and self._first_limit == 2
        return self._second[0] if length == 1 and self._second and not ends_now else None

    def penalize(self, scores: Tensor, tokens: Tensor) -> Tensor:
        if (penalty := self._config.repetition_penalty) != 1:
            seen = scores.gather(2, tokens)
            scores.scatter_(2, tokens, torch.where(seen < 0, seen * penalty, seen / penalty))
        return scores

    def restrict(self, scores: Tensor, tokens: Tensor) -> Tensor:
        """Bans tokens, in place and without renormalizing."""
        length = tokens.shape[2]
        _ban_ngrams(scores, tokens, tokens, self._config.no_repeat_ngram)
        _ban_ngrams(scores, tokens, self._sources, self._config.no_source_ngram)
        if length < self._some_too_short_below:
            scores[..., self._end].masked_fill_((length < self._shortest)[:, None], -torch.inf)
        if self._config.force_eos and length + 1 >= self._first_limit:
            last = length + 1 == self.longest
            scores[last] = -torch.inf
            scores[last, :, self._end] = 0
        return scores


def _ban_ngrams(scores: Tensor, tokens: Tensor, text: Tensor, size: int) -> None:
    """Bans each token that would complete an n-gram of `text`, which is padded with -1."""
    if not size or text.shape[2] < size or tokens.shape[2] < size - 1:
        return
    ngrams, tail = text.unfold(2, size, 1), tokens[:, :, None, tokens.shape[2] - size + 1 :]
    banned = (ngrams[..., :-1] == tail).all(3) & (ngrams[..., -1] >= 0)
    scores.scatter_add_(2, ngrams[..., -1].clamp(min=0).expand_as(banned), torch.where(banned, -torch.inf, 0.0))
