"""What may be written next, by the rules of transformers' `generate`. Every way of searching obeys the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nmt.config.search import SearchConfig
from nmt.generation.choice import Candidates
from nmt.generation.requests import Requests
from nmt.models.generation_config import BAD_WORDS, END, FIRST, LAST, START, SUPPRESSED, SUPPRESSED_FIRST
from nmt.ragged import Ints
from nmt.runtime.devices import to_device
from nmt.tokenizer.wrapper import Flags

_AVOIDANCE_COST = 0.5  # of repeating a bigram, in nats, for each time that a guide lists it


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
    """Scores are [rows, vocabulary], on the device. `tokens`, [rows, length], begin with the start token, and `inputs`,
    [rows], says whose each row is. Those two are on the host.
    """

    def __init__(self, requests: Requests, choice: TokenChoice, config: SearchConfig, device: torch.device) -> None:
        self._requests, self._config, self._choice, self._device = requests, config, choice, device
        text_lengths = requests.sources.lengths - requests.prefix_length
        self._min_lengths = np.maximum(np.ceil((config.min_length_ratio or 0) * text_lengths), config.min_length)
        self._some_too_short_below, self.first_limit = int(self._min_lengths.max()), int(requests.max_lengths.min())
        self._avoids = any(guide.avoided for guide in requests.guides)

        # [inputs, steps]: what each must write, or -1. `last` goes before it, in the last place.
        first, guides = () if choice.first is None else (choice.first,), requests.guides
        room = (requests.max_lengths - 1 - bool(choice.last)).tolist()
        self._forced = _padded([(guide.prefix or first)[:most] for guide, most in zip(guides, room, strict=True)])

    def all_forced(self, inputs: Ints, length: int) -> Candidates | None:
        """If every row must write a certain token now, those, at no cost."""
        if length > self._forced.shape[1] or (ids := self._forced[inputs, length - 1, None]).min() < 0:
            return None
        return np.zeros(ids.shape, np.float32), ids

    def force(self, candidates: Candidates, inputs: Ints, length: int) -> Candidates:
        """Leaves such rows no other candidate, where only some must."""
        scores, ids = candidates
        if length <= self._forced.shape[1]:
            forced = self._forced[inputs, length - 1]
            rows = forced >= 0
            scores[rows] = -np.inf
            scores[rows, 0], ids[rows, 0] = 0, forced[rows]
        return scores, ids

    def penalize(self, scores: Tensor, tokens: Ints) -> Tensor:
        if (penalty := self._config.repetition_penalty) != 1:
            written = self._on_device(tokens)
            seen = scores.gather(1, written)
            scores.scatter_(1, written, torch.where(seen < 0, seen * penalty, seen / penalty))
        return scores

    def restrict(self, scores: Tensor, tokens: Ints, inputs: Ints) -> Tensor:
        """Bans tokens, in place."""
        config, choice, length = self._config, self._choice, tokens.shape[1]
        if config.no_repeat_ngram or config.no_source_ngram or choice.banned_sequences or self._avoids:
            self._restrict_ngrams(scores, self._on_device(tokens), inputs)
        for end in choice.ends if length < self._some_too_short_below else ():
            scores[:, end].masked_fill_(self._on_device(length < self._min_lengths[inputs]), -torch.inf)
        if choice.last and length + 1 >= self.first_limit:
            at_limit = np.flatnonzero(self._requests.max_lengths[inputs] == length + 1)
            if len(at_limit):
                only_last = torch.full_like(scores[0], -torch.inf).index_fill_(0, self._on_device(choice.last), 0)
                scores[self._on_device(at_limit)] = only_last
        if choice.banned:
            scores.index_fill_(1, self._banned, -torch.inf)
        if choice.banned_first and length == 1 + (choice.first is not None):
            scores.index_fill_(1, self._on_device(choice.banned_first), -torch.inf)
        if config.renormalize:
            total = scores.logsumexp(-1, keepdim=True)
            scores -= total.masked_fill_(total.isinf(), 0)  # every token may be banned
        return scores

    def _restrict_ngrams(self, scores: Tensor, tokens: Tensor, inputs: Ints) -> None:
        config = self._config
        if 0 < config.no_repeat_ngram <= tokens.shape[1]:
            ngrams = tokens.unfold(1, config.no_repeat_ngram, 1)
            in_scope = self._scope[0][ngrams[..., -2]] & self._scope[1][ngrams[..., -1]] if self._scope else True
            _charge_completions(scores, tokens, ngrams, in_scope)
        if config.no_source_ngram and config.no_source_ngram <= self._sources.shape[1]:
            ngrams = self._sources[self._on_device(inputs)].unfold(1, config.no_source_ngram, 1)
            _charge_completions(scores, tokens, ngrams, ngrams[..., -1] >= 0)
        for sequences in self._banned_sequences:
            _charge_completions(scores, tokens, sequences, True)
        if self._avoids:
            bigrams = self._avoided[self._on_device(inputs)]
            _charge_completions(scores, tokens, bigrams, True, _AVOIDANCE_COST)

    def _on_device(self, values: Ints | Flags | Sequence[int]) -> Tensor:
        return to_device(torch.as_tensor(values), self._device)

    @cached_property
    def _banned(self) -> Tensor:
        return self._on_device(self._choice.banned)

    @cached_property
    def _sources(self) -> Tensor:
        return self._on_device(_padded(list(self._requests.sources)))

    @cached_property
    def _avoided(self) -> Tensor:
        """[inputs, bigrams, 2]."""
        flat = [[token for bigram in guide.avoided for token in bigram] for guide in self._requests.guides]
        return self._on_device(_padded(flat)).unflatten(1, (-1, 2))

    @cached_property
    def _banned_sequences(self) -> list[Tensor]:
        """For each length, those that have it: [sequences, length]."""
        sequences = self._choice.banned_sequences
        lengths = set(map(len, sequences))
        return [self._on_device(np.array([ids for ids in sequences if len(ids) == length])) for length in lengths]

    @cached_property
    def _scope(self) -> list[Tensor]:
        scope = self._choice.repeat_scope
        return [self._on_device(scope.after), self._on_device(scope.banned)] if scope else []


def _padded(sequences: Sequence[Sequence[int]]) -> Ints:
    """[sequences, longest], filled up with -1."""
    longest = max(map(len, sequences))
    return np.array([[*ids, *[-1] * (longest - len(ids))] for ids in sequences], np.int64)


def _charge_completions(
    scores: Tensor, tokens: Tensor, ngrams: Tensor, applies: Tensor | bool, cost: float = torch.inf
) -> None:
    """Lowers each token that would complete one of `ngrams`, [..., count, size], where `applies`, [..., count]."""
    prefix_length = ngrams.shape[-1] - 1
    if tokens.shape[1] >= prefix_length:
        tail = tokens[:, None, tokens.shape[1] - prefix_length :]
        charged = (ngrams[..., :-1] == tail).all(2) & applies
        scores.scatter_add_(1, ngrams[..., -1].clamp(min=0).expand_as(charged), torch.where(charged, -cost, 0.0))
