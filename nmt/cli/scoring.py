"""The commands that judge a model or a run."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import nmt
from nmt.cli import options
from nmt.cli.output import counted, line_writer, print_text
from nmt.config.tasks import TASKS, TaskName
from nmt.errors import ConfigError

if TYPE_CHECKING:
    from nmt.evaluation.diagnosis import Diagnosis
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
    output: Annotated[str | None, Option(metavar="FILE", help="Save MODEL's outputs here.")] = None,
    report: Annotated[str | None, Option(metavar="FILE.html", help="Write a page on which to see the errors.")] = None,
    task: Annotated[TaskName | None, Option(help="Picks the default metrics. Default: MODEL's.")] = None,
    source_language: options.From = None,
    target_language: options.To = None,
    prefix: options.Prefix = None,
    target_prefix: options.TargetPrefix = None,
    terms: options.Terms = None,
    ensemble: options.Ensemble = None,
    beam: options.Beam = None,
    mbr: options.Mbr = None,
    max_length: options.MaxLength = None,
    length_penalty: options.LengthPenalty = None,
    no_split: options.NoSplit = False,
    batch_size: options.BatchSize = None,
    precision: options.PrecisionOption = None,
    fast: options.Fast = False,
    device: options.DeviceOption = "auto",
) -> None:
    """Score a model, or a file of outputs, with BLEU, chrF, TER or ROUGE, and count the outputs that went wrong.

    Example: nmt evaluate runs/en-de --source test.en --reference test.de
    """
    from nmt.data.sources.text import joined, read_rows
    from nmt.evaluation.metrics import check_metrics
    from nmt.evaluation.report import Report
    from nmt.tokenizer.languages import language_of, same_language

    if bool(model and source) == bool(hypothesis) or (model and hypothesis):
        raise ConfigError("Give either MODEL and --source, to decode and score, or --hypothesis, to score a file.")
    if output and not model:
        raise ConfigError(f"--output saves what MODEL decodes, and these outputs are in {hypothesis} already.")
    if output and report and Path(output).resolve() == Path(report).resolve():
        raise ConfigError(f"--output and --report both name {output}. Give each a file of its own.")
    chosen = [name.strip() for name in metrics.split(",")] if metrics else None
    check_metrics(chosen or [])  # before any time is spent on decoding
    files = {
        role: name for role, name in {"outputs": hypothesis, "sources": source, "baseline": baseline}.items() if name
    }
    rows = list(read_rows(*files.values(), *reference))
    lines = list(joined(row[: len(files)] for row in rows))
    texts = {role: [row[index] for row in lines] for index, role in enumerate(files)}
    references = [[text for v in row[len(files) :] for text in ([v] if isinstance(v, str) else v)] for row in rows]
    language, sources, truncated = target_language or language_of(reference[0]), texts.get("sources"), None
    shows_copying, inputs = True, [*files.values(), *reference, *filter(None, [terms])]

    with ExitStack() as stack:  # a file that cannot be written is refused before any time is spent
        write_report = stack.enter_context(line_writer(report, inputs)) if report else None
        if model:
            with line_writer(output, inputs) if output else nullcontext() as write:
                loaded = options.loaded(model, device, precision, fast, ensemble)
                sides = (str(source), source_language), (reference[0], target_language)
                source_code, target_code = options.languages_for(loaded, *sides)
                search: dict[str, Any] = {"beam": beam, "max_length": max_length, "length_penalty": length_penalty}
                search |= {"prefix": prefix, "split": not no_split, "batch_size": batch_size}
                search |= {"target_prefix": target_prefix, "terms": terms, "mbr": mbr}
                results = loaded.stream(texts["sources"], source_code, target_code, **search)
                decoded = [best[0] for best in counted(results, "", total=len(rows))]
                texts["outputs"], truncated = [one.text for one in decoded], [one.truncated for one in decoded]
                if write:
                    write("\n".join(text.replace("\n", " ") for text in texts["outputs"]))
            if not loaded.cluster.is_main:
                return
            direction = loaded.direction(source_code, target_code, prefix)
            language, task = language or direction.target, task or direction.task
            shows_copying = TASKS[task].rewards_copying
        elif not task and source and language and (code := source_language or language_of(source)):
            task = None if same_language(code, language) else "translate"

        systems = [texts[role] for role in ("outputs", "baseline") if role in texts]
        scores = nmt.evaluate(
            systems[0],
            references,
            language,
            chosen,
            sources=sources if shows_copying else None,
            confidence=confidence or bool(report),
            baseline=texts.get("baseline"),
            task=None if as_json else task,  # programs count on the same keys for any model
        )
        diagnosis = nmt.diagnose(systems[0], references, sources=sources, truncated=truncated)
        if write_report:
            names = {"Output": model or hypothesis, "Baseline": baseline, "Source": source}
            page = Report(
                names={role: name for role, name in names.items() if name} | {"Reference": ", ".join(reference)},
                scores=scores,
                diagnoses=[diagnosis, *(nmt.diagnose(lines, references, sources=sources) for lines in systems[1:])],
                systems=systems,
                references=references,
                sources=sources,
                language=language,
            )
            write_report(page.html())
    print_text(_as_json(scores, diagnosis) if as_json else "\n".join([*_table(scores), *_faults(diagnosis)]))


def _as_json(scores: "Scores", diagnosis: "Diagnosis") -> str:
    details = {name: part for name, part in asdict(scores).items() if part and name != "values"}
    # Without `truncated`, which only a model can tell, a model and the file of its outputs give the same object.
    shares = {kind: share for kind, share in diagnosis.shares.items() if share and kind != "truncated"}
    faults = {kind: {"percent": share, "lines": diagnosis.faults[kind]} for kind, share in shares.items()}
    return json.dumps(scores.values | details | {"length_ratio": diagnosis.length_ratio, "faults": faults})


def _faults(diagnosis: "Diagnosis") -> Iterator[str]:
    from nmt.data.report import named_lines

    yield f"\n{'length ratio':14}{diagnosis.length_ratio:7.3f}"
    for kind, share in diagnosis.shares.items():
        lines = diagnosis.faults[kind]
        yield f"{kind.replace('_', ' '):14}{share:6.1f}%" + (f"  {named_lines(lines, len(lines))}" if lines else "")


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
