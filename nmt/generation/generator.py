"""From sources' ids to hypotheses. Each layer here calls the next, and searches again where it is not content:

diverse outputs -> minimum Bayes risk -> terms -> loops -> batches and threads -> the search
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import regex

from nmt.config.search import SearchConfig
from nmt.generation.batching import Search, search_in_batches
from nmt.generation.chrf import pairwise_chrf
from nmt.generation.constraints import RepeatScope, TokenChoice
from nmt.generation.loops import is_loop
from nmt.generation.repeats import NGRAM
from nmt.generation.requests import Guide, Hypothesis, Requests
from nmt.generation.search import search
from nmt.generation.term_search import beams_for, search_with_terms
from nmt.models.ensemble import Network
from nmt.models.generation_config import token_ids
from nmt.models.info import ModelInfo
from nmt.ragged import Ints, Ragged
from nmt.runtime.randomness import Keys, fold_in
from nmt.tokenizer.template import Layout
from nmt.tokenizer.wrapper import Flags, matching

Found = list[list[Hypothesis]]  # for each input, best first

_GROWTH = 2  # where the output limit grows, it is at least this many times the input's length
_ALIKE = 80  # the chrF from which on an output is too like an earlier one to count as different
_TRIES_PER_OUTPUT = 4
_IN_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]|<0x")


@dataclass(frozen=True)
class SequenceGenerator:
    network: Network
    info: ModelInfo
    layout: Layout
    config: SearchConfig
    limit_grows: bool = False
    batch_size: int | None = None
    rewrites: bool = False  # outputs are in the input's language, and diverse ones must differ from the input too

    def __call__(self, sources: Ragged, keys: Keys, prefix_length: int = 0, guides: Sequence[Guide] = ()) -> Found:
        """Each source's `n_best`. Sources must fit the model's positions, and `keys` seed their samples.

        The first `prefix_length` ids of each do not count where an output's length follows from its input's.
        """
        inputs, given = self.layout.encoder_input(sources), [len(guide.prefix) for guide in guides] or [0]
        max_lengths = self._max_lengths(inputs.lengths - prefix_length, np.array(given))
        requests = Requests(inputs, max_lengths, keys, prefix_length, guides)
        if not self.config.diverse:
            return self._best(requests, self.config)
        start = self.layout.before_target.tolist()
        copies = [[Hypothesis(start + ids[prefix_length:], 0.0, False)] if self.rewrites else [] for ids in sources]
        return self._diverse(requests, copies)

    def texts(self, hypotheses: Iterable[Hypothesis]) -> list[str]:
        target_side = self.info.tokenizer.target_side
        skipped = int(self.layout.before_target[0] == target_side.unk_id)  # MADLAD starts from <unk>
        return target_side.decode(hypothesis.ids[skipped:] for hypothesis in hypotheses)

    def _max_lengths(self, input_lengths: Ints, given: Ints) -> Ints:
        longest = np.full(len(input_lengths), self.config.max_length)
        if self.limit_grows:
            longest = np.minimum(np.maximum(_GROWTH * input_lengths + given, longest), self.info.config.positions)
        if ratio := self.config.max_length_ratio:
            room_for_a_subword = len(self.layout.before_target) + 2
            longest = np.minimum(np.maximum(np.ceil(ratio * input_lengths), room_for_a_subword), longest)
        return longest.astype(np.int64)

    def _diverse(self, requests: Requests, copies: Found) -> Found:
        """Searches again and again. Each time, the bigrams of every output so far, and of the `copies`, cost more."""
        wanted, config = self.config.n_best, replace(self.config, n_best=1, diverse=False)
        tried, found = [list(copy) for copy in copies], [list[Hypothesis]() for _ in copies]
        for attempt in range(_TRIES_PER_OUTPUT * wanted):
            if not (rows := [row for row, outputs in enumerate(found) if len(outputs) < wanted]):
                break
            part = requests.take(np.array(rows))
            guides = [replace(requests.guides[row], avoided=self._bigrams(tried[row])) for row in rows]
            part = replace(part, guides=guides, keys=fold_in(part.keys, attempt))
            for row, [output] in zip(rows, self._best(part, config), strict=True):
                texts = [text.casefold() for text in self.texts([output, *copies[row], *found[row]])]
                if texts[0].strip() and (pairwise_chrf(texts)[0, 1:] < _ALIKE).all():
                    found[row].append(output)
                # One that was too alike counts once for each failure so far.
                tried[row] += [output] * (1 if output in found[row] else attempt + 1 - len(found[row]))
        return [
            sorted(outputs, key=_best_first) or tried[row][len(copies[row]) :][:1] for row, outputs in enumerate(found)
        ]

    def _bigrams(self, hypotheses: Iterable[Hypothesis]) -> tuple[tuple[int, int], ...]:
        """Only those that lead to a new word: to avoid one within a word would be to misspell it."""
        tokenizer = self.info.tokenizer.target_side
        return tuple(
            (before, token)
            for hypothesis in hypotheses
            for before, token in dict.fromkeys(itertools.pairwise(hypothesis.ids))
            if token < len(tokenizer) and tokenizer.word_starts[token] and not tokenizer.is_special[token]
        )

    def _best(self, requests: Requests, config: SearchConfig) -> Found:
        if not config.mbr:
            return self._with_terms(requests, config)
        samples = self._with_terms(requests, replace(config, n_best=config.mbr, mbr=0))
        searched = self._with_terms(requests, replace(config.without_sampling(), n_best=config.beam))
        return [self._by_consensus(*both)[: config.n_best] for both in zip(samples, searched, strict=True)]

    def _by_consensus(self, samples: list[Hypothesis], searched: list[Hypothesis]) -> list[Hypothesis]:
        """Minimum Bayes risk: each distinct text, scored by its mean chrF against the samples.

        The beam search's outputs stand as candidates too, as a few dozen samples often hold none that is as good.
        """
        texts = self.texts(samples + searched)
        votes, candidates = Counter(texts[: len(samples)]), dict(zip(texts, samples + searched, strict=True))
        gains = pairwise_chrf(list(candidates)) @ np.array([votes[text] for text in candidates]) / len(samples)
        scored = [replace(one, score=gain) for one, gain in zip(candidates.values(), gains.tolist(), strict=True)]
        return sorted(scored, key=_best_first)

    def _with_terms(self, requests: Requests, config: SearchConfig) -> Found:
        """An output that has its terms anyway stays as it is. Each sample that lacks one gets a search of its own."""
        found = self._without_loops(requests, config, search, config.rows)
        lacking = [
            (row, rank)
            for row, guide in enumerate(requests.guides)
            if guide.terms
            for rank, text in enumerate(self.texts(found[row]))
            if not all(term.is_in(text) for term in guide.terms if term.spellings)
        ]
        if not lacking:
            return found
        jobs = lacking if config.sample else [(row, 0) for row in dict(lacking)]
        rows, ranks = np.array(jobs).T
        part = requests.take(rows)
        guides = [
            replace(
                guide,
                terms=tuple(term for term in guide.terms if term.spellings),
                natural_length=len(found[row][rank].ids) - 1,
            )
            for guide, (row, rank) in zip(part.guides, jobs, strict=True)
        ]
        part = replace(part, guides=guides, keys=fold_in(part.keys, ranks + 2**33))
        again = self._without_loops(
            part,
            replace(config, n_best=1) if config.sample else config,
            partial(search_with_terms, inside_words=self._inside_words),
            max(beams_for(guide, config) for guide in guides),
        )
        failed = set(lacking)
        for (row, rank), outputs in zip(jobs, again, strict=True):
            if not outputs[0].ids:  # the terms do not fit the length limit
                continue
            if config.sample:
                found[row][rank] = outputs[0]
            else:
                sound = [output for rank, output in enumerate(found[row]) if (row, rank) not in failed]
                found[row] = list({tuple(output.ids): output for output in outputs + sound}.values())
        return [sorted(outputs, key=_best_first)[: config.n_best] for outputs in found]

    def _without_loops(self, requests: Requests, config: SearchConfig, search: Search, beams: int) -> Found:
        run = partial(search_in_batches, search, self.network, beams=beams, batch_size=self.batch_size)
        found = run(requests, self._choice, config)
        # The first ban spares the inside of words and numbers. Only what still loops gets the plain one.
        for spares_words in (True, False) if config.retry_loops else ():
            if looping := [row for row, best in enumerate(found) if is_loop(best[0], self.info.tokenizer.target_side)]:
                choice = replace(self._choice, repeat_scope=self._between_words if spares_words else None)
                again = run(requests.take(np.array(looping)), choice, replace(config, no_repeat_ngram=NGRAM))
                for row, best in zip(looping, again, strict=True):
                    found[row] = best
        return found

    @cached_property
    def _choice(self) -> TokenChoice:
        return TokenChoice.of(token_ids(self.info, self.layout, self.config))

    @cached_property
    def _between_words(self) -> RepeatScope:
        tokenizer = self.info.tokenizer.target_side
        has_no_digit = [not any(map(str.isdigit, piece)) for piece in tokenizer.pieces]
        padding = (0, max(self.info.config.vocab_size - len(tokenizer), 0))
        return RepeatScope(after=np.pad(has_no_digit, padding), banned=np.pad(tokenizer.word_starts, padding))

    @cached_property
    def _inside_words(self) -> Flags:
        """The tokens that would make the word before them longer."""
        tokenizer = self.info.tokenizer.target_side
        return (matching(_IN_WORD, tokenizer.pieces) & ~tokenizer.word_starts)[: self.info.config.vocab_size]


def _best_first(hypothesis: Hypothesis) -> float:
    return -hypothesis.score
