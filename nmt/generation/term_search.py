"""Beam search in which every output has its terms, by dynamic beam allocation (Post and Vilar, 2018).

Beams are sorted into banks by how many of the terms' tokens they have written, and compete only within a bank. So one
that has paid for a term survives beside those that have not, and each term lands where it costs least.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from threading import Event
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmt.config.search import SearchConfig
from nmt.generation.choice import Candidates
from nmt.generation.constraints import TokenChoice
from nmt.generation.requests import Guide, Hypothesis, Requests
from nmt.generation.search import Scores, Search
from nmt.generation.terms import Term
from nmt.models.ensemble import Network
from nmt.ragged import Ints, ranks_in_runs
from nmt.runtime.devices import to_device
from nmt.tokenizer.wrapper import Flags

_BEAMS_PER_BANK, _MAX_BEAMS = 2, 64


class Progress(NamedTuple):
    missing: tuple[int, ...]  # the terms, by their indices
    begun: tuple[int, ...] = ()  # the last tokens, as far back as they may be the beginning of a missing term
    ends_word: bool = False  # a term was just completed, and must not grow into another word


class _Tracker:
    """Follows one input's terms through its outputs."""

    def __init__(self, terms: Sequence[Term], start: int) -> None:
        self._terms, self._start = terms, start
        self._tokens = {token for term in terms for ids in term.spellings for token in ids}
        self._lengths = [max(map(len, term.spellings)) for term in terms]

    def first(self) -> Progress:
        return self.after(Progress(tuple(range(len(self._terms)))), self._start)

    def after(self, progress: Progress, token: int) -> Progress:
        if token not in self._tokens:
            return Progress(progress.missing)
        tokens = (*progress.begun, token)
        met = [i for i in progress.missing if any(tokens[-len(ids) :] == ids for ids in self._terms[i].spellings)]
        missing = tuple(i for i in progress.missing if i not in met)
        begun = max((_overlap(tokens, ids) for i in missing for ids in self._terms[i].spellings), default=0)
        return Progress(missing, tokens[len(tokens) - begun :], any(self._terms[i].ends_word for i in met))

    def wanted(self, progress: Progress) -> list[int]:
        """The tokens that would begin or continue a missing term."""
        return [
            ids[done]
            for i in progress.missing
            for ids in self._terms[i].spellings
            if (done := _overlap(progress.begun, ids)) or ids not in self._terms[i].openings
        ]

    def bank(self, progress: Progress) -> int:
        """The tokens that are still to be written; 0 when all terms are there."""
        return max(sum(self._lengths[i] for i in progress.missing) - len(progress.begun), len(progress.missing))


def _overlap(tokens: tuple[int, ...], ids: tuple[int, ...]) -> int:
    """How many of the last `tokens` are the first `ids`, short of all."""
    return next((size for size in range(min(len(tokens), len(ids) - 1), 0, -1) if tokens[-size:] == ids[:size]), 0)


def beams_for(guide: Guide, config: SearchConfig) -> int:
    return max(min(config.beam + _BEAMS_PER_BANK * _term_tokens(guide), _MAX_BEAMS), config.beam)


def _term_tokens(guide: Guide) -> int:
    return sum(max(map(len, term.spellings)) for term in guide.terms)


def search_with_terms(
    network: Network, requests: Requests, choice: TokenChoice, config: SearchConfig, stop: Event, inside_words: Flags
) -> list[list[Hypothesis]]:
    """An input whose terms do not fit its length limit gets an empty hypothesis. `inside_words` is [vocabulary]."""
    search = TermSearch(network, requests, choice, config, max(beams_for(guide, config) for guide in requests.guides))
    search.inside_words = to_device(torch.from_numpy(inside_words), network.device)
    return search.run(stop)


class TermSearch(Search):
    inside_words: Tensor

    def prepare(self) -> None:
        self.trackers = [_Tracker(guide.terms, self.choice.start) for guide in self.requests.guides]
        self.progress = [tracker.first() for tracker in self.trackers]  # of each row

    def candidates(self, scores: Tensor, length: int) -> Candidates:
        """The usual ones, the end, and the terms' next tokens, which no ban keeps out."""
        wanted = [self.trackers[i].wanted(p) for i, p in zip(self.inputs.tolist(), self.progress, strict=True)]
        wanted_ids = np.array(list(itertools.zip_longest(*wanted, fillvalue=-1)), np.int64).reshape(-1, len(wanted)).T
        if rows := [row for row, progress in enumerate(self.progress) if progress.ends_word]:
            ending, words = to_device(torch.tensor(rows), scores.device), scores[:, : len(self.inside_words)]
            words[ending] = words[ending].masked_fill(self.inside_words, -torch.inf)
        wanted_scores = scores.gather(1, to_device(torch.from_numpy(wanted_ids.clip(0)), scores.device))

        scores = self.constraints.restrict(scores, self.tokens, self.inputs)
        unfinished = to_device(torch.tensor([bool(progress.missing) for progress in self.progress]), scores.device)
        for end in self.choice.ends:
            scores[:, end].masked_fill_(unfinished, -torch.inf)
        # These reach the host during the wait for the usual candidates.
        extra = torch.cat([scores[:, self.choice.ends[0], None], wanted_scores], dim=1).to("cpu", non_blocking=True)
        if self.config.sample:
            usual_scores, usual_ids = self.sample(scores, ranks_in_runs(self.inputs), length)
        else:
            usual_scores, usual_ids = self.scorer.topk(scores, self.config.beam + 1)
        ids = np.hstack([usual_ids, np.full((len(wanted), 1), self.choice.ends[0]), wanted_ids])
        return np.where(ids < 0, -np.inf, np.hstack([usual_scores, extra.numpy()])), ids

    def choose(self, totals: Scores, ids: Ints, length: int) -> None:
        rows, columns = (totals > -np.inf).nonzero()
        ends = self.ends(ids, self.inputs, length)
        found = zip(*(part[rows, columns].tolist() for part in (totals, ids, ends)), rows.tolist(), strict=True)
        offers = [_Offer(*offer) for offer in found]
        chosen = []
        for index, own in itertools.groupby(offers, lambda offer: int(self.inputs[offer.row])):
            chosen += self._allocate(index, sorted(own, reverse=True), length)
        self.progress = [progress for _, progress in chosen]
        parents, tokens = np.array([(offer.row, offer.token) for offer, _ in chosen], np.int64).reshape(-1, 2).T
        self.advance(parents, tokens, np.array([offer.total for offer, _ in chosen], np.float32))

    def _allocate(self, index: int, offers: list["_Offer"], length: int) -> list[tuple["_Offer", Progress]]:
        """Finishes what ends, and returns what goes on. `offers` are one input's, best first.

        The length penalty stops at the natural length. Or else to ramble on would pay, by spreading the terms' cost.
        """
        config, guide, tracker = self.config, self.requests.guides[index], self.trackers[index]
        divisor, at_most = self.divisor(index, np.array([min(length, guide.natural_length), guide.natural_length]))
        finished, is_late = self.finished[index], length > guide.natural_length + _term_tokens(guide)
        ranked, sizes, seen = [], Counter[int](), set()
        for offer in offers:
            if (
                len(finished) >= config.n_best
                and offer.total / max(divisor, at_most) <= finished[config.n_best - 1].score
            ):
                break
            if (offer.row, offer.token) in seen:
                continue
            seen.add((offer.row, offer.token))
            progress = tracker.after(self.progress[offer.row], offer.token)
            bank = tracker.bank(progress)
            if offer.ends:
                if not bank:
                    self.finish(offer.row, offer.token, float(offer.total / divisor))
            elif sizes[bank] < (_BEAMS_PER_BANK if bank else config.beam) and not (bank and finished and is_late):
                ranked.append((bank, sizes[bank], offer, progress))
                sizes[bank] += 1
        # Where the beams do not suffice, the bank that is nearest to the goal is served first, then each bank's best.
        nearest = min(sizes, default=0)
        ranked.sort(key=lambda entry: (entry[0] != nearest, entry[1]))
        return [(offer, progress) for _, _, offer, progress in ranked[: beams_for(guide, config)]]


class _Offer(NamedTuple):
    total: float
    token: int
    ends: bool
    row: int
