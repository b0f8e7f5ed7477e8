"""The commands that judge a model or a run."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

import nmt
from nmt.cli import options
from nmt.cli.output import counted, print_text
from nmt.config.tasks import TASKS
from nmt.errors import ConfigError

if TYPE_CHECKING:
    from nmt.evaluation.metrics import Scores


def evaluate(
    reference: Annotated[list[str], Option(metavar="FILE", help="The right outputs; may be repeated.")],
    model: Annotated[str | None, Argument(metavar="[MODEL]", help=options.MODEL_HELP)] = None,
    source: Annotated[str | None, Option(metavar="FILE", help="Inputs to decode, or to measure copying by.")] = None,
    hypothesis: Annotated[str | None, Option(metavar="FILE", help="Outputs to score, in place of MODEL.")] = None,
    baseline: Annotated[str | None, Option(metavar="FILE", help="Another system's outputs: a paired test.")] = None,
    confidence: Annotated[bool, Option("--confidence", help="Add 95% intervals.")] = False,
    metrics: Annotated[
        str | None, Option(metavar="bleu,chrf", help="Of bleu, chrf, chrf++, ter, rouge1, rouge2, rougeL, rougeLsum.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    source_language: options.From = None,
    target_language: options.To = None,
    prefix: options.Prefix = None,
    beam: options.Beam = None,
    max_length: options.MaxLength = None,
    length_penalty: options.LengthPenalty = None,
    batch_size: options.BatchSize = None,
    precision: options.PrecisionOption = "fp32",
    device: options.DeviceOption = "auto",
) -> None:
    """Score a model, or a file of outputs, with BLEU, chrF, TER and ROUGE.

    Example: nmt evaluate runs/en-de --source test.en --reference test.de
    """
    from nmt.data.sources.text import joined, read_rows
    from nmt.evaluation.metrics import check_metrics
    from nmt.tokenizer.languages import language_of

    if bool(model and source) == bool(hypothesis) or (model and hypothesis):
        raise ConfigError("Give either MODEL and --source, to decode and score, or --hypothesis, to score a file.")
    chosen = [name.strip() for name in metrics.split(",")] if metrics else None
    check_metrics(chosen or [])  # before any time is spent on decoding
    files = {
        role: name for role, name in {"outputs": hypothesis, "sources": source, "baseline": baseline}.items() if name
    }
    rows = list(read_rows(*files.values(), *reference))
    lines = list(joined(row[: len(files)] for row in rows))
    texts = {role: [row[index] for row in lines] for index, role in enumerate(files)}
    references = [[text for v in row[len(files) :] for text in ([v] if isinstance(v, str) else v)] for row in rows]
    language, sources = target_language or language_of(reference[0]), texts.get("sources")
    if model:
        loaded = options.loaded(model, device, precision)
        languages = options.languages_for(loaded, (str(source), source_language), (reference[0], target_language))
        source_code, target_code = languages
        results = loaded.stream(
            texts["sources"],
            source_code,
            target_code,
            prefix=prefix,
            beam=beam,
            max_length=max_length,
            length_penalty=length_penalty,
            batch_size=batch_size,
        )
        texts["outputs"] = [best[0].text for best in counted(results, "", total=len(rows))]
        direction = loaded.direction(source_code, target_code, prefix)
        language, sources = language or direction.target, sources if TASKS[direction.task].rewards_copying else None
        if not loaded.cluster.is_main:
            return
    scores = nmt.evaluate(
        texts["outputs"],
        references,
        language,
        chosen,
        sources=sources,
        confidence=confidence,
        baseline=texts.get("baseline"),
    )
    details = {name: part for name, part in asdict(scores).items() if part and name != "values"}
    print_text(json.dumps(scores.values | details) if as_json else "\n".join(_table(scores)))


def _table(scores: "Scores") -> Iterator[str]:
    for name, value in scores.values.items():
        interval = "  95%: {:.2f} to {:.2f}".format(*scores.intervals[name]) if scores.intervals else ""
        test = f"  baseline {scores.baseline[name]:.2f}, p = {scores.p_values[name]:.3f}" if scores.baseline else ""
        yield f"{name:11}{value:7.2f}{interval}{test}  {scores.signatures[name]}"


def plot(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Run folders or, with --attention, one MODEL.")],
    output: Annotated[str, Option(metavar="FILE", help="A .png, .svg or .pdf file.")] = "plot.png",
    x: Annotated[Literal["step", "tokens", "minutes"], Option(help="The horizontal axis.")] = "step",
    metric: Annotated[list[str] | None, Option(metavar="NAME", help="As in metrics.jsonl; may be repeated.")] = None,
    attention: Annotated[str | None, Option(metavar="TEXT", help="Draw cross-attention for this input.")] = None,
    layer: Annotated[int | None, Option(metavar="N", help="Of the decoder. Default: the last but one.")] = None,
    source_language: options.From = None,
    target_language: options.To = None,
    prefix: options.Prefix = None,
) -> None:
    """Draw learning curves, or a heat map of cross-attention.

    Example: nmt plot runs/scratch runs/tuned --x minutes --output curves.png
    """
    if attention is None:
        nmt.plot_curves(runs, output, x=x, metrics=metric or ())
    elif len(runs) > 1:
        raise ConfigError("--attention draws one model's attention. Give just that model.")
    else:
        weights = nmt.load(runs[0]).cross_attention(
            attention, source=source_language, target=target_language, prefix=prefix
        )
        nmt.plot_attention(weights, output, layer=layer)
    print_text(output)
