"""The model card. It names no file and quotes no text but prefixes, so that it can be published as it is."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from nmt.checkpoint.provenance import Provenance
from nmt.checkpoint.publishing import CARD
from nmt.generation.description import beyond_transformers, prefix_list, typed_lead
from nmt.models.info import ModelInfo
from nmt.tokenizer.languages import UNNAMED, Direction, primary_language
from nmt.training.callbacks.base import Callback, Run

_USE = """```python
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

folder = "."  # where this file is
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForSeq2SeqLM.from_pretrained(folder)
inputs = tokenizer([{text}], return_tensors="pt", padding=True)
print(tokenizer.batch_decode(model.generate(**inputs), skip_special_tokens=True))
```"""


class ModelCard(Callback):
    def __init__(self, info: ModelInfo) -> None:
        self._info = info

    def on_publish(self, run: Run, folder: Path, provenance: Provenance) -> None:
        (folder / CARD).write_text("\n\n".join(_sections(self._info, provenance)) + "\n", encoding="utf-8")


def _sections(info: ModelInfo, provenance: Provenance) -> Iterator[str]:
    sizes, template = info.config, info.tokenizer.template
    languages = {primary_language(code) for d in info.directions for code in (d.source, d.target)} - {UNNAMED}
    metadata = {"language": sorted(languages), "tags": list(dict.fromkeys(d.task for d in info.directions))}
    lines = [f"{key}: {json.dumps(values)}" for key, values in metadata.items() if values]
    lines += [f"base_model: {info.base_model}"] if info.base_model else []
    yield "\n".join(["---", "library_name: transformers", *lines, "---"])

    yield f"# {sizes.family.title}: {', '.join(map(_titled, info.directions))}"
    origin = "scratch" if provenance.from_scratch else "an earlier model"
    origin += f" (`{info.base_model}`, or one trained from it)" if info.base_model else ""
    yield (
        f"{sizes.encoder_layers}+{sizes.decoder_layers} layers of width {sizes.d_model}, {sizes.vocab_size:,} ids, "
        f"{sizes.parameters:,} parameters. Trained with nmt for {provenance.step:,} updates, from {origin}."
    )
    if teacher := provenance.recipe.get("model.teacher"):
        yield f"It was distilled, token by token, from {teacher}."
    if provenance.scores and provenance.scores == provenance.start_scores:
        yield "These are the weights that the run started from: the training below never beat them on the dev sets."

    text = json.dumps(f"{typed_lead(info)}Your text goes here.", ensure_ascii=False)
    yield f"## Use\n\nThis runs {_titled(info.directions[0])}:\n\n{_USE.format(text=text)}"
    tags = f" and S and L their languages' tags, spelt `{template.tag.format('CODE')}`" if template.tag else ""
    yield (
        f"The encoder reads `{template.source}` and the decoder's sequence is `{template.target}`, "
        f"where X and Y are the texts{tags}."
    )
    if prefixes := prefix_list(info):
        yield f"X begins with a prefix and a space, which `nmt generate` adds by itself:\n\n{prefixes}"
    if beyond := beyond_transformers(info):
        yield "`nmt generate` does more than that snippet:\n\n" + "\n".join(f"- {sentence}" for sentence in beyond)

    data = ([row["direction"], f"{row['examples']:,}", f"{row['target_tokens']:,}"] for row in provenance.data)
    yield "## Training data\n\n" + _table(["Direction", "Examples", "Target tokens"], data)
    yield "## Settings\n\n" + _table(["Setting", "Value"], provenance.recipe.items())
    if provenance.transforms:
        yield f"Examples went through the transforms {', '.join(f'`{name}`' for name in provenance.transforms)}."
    if provenance.changes:
        changes = ([f"{c.step:,}", c.setting, c.before, c.after] for c in provenance.changes)
        yield "Settings changed on the way:\n\n" + _table(["After update", "Setting", "From", "To"], changes)
    yield "## Scores\n\n" + (_scores("On the dev sets", provenance.scores) or "None were taken.")
    if provenance.start_scores and provenance.start_scores != provenance.scores:
        yield _scores("Before this training", provenance.start_scores)


def _titled(direction: Direction) -> str:
    if direction.source != direction.target:
        return str(direction)
    return direction.task if direction.source == UNNAMED else f"{direction.task} ({direction.source})"


def _scores(heading: str, table: Mapping[str, Mapping[str, float]]) -> str:
    metrics = list(dict.fromkeys(metric for values in table.values() for metric in values))
    rows = ([label, *(f"{values[m]:.2f}" if m in values else "" for m in metrics)] for label, values in table.items())
    return _table([heading, *metrics], rows) if table else ""


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (header, ["---"] * len(header), *rows))
