"""The chrF of every pair of some texts, as sacreBLEU has it, in a few matmuls instead of a loop over the pairs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nmt.ragged import Ints, positions_of

_ORDERS, _BETA = 6, 2


def pairwise_chrf(texts: Sequence[str]) -> NDArray[np.float64]:
    """[hypothesis, reference], from 0 to 100."""
    bare = ["".join(text.split()) for text in texts]
    lengths = np.array(list(map(len, bare)))
    characters = np.frombuffer("".join(bare).encode("utf-32-le"), np.uint32).astype(np.int64)
    owners = np.repeat(np.arange(len(bare)), lengths)
    room = lengths[owners] - positions_of(lengths)  # from each character to the end of its text

    precision, recall, orders = np.zeros((3, len(bare), len(bare)))
    starts, ngrams = np.arange(len(characters)), np.zeros(len(characters), np.int64)
    for order in range(1, _ORDERS + 1):
        fits = room[starts] >= order
        starts = starts[fits]
        # An n-gram's number comes from that of its first n - 1 characters, and the last of them.
        ngrams = np.unique(ngrams[fits] << 21 | characters[starts + order - 1], return_inverse=True)[1]
        totals = np.maximum(lengths - order + 1, 0)
        matches = _matches(owners[starts], ngrams, len(bare))
        np.fill_diagonal(matches, totals)
        precision += matches / np.maximum(totals, 1)[:, None]
        recall += matches / np.maximum(totals, 1)
        orders += np.outer(totals, totals) > 0
    f_score = (1 + _BETA**2) * precision * recall / np.maximum(_BETA**2 * precision + recall, 1e-16)
    return 100 * f_score / np.maximum(orders, 1)


def _matches(owners: Ints, ngrams: Ints, texts: int) -> NDArray[np.float32]:
    """[texts, texts]: the n-grams that two different texts share, each as often as the one with fewer has it.

    A text's kth copy of an n-gram is a feature of its own, so that a product of zeros and ones gives that minimum.
    """
    pairs, counts = np.unique(ngrams * texts + owners, return_counts=True)
    ngrams, owners = np.divmod(np.repeat(pairs, counts), texts)
    copies = positions_of(counts)
    _, features, holders = np.unique(copies * len(pairs) + ngrams, return_inverse=True, return_counts=True)
    is_shared = holders > 1
    columns, kept = is_shared.cumsum() - 1, is_shared[features]
    table = np.zeros((texts, np.count_nonzero(is_shared)), np.float32)
    table[owners[kept], columns[features[kept]]] = 1
    return table @ table.T
