"""What may be written next, by the rules of transformers' `generate`. Every way of searching obeys the same."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nmt.config.search import SearchConfig
from nmt.models.generation_config import BAD_WORDS, END, FIRST, LAST, START, SUPPRESSED, SUPPRESSED_FIRST
from nmt.ragged import Ints, Ragged
from nmt.runtime.devices import to_device
from nmt.tokenizer.wrapper import Flags


@dataclass(frozen=True)
class RepeatScope:
    """Narrows `no_repeat_ngram` to the `banned` tokens, where they follow one of `after`. Both are [vocabulary]."""

    after: Flags
    banned: Flags


@dataclass(frozen=True, kw_only=True)
class TokenChoice:
    """The ids that an output must, may or may not have."""

    start: int
    first: int | None  # forced after the start token
    ends: list[int]
    last: list[int]  # the only choices in the last place that the limit allows, if there are any
    banned: list[int]
    banned_first: list[int]  # in the first place that is not forced
    banned_sequences: list[list[int]]
    repeat_scope: RepeatScope | None = None

    @classmethod
    def of(cls, ids: Mapping[str, list[list[int]]]) -> "TokenChoice":
        """From what `token_ids` gives."""
        singles = {key: [sequence[0] for sequence in sequences if len(sequence) == 1] for key, sequences in ids.items()}
        return cls(
            start=singles[START][0],
            first=singles[FIRST][0] if singles[FIRST] else None,
            ends=singles[END],
            last=singles[LAST],
            banned=singles[SUPPRESSED] + [token for token in singles[BAD_WORDS] if token not in singles[END]],
            banned_first=singles[SUPPRESSED_FIRST],
            banned_sequences=[sequence for sequence in ids[BAD_WORDS] if len(sequence) > 1],
        )


class Constraints:
    """Tokens are [inputs, beams, length], with the start token, on the host; scores are [inputs, beams, vocabulary]."""

    def __init__(
        self,
        sources: Ragged,
        max_lengths: Ints,
        choice: TokenChoice,
        config: SearchConfig,
        device: torch.device,
        prefix_length: int = 0,
    ) -> None:
        self._config, self._choice = config, choice
        text_lengths = sources.lengths - prefix_length
        min_lengths = np.maximum(np.ceil((config.min_length_ratio or 0) * text_lengths), config.min_length)
        self._some_too_short_below, self._first_limit = min_lengths.max(), max_lengths.min()
        padded = np.full((len(sources), 1, sources.lengths.max()), -1)
        padded[np.arange(padded.shape[2]) < sources.lengths[:, None, None]] = sources.ids
        self.max_lengths, self._min_lengths = (torch.from_numpy(n.astype(np.int64)) for n in (max_lengths, min_lengths))
        self._sources = torch.from_numpy(padded.astype(np.int64)).to(device)
        self._last, self._banned, self._banned_first = (
            torch.tensor(ids, dtype=torch.int64, device=device)
            for ids in (choice.last, choice.banned, choice.banned + choice.banned_first)
        )
        # For each length, the banned sequences that have it: [sequences, length].
        self._banned_sequences = [
            torch.tensor([ids for ids in choice.banned_sequences if len(ids) == length], device=device)
            for length in set(map(len, choice.banned_sequences))
        ]
        scope = choice.repeat_scope
        self._scope = [torch.from_numpy(flags).to(device) for flags in (scope.after, scope.banned)] if scope else None

    def keep(self, inputs: Tensor) -> None:
        self.max_lengths, self._min_lengths = self.max_lengths[inputs], self._min_lengths[inputs]
        self._sources = self._sources[to_device(inputs, self._sources.device)]

    def forced(self, length: int) -> int | None:
        """The token that every beam must write now, at no cost, if there is one."""
        ends_now = self._choice.last and self._first_limit == 2
        return self._choice.first if length == 1 and not ends_now else None

    def is_end(self, ids: Tensor) -> Tensor:
        ends = self._choice.ends
        return ids == ends[0] if len(ends) == 1 else torch.isin(ids, ids.new_tensor(ends))

    def penalize(self, scores: Tensor, tokens: Tensor) -> Tensor:
        if (penalty := self._config.repetition_penalty) != 1:
            tokens = to_device(tokens, scores.device)
            seen = scores.gather(2, tokens)
            scores.scatter_(2, tokens, torch.where(seen < 0, seen * penalty, seen / penalty))
        return scores

    def restrict(self, scores: Tensor, tokens: Tensor) -> Tensor:
        """Bans tokens, in place."""
        config, choice, length = self._config, self._choice, tokens.shape[2]
        if config.no_repeat_ngram or config.no_source_ngram or self._banned_sequences:
            tokens = to_device(tokens, scores.device)
        if 0 < config.no_repeat_ngram <= length:
            ngrams = tokens.unfold(2, config.no_repeat_ngram, 1)
            in_scope = self._scope[0][ngrams[..., -2]] & self._scope[1][ngrams[..., -1]] if self._scope else True
            _ban_completions(scores, tokens, ngrams, in_scope)
        if 0 < config.no_source_ngram <= self._sources.shape[2]:
            ngrams = self._sources.unfold(2, config.no_source_ngram, 1)
            _ban_completions(scores, tokens, ngrams, ngrams[..., -1] >= 0)  # sources are padded with -1
        for sequences in self._banned_sequences:
            _ban_completions(scores, tokens, sequences, True)
        for end in choice.ends if length < self._some_too_short_below else ():
            scores[..., end].masked_fill_(to_device(length < self._min_lengths, scores.device)[:, None], -torch.inf)
        if choice.last and length + 1 >= self._first_limit:
            at_limit = self.max_lengths.eq(length + 1).nonzero()[:, 0]
            if len(at_limit):
                only_last = torch.full_like(scores[0, 0], -torch.inf).index_fill_(0, self._last, 0)
                scores[to_device(at_limit, scores.device)] = only_last
        if len(banned := self._banned_first if length == 1 + (choice.first is not None) else self._banned):
            scores.index_fill_(2, banned, -torch.inf)
        if config.renormalize:
            total = scores.logsumexp(-1, keepdim=True)
            scores -= total.masked_fill_(total.isinf(), 0)  # every token may be banned
        return scores


def _ban_completions(scores: Tensor, tokens: Tensor, ngrams: Tensor, applies: Tensor | bool) -> None:
    """Bans each token that would complete one of `ngrams`, [..., count, size], where `applies`, [..., count]."""
    prefix_length = ngrams.shape[-1] - 1
    if tokens.shape[2] >= prefix_length:
        tail = tokens[:, :, None, tokens.shape[2] - prefix_length :]
        banned = (ngrams[..., :-1] == tail).all(3) & applies
        scores.scatter_add_(2, ngrams[..., -1].clamp(min=0).expand_as(banned), torch.where(banned, -torch.inf, 0.0))
