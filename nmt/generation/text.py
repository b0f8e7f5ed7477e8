"""The one way in and out for text. Validation, the command line and the Python API all decode through this."""

import heapq
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nmt.data.report import Incidents
from nmt.generation.casing import in_capitals, is_in_capitals, truecased
from nmt.generation.generator import SequenceGenerator
from nmt.generation.guidance import Guidance
from nmt.generation.literals import MOST_LITERALS, StandIns, literals_in, lost_in
from nmt.generation.requests import Guide, Hypothesis
from nmt.generation.sentences import join_sentences, split_sentences, without_marker
from nmt.models.training_text import TrainingText, has_letters
from nmt.ragged import Ints, Ragged, positions_of, starts_of
from nmt.runtime.randomness import Keys, fold_in
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.prefix import prefix_length
from nmt.tokenizer.wrapper import Flags

INPUT_CUT = "cut to the model's positions"
OUTPUT_CUT = "with output stopped by the length limit, which --max-length sets"
NO_OUTPUT = "with output missing because the constraints banned every subword"
TERM_MISSING = "with a term missing, for want of room within the length limit or of subwords to spell it"

_BROKEN_BYTES = "\ufffd"  # what a tokenizer makes of bytes that spell no character
_LINE_END = re.compile(r"[\r\n]")


@dataclass(frozen=True)
class Output:
    text: str
    score: float  # log-probability / length^penalty, or mbr's chrF; for several sentences, the mean of theirs by length
    truncated: bool = False  # part of the input was not read, or the output was stopped before its end


@dataclass
class _Draft:
    """One sentence's best outputs."""

    hypotheses: list[Hypothesis]
    texts: list[str]
    input_cut: bool

    def repaired(self, stand_ins: StandIns, has_prefix: bool, are_samples: bool) -> "_Draft":
        """Outputs that differed only in a stand-in become one."""
        draft = _Draft([], [], self.input_cut)
        for hypothesis, text in zip(self.hypotheses, map(stand_ins.restored, self.texts), strict=True):
            text = text if hypothesis.cut or self.input_cut else stand_ins.completed(text, at_the_end=has_prefix)
            if are_samples or text not in draft.texts:
                draft.hypotheses.append(hypothesis)
                draft.texts.append(text)
        return draft

    def outputs(self, marker: str) -> list[Output]:
        return [
            Output(marker + text, hypothesis.score, self.input_cut or hypothesis.cut or not hypothesis.ids)
            for text, hypothesis in zip(self.texts, self.hypotheses, strict=True)
        ]


def fitted(encoded: Ragged, room: int) -> tuple[Ragged, Flags]:
    """The sequences cut to `room` tokens, and which of them were longer."""
    lengths = np.minimum(encoded.lengths, room)
    return Ragged.from_spans(encoded.ids, starts_of(encoded.lengths), lengths), lengths < encoded.lengths


def segments_of(line: str, trained_on: TrainingText, language: str, split: bool) -> list[str]:
    """What the model reads at one go. A line that looks blank has none."""
    if not (text := trained_on.source.cleaned(line)):
        return []
    return split_sentences(text, language, trained_on.long_line) if split and trained_on.single_sentences else [text]


@dataclass(frozen=True)
class TextGenerator:
    sequences: SequenceGenerator
    training_text: TrainingText
    direction: Direction
    prefix: str = ""  # goes before each sentence
    split: bool = True
    fill_masks: bool = False
    guidance: Guidance | None = None

    def __call__(self, lines: Mapping[int, str], incidents: Incidents) -> dict[int, list[Output]]:
        """Each line's `n_best`, by its number. Lines that meet a limit are noted in `incidents`."""
        copied = {n: _LINE_END.sub(" ", line.strip()) for n, line in lines.items() if self._is_copied(n, line)}
        segments = {n: found for n, line in lines.items() if n not in copied and (found := self._segments(line))}
        generated = self._generate(segments, incidents) if segments else {}
        return {number: generated.get(number) or [Output(copied.get(number, ""), 0.0)] for number in lines}

    def _is_copied(self, number: int, line: str) -> bool:
        if not self.training_text.copies_letterless or has_letters(line):
            return False
        return not (self.guidance and self.guidance.applies(number, line))

    def _segments(self, line: str) -> list[str]:
        segments = segments_of(line, self.training_text, self.direction.source, self.split)
        return list(map(self.training_text.source.laid_out, segments))

    def _unmarked(self, segment: str) -> tuple[str, str]:
        """What to copy to the output, and what the model reads."""
        copies = self.split and self.training_text.single_sentences and self.training_text.copies_letterless
        is_led = self.guidance and self.guidance.prefixes  # then the user says how outputs begin
        return without_marker(segment, self.direction.source) if copies and not is_led else ("", segment)

    def _generate(self, segments: Mapping[int, list[str]], incidents: Incidents) -> dict[int, list[Output]]:
        config, guidance = self.sequences.config, self.guidance
        counts = np.array(list(map(len, segments.values())))
        numbers, places = np.repeat(list(segments), counts), positions_of(counts)  # of each segment's line, and in it
        markers, typed = zip(*map(self._unmarked, itertools.chain.from_iterable(segments.values())), strict=True)
        line_keys = fold_in(fold_in(config.seed, 1), numbers)
        keys = np.where(places == 0, line_keys, fold_in(line_keys, places + 2**32))
        guides = [Guide()] * len(typed)
        if guidance:
            guides = [guide for number, parts in segments.items() for guide in guidance.guides(number, parts)]

        info, texts = self.sequences.info, list(typed)
        if self.split and self.direction.source != self.direction.target:
            lower_case = self.training_text.lower_case_words
            texts = truecased(typed, info.tokenizer, self.direction.source, lower_case, titles=not info.imported)
        drafts = self._with_literals(texts, keys, guides)
        for draft, text, as_typed, guide in zip(drafts, texts, typed, guides, strict=True):
            if text != as_typed and is_in_capitals(as_typed) and guide == Guide():
                draft.texts = [in_capitals(written, self.direction.target) for written in draft.texts]
        found, outputs = [draft.hypotheses for draft in drafts], list(map(_Draft.outputs, drafts, markers))
        befell = {
            INPUT_CUT: [draft.input_cut for draft in drafts],
            OUTPUT_CUT: [best[0].cut for best in found],
            NO_OUTPUT: [not best[0].ids for best in found],
            TERM_MISSING: list(map(_lacks_a_term, guides, outputs)),
        }
        for incident, flags in befell.items():
            if any(flags):
                incidents.note(incident, np.unique(numbers[flags]))
        lengths = np.array([max(len(best[0].ids) - 1, 1) for best in found])
        by_rank = config.diverse or (config.sample and not config.mbr)
        return {
            number: _rejoined(outputs[start : start + count], lengths[start : start + count], config.n_best, by_rank)
            for number, start, count in zip(segments, starts_of(counts), counts, strict=True)
        }

    def _with_literals(self, texts: Sequence[str], keys: Keys, guides: Sequence[Guide]) -> list[_Draft]:
        """A text whose best output loses a literal is translated again, with stand-ins."""
        drafts, again = self._drafts(texts, keys, guides), {}
        kinds = self.training_text.literals if self.split else ()
        for row, (text, draft, guide) in enumerate(zip(texts, drafts, guides, strict=True)):
            # A number may be part of a term.
            literals = literals_in(text, {*kinds} - {"numbers"} if guide.terms else kinds) if kinds else []
            if 0 < len(literals) <= MOST_LITERALS and (lost := lost_in(draft.texts[0], literals)):
                again[row] = StandIns(text, literals, lost)
        if not again:
            return drafts
        plain = [self.training_text.source.laid_out(each.text.strip()) for each in again.values()]
        second = self._drafts(plain, keys[list(again)], [guides[row] for row in again])
        for (row, stand_ins), draft in zip(again.items(), second, strict=True):
            drafts[row] = draft.repaired(stand_ins, bool(guides[row].prefix), self.sequences.config.sample)
        return drafts

    def _drafts(self, texts: Sequence[str], keys: Keys, guides: Sequence[Guide]) -> list[_Draft]:
        tokenizer, positions = self.sequences.info.tokenizer, self.sequences.info.config.positions
        encoded = (tokenizer.encode_with_masks if self.fill_masks else tokenizer.encode)(
            [self.prefix + text for text in texts]
        )
        sources, is_cut = fitted(encoded, positions - tokenizer.template.source_specials)
        found = self.sequences(sources, keys, prefix_length(self.prefix, tokenizer), guides)
        written = iter(self.sequences.texts(itertools.chain.from_iterable(found)))
        return [
            _Draft(best, [_as_line(next(written), source) for _ in best], input_cut)
            for best, source, input_cut in zip(found, texts, is_cut.tolist(), strict=True)
        ]


def _as_line(text: str, source: str) -> str:
    return _LINE_END.sub(" ", text if _BROKEN_BYTES in source else text.replace(_BROKEN_BYTES, ""))


def _lacks_a_term(guide: Guide, best: Sequence[Output]) -> bool:
    return not all(term.is_in(output.text) for term in guide.terms for output in best)


def _rejoined(sentences: Sequence[list[Output]], lengths: Ints, n_best: int, by_rank: bool) -> list[Output]:
    """A line's outputs, from those of its sentences: the best combinations, or each sentence's Nth output."""
    if len(sentences) == 1:
        return sentences[0]
    weights = (lengths / lengths.sum()).tolist()
    if by_rank:
        combinations = [[best[rank % len(best)] for best in sentences] for rank in range(max(map(len, sentences)))]
    else:
        combinations = _best_combinations(sentences, weights, n_best)
    return [
        Output(
            join_sentences([part.text for part in parts]),
            sum(weight * part.score for weight, part in zip(weights, parts, strict=True)),
            any(part.truncated for part in parts),
        )
        for parts in combinations
    ]


def _best_combinations(sentences: Sequence[list[Output]], weights: Sequence[float], count: int) -> list[list[Output]]:
    """Scores add up, so the best combinations all go on from the `count` best ones of the sentences before.

    A combination is held as its departures from each sentence's best output, which are few: ((sentence, rank), ...).
    """
    kept: list[tuple[float, tuple[tuple[int, int], ...]]] = [(0.0, ())]  # with the score that they lose
    for index, (best, weight) in enumerate(zip(sentences, weights, strict=True)):
        others = [
            (loss + weight * (best[0].score - best[rank].score), (*departures, (index, rank)))
            for loss, departures in kept
            for rank in range(1, len(best))
        ]
        kept = heapq.nsmallest(count, kept + others)
    chosen = (dict(departures) for _, departures in kept)
    return [[best[ranks.get(index, 0)] for index, best in enumerate(sentences)] for ranks in chosen]
