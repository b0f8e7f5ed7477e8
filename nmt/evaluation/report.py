"""One self-contained HTML page about a system's outputs. Users' text reaches it only through `escape`."""

import base64
import hashlib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

from nmt.evaluation.breakdown import Band, by_frequency, by_length, sentence_scores
from nmt.evaluation.diagnosis import Diagnosis
from nmt.evaluation.metrics import METRICS, Scores
from nmt.evaluation.report_assets import SCRIPT, STYLE
from nmt.evaluation.texts import PIECE, Texts, comparable, references_of
from nmt.runtime.terminal import printable
from nmt.tokenizer.languages import primary_language

PAGE = 200  # sentences shown at a time
_SYSTEMS = ("Output", "Baseline")


@dataclass(frozen=True, kw_only=True)
class Report:
    names: Mapping[str, str]  # what was scored, by role
    scores: Scores
    diagnoses: Sequence[Diagnosis]  # like `systems`
    systems: Sequence[list[str]]  # the outputs, and then the baseline's if there is one
    references: list[list[str]]
    sources: list[str] | None
    language: str | None

    def html(self) -> str:
        references = references_of(self.references)
        compared = comparable(self.systems, references, primary_language(self.language))
        lines = [line for line, texts in enumerate(references) if texts]
        metric = next(name for name in self.scores.values if name in METRICS)
        lengths = _bands(["Reference words", "Sentences"], by_length(compared, metric))
        sentences = list(self._sentences(lines, compared))
        script_hash = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
        policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'"
        marked = "the two systems differ" if len(compared) > 1 else "an output differs from its first reference"
        return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>Evaluation of {_text(next(iter(self.names.values())))}</title><style>{STYLE}</style></head><body>
<h1>Evaluation</h1>
{"".join(f"<p>{role}: <bdi>{_text(name)}</bdi></p>" for role, name in self.names.items())}
<section><h2>Scores</h2>{self._scores()}</section>
<section><h2>Outputs</h2>{self._diagnoses()}</section>
<div class="pair">
<section><h2>{metric} by sentence length</h2>{lengths}</section>
<section><h2>Word F1 by frequency</h2>{_bands(["Times in references", "Words"], by_frequency(compared))}</section>
</div>
<h2>Sentences</h2><p>Marks show where {marked}.</p>
{self._controls()}
<div id="sentences">{"".join(sentences[:PAGE])}</div><template>{"".join(sentences[PAGE:])}</template>
<p><button id="more" hidden>Show more</button></p>
<script>{SCRIPT}</script></body></html>"""

    def _scores(self) -> str:
        scores, rows = self.scores, []
        for name, value in scores.values.items():
            test = [f"{scores.baseline[name]:.2f}", f"{scores.p_values[name]:.3f}"] if scores.baseline else []
            rows.append([name, f"<b>{value:.2f}</b>", "{:.2f} to {:.2f}".format(*scores.intervals[name]), *test])
        headings = ["Metric", "Output", "95% interval", *(["Baseline", "p"] if scores.baseline else [])]
        notes = [*scores.notes, *(f"{name}: {signature}" for name, signature in scores.signatures.items())]
        return _table(headings, rows) + "".join(f"<p><small>{_text(note)}</small></p>" for note in notes)

    def _diagnoses(self) -> str:
        rows = [["length ratio", *(f"{diagnosis.length_ratio:.3f}" for diagnosis in self.diagnoses)]]
        for kind in self.diagnoses[0].faults:
            cells = (
                f"{one.shares[kind]:.1f}% ({len(one.faults[kind]):,})" if kind in one.faults else "unknown"
                for one in self.diagnoses
            )
            rows.append([_spoken(kind), *cells])
        return _table(["", *_SYSTEMS[: len(self.diagnoses)]], rows)

    def _controls(self) -> str:
        orders = {"line 1": "Line", "score 1": "Worst first", "score -1": "Best first"}
        if len(self.systems) > 1:
            orders |= {"gain -1": "Largest gain first", "gain 1": "Largest loss first"}
        faults = {"": "All"} | {kind: _spoken(kind) for kind, lines in self.diagnoses[0].faults.items() if lines}
        order, fault = (
            "".join(f'<option value="{value}">{label}</option>' for value, label in options.items())
            for options in (orders, faults)
        )
        return (
            f'<form><label>Sort <select name="order">{order}</select></label>'
            f'<label>Show <select name="fault">{fault}</select></label>'
            '<label>Find <input name="search" type="search" dir="auto"></label><output name="count"></output></form>'
        )

    def _sentences(self, lines: Sequence[int], compared: Sequence[Texts]) -> Iterator[str]:
        scores = [sentence_scores(texts) for texts in compared]
        faulty = {kind: set(numbers) for kind, numbers in self.diagnoses[0].faults.items()}
        for index, line in enumerate(lines):
            output, references = compared[0].hypotheses[index], compared[0].references[index]
            rows = [_row("Source", self.sources[line])] if self.sources else []
            score, gain = scores[0][index], scores[0][index] - scores[-1][index]
            facts = [f"line {line + 1}", f"chrF {score:.1f}"]
            if len(compared) > 1:
                rival = compared[1].hypotheses[index]
                ours, theirs = _marked(output, rival)
                rows += [*(_row("Reference", text) for text in references), _row("Baseline", rival, theirs, "other")]
                facts.append(f"baseline {scores[1][index]:.1f}")
            else:
                ours, theirs = _marked(output, references[0])
                rows += [_row("Reference", references[0], theirs, "other")]
                rows += [_row("Reference", text) for text in references[1:]]
            faults = [kind for kind, numbers in faulty.items() if line + 1 in numbers]
            header = [*(f"<span>{fact}</span>" for fact in facts), *(f"<b>{_spoken(kind)}</b>" for kind in faults)]
            yield (
                f'<article data-line="{line + 1}" data-score="{score:.2f}" data-gain="{gain:.2f}" '
                f'data-faults="{" ".join(faults)}"><header>{"".join(header)}</header>'
                f"<dl>{''.join(rows)}{_row('Output', output, ours)}</dl></article>\n"
            )


def _text(text: str) -> str:
    return escape(printable(text))


def _spoken(kind: str) -> str:
    return kind.replace("_", " ")


def _row(role: str, text: str, markup: str | None = None, style: str = "") -> str:
    """The direction is that of most letters. A browser would go by the first, which may be a Latin name's."""
    classes = [unicodedata.bidirectional(character) for character in text if not character.isascii()]
    leftward = classes.count("R") + classes.count("AL")
    direction = "rtl" if leftward and 3 * leftward > sum(map(str.isalpha, text)) else "ltr"
    return f'<dt>{role}</dt><dd dir="{direction}" class="{style}">{markup or _text(text)}</dd>'


def _marked(one: str, other: str) -> list[str]:
    """Each text as HTML, with the words marked that are not in their longest common subsequence.

    Whole words are marked, since a mark within one would break the joining of Arabic letters.
    """
    from rapidfuzz.distance import LCSseq

    sides = [list(PIECE.finditer(text)) for text in (one, other)]
    blocks = LCSseq.editops(*([match[0] for match in side] for side in sides)).as_matching_blocks()
    marked = []
    for text, pieces, starts in zip((one, other), sides, zip(*((b.a, b.b) for b in blocks), strict=True), strict=True):
        parts, written, unmatched = [], 0, 0  # a character of the text, and one of its pieces
        for start, block in zip(starts, blocks, strict=True):  # the last block is empty, at the end of both texts
            if unmatched < start:
                first, end = pieces[unmatched].start(), pieces[start - 1].end()
                parts += [_text(text[written:first]), f"<mark>{_text(text[first:end])}</mark>"]
                written = end
            unmatched = start + block.size
        marked.append("".join([*parts, _text(text[written:])]))
    return marked


def _bands(headings: list[str], bands: Iterable[Band]) -> str:
    rows = [
        [band.name, f"{band.size:,}", *(f'{x:.1f}<meter max="100" value="{x:.1f}"></meter>' for x in band.scores)]
        for band in bands
    ]
    return _table([*headings, *_SYSTEMS[: len(rows[0]) - 2]], rows) if rows else ""


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML."""
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr><th>{name}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>" for name, *cells in rows)
    return f"<table><tr>{head}</tr>{body}</table>"
