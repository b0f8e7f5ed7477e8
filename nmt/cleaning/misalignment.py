"""Learns to tell a corpus's own pairs from the same lines paired at random."""

from collections.abc import Callable

import numpy as np

from nmt.data.alignment.model1 import Aligner, Pairs
from nmt.data.checks.arrays import Floats, center_and_spread
from nmt.data.checks.subwords import Subwords

FOLDS = 6
MISS_COST = 5.0  # a misaligned pair that stays counts for so many sound ones that go
MAX_MISALIGNED_SHARE = 0.5

Evidence = Callable[[Pairs], Floats]  # [pairs, 1 or 2]: log odds of the target, after those of the source if any


class PairScorer:
    """A score is the log odds that a pair is sound. `sample_scores` are those of the pairs that it learnt from.

    An aligner finds a way to explain any pair that it was trained on, so each fold of the sample is scored by one that
    was trained on the others. `evidence` from elsewhere takes the aligners' place.
    """

    def __init__(
        self,
        sample: Pairs,
        subwords: Subwords,
        evidence: Evidence | None = None,
        advance: Callable[[], object] = lambda: None,
    ) -> None:
        self._subwords = subwords
        self._usual_ratio = center_and_spread(np.diff(self._log_lengths(sample))[:, 0])[0]
        order, real, shuffled = np.random.default_rng(0).permutation(len(sample)), [], []
        for fold in np.array_split(order, FOLDS):
            self._evidence = evidence or Aligner(sample.take(np.setdiff1d(order, fold)), subwords).log_odds
            real.append(self._features(sample.take(fold)))
            shuffled.append(self._features(sample.take(fold, np.roll(fold, 1))))
            advance()
        positives, negatives = np.concatenate(real)[np.argsort(order)], np.concatenate(shuffled)
        self._weights = _logistic_regression(positives, negatives)
        self.sample_scores, self.random_scores = positives @ self._weights, negatives @ self._weights

    def __call__(self, pairs: Pairs) -> Floats:
        """For pairs outside the sample."""
        return self._features(pairs) @ self._weights

    def _log_lengths(self, pairs: Pairs) -> Floats:
        return np.log(np.stack([self._subwords.lengths(pairs.source), self._subwords.lengths(pairs.target)], axis=1))

    def _features(self, pairs: Pairs) -> Floats:
        """[pairs, features]"""
        evidence, lengths = self._evidence(pairs), self._log_lengths(pairs)
        tokens = np.stack([pairs.source.lengths, pairs.target.lengths], axis=1)[:, -evidence.shape[1] :]
        mismatch, size = np.abs(np.diff(lengths) - self._usual_ratio), lengths.mean(1, keepdims=True)
        by_length = [mismatch, mismatch * size, size, np.ones_like(size)]
        return np.hstack([evidence / np.sqrt(tokens), evidence / tokens, *by_length])


def _logistic_regression(positives: Floats, negatives: Floats) -> Floats:
    """By Newton's method. Some positives are misaligned, so those that the model rejects count for less."""
    features = np.concatenate([positives, negatives]).astype(np.float64)
    labels, weights = np.arange(len(features)) < len(positives), np.zeros(features.shape[1])
    for _ in range(20):
        predicted = (1 + np.tanh(features @ weights / 2)) / 2
        trust = np.where(labels, predicted / (0.9 * predicted + 0.1), 1)
        curvature = (features.T * (trust * predicted * (1 - predicted))) @ features + np.eye(len(weights))
        weights += np.linalg.solve(curvature, features.T @ (trust * (labels - predicted)) - weights)
    return weights


def choose_threshold(scores: Floats, random_scores: Floats) -> float | None:
    """The score below which removing pairs does most good, or None if the pairs score much as random ones do.

    Hardly any sound pair scores below the median random pair, and half of the misaligned ones do. That gives their
    number, and `random_scores` then give how many of them fall below any score.
    """
    scores, random_scores = np.sort(scores), np.sort(random_scores)
    misaligned = 2 * np.searchsorted(scores, np.median(random_scores), "right")
    if misaligned > MAX_MISALIGNED_SHARE * len(scores):
        return None
    caught = misaligned * np.searchsorted(random_scores, scores) / len(random_scores)
    lost = np.maximum(np.arange(len(scores)) - caught, 0)
    return float(scores[np.argmax(MISS_COST * caught - lost)])
