"""Goes through a corpus for misaligned pairs: it learns from a bounded sample, and then streams the rest."""

from collections.abc import Iterator

import numpy as np

from nmt.cleaning.misalignment import FOLDS, Evidence, PairScorer, choose_threshold
from nmt.data.alignment.model1 import MAX_LINE_UNITS, Pairs
from nmt.data.checks.arrays import Floats
from nmt.data.checks.scan import Scan, Verdict
from nmt.data.checks.subwords import Side
from nmt.ragged import Ints, Ragged
from nmt.runtime.randomness import fold_in, uniform
from nmt.runtime.terminal import progress_bar

MIN_PAIRS = 200
SAMPLE_LINKS, MAX_SAMPLE_PAIRS = 50_000_000, 200_000  # a pair has source tokens * target tokens links
MODEL_SAMPLE_PAIRS = 1000  # a model is not trained here, so these only set the threshold


def mark_misaligned(scan: Scan, sides: tuple[Side, Side], evidence: Evidence | None = None) -> str:
    """Among the pairs that are sound so far. If it cannot tell, it marks none and returns why."""
    if _sound(scan) < MIN_PAIRS:
        return f"Misaligned pairs were not looked for: that takes {MIN_PAIRS} pairs which pass the other checks."
    scorer, sampled = learn_scorer(scan, sides, evidence)
    threshold = choose_threshold(scorer.sample_scores, scorer.random_scores)
    if threshold is None:
        return (
            "Misaligned pairs could not be told from others, and all were kept: most pairs fit little better than "
            "lines paired at random. Check that the files belong together, or name a model with --model."
        )
    for lines, scores in pair_scores(scan, sides, scorer, sampled):
        scan.mark(lines[scores < threshold], Verdict.MISALIGNED)
    return ""


def learn_scorer(scan: Scan, sides: tuple[Side, Side], evidence: Evidence | None = None) -> tuple[PairScorer, Ints]:
    """Returns the source lines of its sample too."""
    links = np.prod([min(side.store.summary.tokens / side.lines, MAX_LINE_UNITS) for side in sides])
    size = MODEL_SAMPLE_PAIRS if evidence else min(SAMPLE_LINKS / links, MAX_SAMPLE_PAIRS)
    share, sampled, parts = size / _sound(scan), [], []
    with progress_bar() as bar:
        task = bar.add_task("learning what goes with what", total=FOLDS)
        for lines, pairs in _sound_pairs(scan, sides):
            chosen = np.flatnonzero(uniform(fold_in(0, lines)) < share)
            sampled.append(lines[chosen])
            parts.append(pairs.take(chosen))
        sample = Pairs(Ragged.concatenate([p.source for p in parts]), Ragged.concatenate([p.target for p in parts]))
        return PairScorer(sample, sides[0].subwords, evidence, lambda: bar.advance(task)), np.concatenate(sampled)


def pair_scores(
    scan: Scan, sides: tuple[Side, Side], scorer: PairScorer, sampled: Ints
) -> Iterator[tuple[Ints, Floats]]:
    """Source lines, and their scores."""
    with progress_bar() as bar:
        task = bar.add_task("looking for misaligned pairs", total=sides[0].lines)
        for lines, pairs in _sound_pairs(scan, sides):
            places = np.minimum(np.searchsorted(sampled, lines), len(sampled) - 1)
            scores, unseen = scorer.sample_scores[places], np.flatnonzero(sampled[places] != lines)
            if len(unseen):
                scores[unseen] = scorer(pairs.take(unseen))
            yield lines, scores
            bar.update(task, completed=int(lines[-1]))


def _sound(scan: Scan) -> int:
    return len(scan.verdicts) - sum(scan.counts().values())


def _sound_pairs(scan: Scan, sides: tuple[Side, Side]) -> Iterator[tuple[Ints, Pairs]]:
    for chunk in scan.chunks(2**11):
        count, sound = chunk.end - chunk.first, np.flatnonzero(scan.verdicts[chunk.first : chunk.end] == Verdict.SOUND)
        if len(sound):
            pairs = Pairs(sides[0].read(chunk.first, count), sides[1].read(chunk.first + chunk.offset, count))
            yield chunk.first + sound, pairs.take(sound)
