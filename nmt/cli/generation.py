"""The commands that stream text through a model. Under torchrun, the processes share the work."""

import json
import math
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from typer import Option

from nmt.cli import options
from nmt.cli.output import counted, line_writer

if TYPE_CHECKING:
    from nmt.generation.text import Output


def generate(
    model: options.ModelName,
    input: Annotated[str | None, Option(metavar="FILE", help="Default: standard input.")] = None,
    output: options.OutputFile = None,
    source_language: options.From = None,
    target_language: options.To = None,
    prefix: options.Prefix = None,
    target_prefix: options.TargetPrefix = None,
    terms: options.Terms = None,
    ensemble: options.Ensemble = None,
    beam: options.Beam = None,
    n_best: Annotated[int | None, Option(metavar="N", help="Outputs for each input, best first.")] = None,
    diverse: Annotated[bool, Option("--diverse", help="Make the N best clearly differ, as paraphrases.")] = False,
    mbr: options.Mbr = None,
    as_json: Annotated[bool, Option("--json", help="Write JSON Lines, with scores and truncation flags.")] = False,
    max_length: options.MaxLength = None,
    min_length: Annotated[int | None, Option(metavar="N", help="Of an output, in subwords.")] = None,
    max_length_ratio: Annotated[float | None, Option(metavar="X", help="Times each input's length.")] = None,
    min_length_ratio: Annotated[float | None, Option(metavar="X", help="Times each input's length.")] = None,
    length_penalty: options.LengthPenalty = None,
    repetition_penalty: Annotated[float | None, Option(metavar="X", help="Above 1 discourages repeats.")] = None,
    no_repeat_ngram: Annotated[int | None, Option(metavar="N", help="Write no N subwords twice.")] = None,
    no_source_ngram: Annotated[int | None, Option(metavar="N", help="Copy no N subwords from the input.")] = None,
    early_stopping: Annotated[Literal["true", "false", "never"] | None, Option(help="As in transformers.")] = None,
    beam_threshold: Annotated[float | None, Option(metavar="X", help="Drop beams this many nats behind.")] = None,
    sample: Annotated[bool, Option("--sample", help="Draw outputs at random instead of searching.")] = False,
    temperature: Annotated[float | None, Option(metavar="X", help="Lower makes samples safer.")] = None,
    top_k: Annotated[int | None, Option(metavar="N", help="Sample from the N likeliest subwords.")] = None,
    top_p: Annotated[float | None, Option(metavar="X", help="Sample from this much probability.")] = None,
    epsilon: Annotated[float | None, Option(metavar="X", help="Sample no subword less likely than this.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="For sampling. Default: 1.")] = None,
    no_split: options.NoSplit = False,
    fill_masks: Annotated[bool, Option("--fill-masks", help="Take <mask> in the input for missing words.")] = False,
    batch_size: options.BatchSize = None,
    precision: options.PrecisionOption = None,
    fast: options.Fast = False,
    device: options.DeviceOption = "auto",
) -> None:
    """Write one output line for each input line. Search options default to those saved with the model.

    Example: nmt generate runs/en-de --input test.en --output hypotheses.de
    """
    from nmt.data.sources.lines import arriving_lines
    from nmt.data.sources.text import read_lines
    from nmt.generation.streaming import Pause

    search: dict[str, Any] = {
        "beam": beam,
        "n_best": n_best,
        "diverse": diverse or None,
        "mbr": mbr,
        "max_length": max_length,
        "min_length": min_length,
        "max_length_ratio": max_length_ratio,
        "min_length_ratio": min_length_ratio,
        "length_penalty": length_penalty,
        "repetition_penalty": repetition_penalty,
        "no_repeat_ngram": no_repeat_ngram,
        "no_source_ngram": no_source_ngram,
        "early_stopping": {"true": True, "false": False}.get(early_stopping or "", early_stopping),
        "beam_threshold": beam_threshold,
        "sample": sample or None,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "epsilon": epsilon,
        "seed": seed,
    }
    name = None if input == "-" else input
    read = read_lines(name) if name else arriving_lines(cast(Any, sys.stdin.buffer), "standard input")
    lines = (Pause.PAUSE if line is None else line for line in read)
    with line_writer(output, [name or "/dev/stdin", *filter(None, [terms])]) as write:
        loaded = options.loaded(model, device, precision, fast, ensemble)
        if name:
            [source_language] = options.languages_for(loaded, (name, source_language))
        results = loaded.stream(
            lines,
            source_language,
            target_language,
            prefix=prefix,
            target_prefix=target_prefix,
            terms=terms,
            batch_size=batch_size,
            split=not no_split,
            fill_masks=fill_masks,
            **search,
        )
        for number, best in enumerate(counted(results, output, show=bool(name) or not sys.stdin.isatty()), 1):
            if as_json:
                listed = list(map(_json_entry, best))
                row = {"line": number, **listed[0], **({"n_best": listed} if n_best or len(best) > 1 else {})}
                write(json.dumps(row, ensure_ascii=False))
            else:  # always as many lines, so that a reader can count them off
                count = n_best or 1
                write("\n".join(([one.text for one in best] + [""] * count)[:count]))


def _json_entry(output: "Output") -> dict[str, object]:
    score = output.score if math.isfinite(output.score) else None
    return {"text": output.text, "score": score, "truncated": output.truncated}


def score(
    model: options.ModelName,
    source: Annotated[str, Option(metavar="FILE", help="Inputs.")],
    target: Annotated[str, Option(metavar="FILE", help="Outputs, line by line.")],
    output: options.OutputFile = None,
    source_language: options.From = None,
    target_language: options.To = None,
    prefix: options.Prefix = None,
    per_token: Annotated[bool, Option("--per-token", help="Divide by the length, to compare unlike pairs.")] = False,
    as_json: Annotated[bool, Option("--json", help="Write JSON Lines, with lengths and truncation flags.")] = False,
    ensemble: options.Ensemble = None,
    precision: options.PrecisionOption = None,
    device: options.DeviceOption = "auto",
) -> None:
    """Write the log-probability of each target line, given its source line.

    Example: nmt score runs/en-de --source crawl.en --target crawl.de --per-token
    """
    from nmt.data.sources.text import joined, read_rows

    pairs = ((first, second) for first, second in joined(read_rows(source, target)))
    with line_writer(output, [source, target]) as write:
        loaded = options.loaded(model, device, precision, ensemble=ensemble)
        languages = options.languages_for(loaded, (source, source_language), (target, target_language))
        for pair in counted(loaded.score(pairs, *languages, prefix=prefix), output):
            write(
                json.dumps(asdict(pair))
                if as_json
                else f"{pair.log_probability / (pair.tokens if per_token else 1):.4f}"
            )
