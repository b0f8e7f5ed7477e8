"""Takes a dev set out of the training pairs, and with it every training line that is a twin of one of its lines."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nmt.data.cache import CACHE_FORMAT, Cache
from nmt.data.corpus import open_stores
from nmt.data.sources.text import Shard, paired_shards
from nmt.data.spec import CorpusSpec
from nmt.data.store import TokenStore, counted_lines
from nmt.data.twins import NO_TEXT, line_hashes
from nmt.in_memory import InMemoryText
from nmt.ragged import Ints
from nmt.runtime.randomness import Keys, fold_in, permute
from nmt.tokenizer.wrapper import Tokenizer

MIN_PAIRS = 1900  # a smaller corpus needs all its pairs for training
SHARE, MAX_SIZE = 0.05, 500
_CANDIDATES = 4  # for each pair wanted. Those with the fewest twins are taken, as twins cost training lines
_MAX_TWINS = 50  # of a candidate's line in one text: more marks boilerplate


@dataclass(frozen=True)
class HeldOut:
    dev: list[CorpusSpec]
    dev_lines: list[list[int]]  # for each dev set, its lines' numbers in the corpus that it comes from
    excluded: list[list[int]]  # for each training corpus, the numbers of the lines to leave out

    @classmethod
    def nothing(cls, train: Sequence[CorpusSpec]) -> "HeldOut":
        return cls([], [], [[] for _ in train])


def default_dev_size(train: Sequence[CorpusSpec], tokenizer: Tokenizer, cache: Cache) -> int:
    pairs = sum(stores[0].lines for stores in _paired_stores(train, tokenizer, cache).values())
    return min(round(SHARE * pairs), MAX_SIZE) if pairs >= MIN_PAIRS else 0


def hold_out(train: Sequence[CorpusSpec], size: int, tokenizer: Tokenizer, cache: Cache) -> HeldOut:
    """About `size` pairs, from each corpus by its share of the lines. The choice does not depend on the run's seed."""
    stores = [open_stores(spec, tokenizer, cache) for spec in train]
    paired = _paired_stores(train, tokenizer, cache)
    every_store = {store.folder.name: store for two in stores for store in two}

    def write(folder: Path) -> None:
        sides = (side for spec in train for side in zip(*paired_shards(*spec.texts), strict=True))
        texts = {store.folder.name: side for store, side in zip(itertools.chain(*stores), sides, strict=True)}
        record = _choose(paired, every_store, texts, size)
        CACHE_FORMAT.write(folder / "lines.json", record)

    record = CACHE_FORMAT.read(cache.entry("held-out", [list(paired), list(every_store), size], write) / "lines.json")
    dev, dev_lines, excluded = [], [], []
    for spec, two in zip(train, stores, strict=True):
        excluded.append(sorted({number for store in two for number in record["twins"][store.folder.name]}))
        chosen = record["dev"].get(_name_of(two))
        if spec.has_real_pairs and chosen and chosen["numbers"]:
            source, target = (InMemoryText(chosen[store.folder.name], "held-out lines") for store in two)
            dev.append(replace(spec, source=source, target=target, noise=False, weight=None))
            dev_lines.append(chosen["numbers"])
    return HeldOut(dev, dev_lines, excluded)


def _name_of(stores: Sequence[TokenStore]) -> str:
    """The same for a corpus and its reverse."""
    return " ".join(sorted(store.folder.name for store in stores))


def _paired_stores(train: Sequence[CorpusSpec], tokenizer: Tokenizer, cache: Cache) -> dict[str, Sequence[TokenStore]]:
    stores = (open_stores(spec, tokenizer, cache) for spec in train if spec.has_real_pairs)
    return {_name_of(two): two for two in stores}


def _choose(
    paired: dict[str, Sequence[TokenStore]],
    stores: dict[str, TokenStore],
    texts: Mapping[str, Sequence[Shard]],
    size: int,
) -> dict[str, Any]:
    lines = np.cumsum([two[0].lines for two in paired.values()])
    quotas = np.diff(np.round(size * lines / lines[-1]), prepend=0).astype(np.int64)
    candidates = {
        name: _candidates(two, _CANDIDATES * quota) for (name, two), quota in zip(paired.items(), quotas, strict=True)
    }
    wanted = np.unique(np.concatenate([hashes.ravel() for _, hashes in candidates.values()]))
    found = {name: _find(wanted, store) for name, store in stores.items()}
    # The most lines that any one text has for each hash.
    twins = np.max([np.bincount(which, minlength=len(wanted)) for _, which in found.values()], axis=0)

    dev, is_taken = {}, np.zeros(len(wanted), bool)
    for (name, (numbers, hashes)), quota in zip(candidates.items(), quotas, strict=True):
        which = np.searchsorted(wanted, hashes)  # [candidates, sides]
        cost = twins[which].max(axis=1, initial=0)
        best = np.argsort(cost, kind="stable")[:quota]
        best = best[cost[best] <= _MAX_TWINS]
        is_taken[which[best]] = True
        chosen = sorted(numbers[best].tolist())
        dev[name] = {"numbers": chosen} | {s.folder.name: _read(texts[s.folder.name], s, chosen) for s in paired[name]}
    return {"dev": dev, "twins": {name: numbers[is_taken[which]].tolist() for name, (numbers, which) in found.items()}}


def _candidates(stores: Sequence[TokenStore], count: int) -> tuple[Ints, Keys]:
    """Random lines with text on both sides and distinct sources: their numbers, and hashes [lines, sides]."""
    total = stores[0].lines
    count = min(count, total)
    rows = permute(np.arange(count), total, fold_in(0, np.zeros(count, np.int64)))
    hashes, first = np.zeros((count, len(stores)), np.uint64), 0
    for chunks in zip(*map(line_hashes, stores), strict=True):
        inside = (first <= rows) & (rows < first + len(chunks[0]))
        hashes[inside] = np.stack(chunks, axis=1)[rows[inside] - first]
        first += len(chunks[0])
    distinct = np.sort(np.unique(hashes[:, 0], return_index=True)[1])
    usable = distinct[(hashes[distinct] != NO_TEXT).all(axis=1)]
    return rows[usable] + 1, hashes[usable]


def _find(wanted: Keys, store: TokenStore) -> tuple[Ints, Ints]:
    """The numbers of the lines whose hash is among the sorted `wanted`, and for each the index of that hash."""
    numbers, which, first = [np.empty(0, np.int64)], [np.empty(0, np.int64)], 1
    for hashes in line_hashes(store):
        rows = np.flatnonzero(np.isin(hashes, wanted))
        numbers.append(first + rows)
        which.append(np.searchsorted(wanted, hashes[rows]))
        first += len(hashes)
    return np.concatenate(numbers), np.concatenate(which)


def _read(shards: Sequence[Shard], store: TokenStore, numbers: list[int]) -> list[str]:
    lines, wanted = itertools.islice(counted_lines(shards, store.summary.shards), max(numbers, default=0)), set(numbers)
    return [line for number, line in enumerate(lines, 1) if number in wanted]
