"""The commands that use a trained model."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

import nmt
from nmt.cli.output import line_writer, print_text
from nmt.cli.training import From, To
from nmt.config import Device, Precision
from nmt.errors import ConfigError
from nmt.terminal import progress_bar

MODEL_HELP = "A run folder or a model folder."
Beam = Annotated[int | None, Option(metavar="N", help="Beams; 1 is greedy search. Default: the model's.")]
MaxLength = Annotated[int | None, Option(metavar="N", help="Of an output, in subwords. Default: the model's.")]
BatchSize = Annotated[int | None, Option(metavar="N", help="Lines decoded at once; it changes only the speed.")]
PrecisionOption = Annotated[Precision, Option(help="auto is the fastest; fp32 matches transformers exactly.")]
DeviceOption = Annotated[Device, Option(help="auto is the GPU, if there is one.")]


def generate(
    model: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)],
    input: Annotated[str | None, Option(metavar="FILE", help="Default: standard input.")] = None,
    output: Annotated[str | None, Option(metavar="FILE", help="Default: standard output.")] = None,
    source_language: From = None,
    target_language: To = None,
    beam: Beam = None,
    max_length: MaxLength = None,
    batch_size: BatchSize = None,
    precision: PrecisionOption = "fp32",
    device: DeviceOption = "auto",
) -> None:
    """Write one output line for each input line.

    Example: nmt generate runs/en-de --input test.en --output hypotheses.de
    """
    from nmt.data.text import read_lines, split_lines

    from_file = input not in (None, "-")
    lines = read_lines(str(input)) if from_file else split_lines(sys.stdin.buffer, "standard input")
    typed = not from_file and sys.stdin.isatty()
    with line_writer(output, [str(input) if from_file else "/dev/stdin"]) as write:
        outputs = nmt.load(model, device=device, precision=precision).stream(
            lines,
            source_language,
            target_language,
            beam=beam,
            max_length=max_length,
            batch_size=batch_size,
            **({"window": 1} if typed else {}),
        )
        for line in _counted(outputs, None, show=not typed and (output is not None or not sys.stdout.isatty())):
            write(line)


def evaluate(
    reference: Annotated[str, Option(metavar="FILE", help="The right outputs, line by line.")],
    model: Annotated[str | None, Argument(metavar="[MODEL]", help=MODEL_HELP)] = None,
    source: Annotated[str | None, Option(metavar="FILE", help="Inputs for MODEL to decode.")] = None,
    hypothesis: Annotated[str | None, Option(metavar="FILE", help="Outputs to score, in place of MODEL.")] = None,
    source_language: From = None,
    target_language: To = None,
    beam: Beam = None,
    max_length: MaxLength = None,
    batch_size: BatchSize = None,
    precision: PrecisionOption = "fp32",
    device: DeviceOption = "auto",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model, or a file of outputs, with BLEU, chrF and ROUGE.

    Example: nmt evaluate runs/en-de --source test.en --reference test.de
    """
    from nmt.data.text import read_aligned
    from nmt.tokenizer.languages import language_of

    if (bool(model), bool(source), bool(hypothesis)) not in ((True, True, False), (False, False, True)):
        raise ConfigError("Give either MODEL and --source, to decode and score, or --hypothesis, to score a file.")
    lines, references = read_aligned(str(source or hypothesis), reference)
    language = target_language or language_of(reference)
    if model:
        loaded = nmt.load(model, device=device, precision=precision)
        known = loaded.info.tokenizer.languages
        extensions = [code if code in known else None for code in map(language_of, (str(source), reference))]
        direction = loaded.direction(source_language or extensions[0], target_language or extensions[1])
        outputs = loaded.stream(
            lines, direction.source, direction.target, beam=beam, max_length=max_length, batch_size=batch_size
        )
        lines, language = list(_counted(outputs, len(lines))), direction.target
    scores = nmt.evaluate(lines, references, language)
    if as_json:
        print_text(json.dumps(scores.values | {"signatures": scores.signatures}))
    else:
        print_text(
            "\n".join(f"{name:7}{value:7.2f}  {scores.signatures[name]}" for name, value in scores.values.items())
        )


def _counted(outputs: Iterator[str], total: int | None, *, show: bool = True) -> Iterator[str]:
    with progress_bar(show=show) as bar:
        task = bar.add_task("decoding", total=total)
        for count, line in enumerate(outputs, 1):
            bar.update(task, completed=count, description=f"{count:,} lines")
            yield line
