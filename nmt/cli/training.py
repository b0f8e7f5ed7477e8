"""The commands that read training text."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

from rich.console import Console
from typer import Argument, Option

import nmt
from nmt.cli.options import From, NewFolder, Prefix, To
from nmt.cli.output import print_text
from nmt.config.schema import TokenizerConfig
from nmt.config.tasks import TaskName
from nmt.errors import ConfigError, Interrupted
from nmt.runtime.launch import local_rank
from nmt.runtime.terminal import console
from nmt.runtime.tuning import loading_for_good

if TYPE_CHECKING:
    from nmt.config.request import Request

Settings = Annotated[
    list[str] | None,
    Argument(metavar="[CONFIG] [KEY=VALUE]...", help="A YAML file, then single settings such as train.steps=1000."),
]
Sources = Annotated[list[str] | None, Option(metavar="FILE", help="Inputs; may be repeated.")]
Targets = Annotated[list[str] | None, Option(metavar="FILE", help="Their outputs, line by line.")]
DevSources = Annotated[list[str] | None, Option(metavar="FILE", help="Inputs to validate on.")]
DevTargets = Annotated[list[str] | None, Option(metavar="FILE", help="Their references.")]
Init = Annotated[str | None, Option(metavar="MODEL", help="Start from this run, model or hub name.")]
Documents = Annotated[bool, Option("--documents", help="Join lines of text, up to each blank one.")]
TaskOption = Annotated[TaskName | None, Option(help="Needed when both sides are in one language.")]
Output = Annotated[str | None, Option(metavar="DIR", help="The run folder. The same command resumes it.")]


def tokenizer(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Text in all the languages to come.")],
    output: NewFolder,
    vocab_size: Annotated[int | None, Option(min=1, metavar="N", help="Default: by the amount of text.")] = None,
    languages: Annotated[str | None, Option(metavar="en,de", help="Default: the files' extensions.")] = None,
    algorithm: Annotated[Literal["bpe", "unigram"], Option(help="How subwords are learnt.")] = "bpe",
    extra_token: Annotated[list[str] | None, Option(metavar="<name>", help="Gets one id; may be repeated.")] = None,
    character_coverage: Annotated[
        float, Option(metavar="X", help="Share of the text whose characters get ids.")
    ] = TokenizerConfig.character_coverage,
) -> None:
    """Build a lossless subword tokenizer with language tags.

    Example: nmt tokenizer train.en train.de --output tokenizer
    """
    codes = [code.strip() for code in languages.split(",")] if languages else None
    more = {"algorithm": algorithm, "extra_tokens": extra_token or [], "character_coverage": character_coverage}
    nmt.build_tokenizer(files, output, languages=codes, vocab_size=vocab_size, **more)


def pretrain(
    settings: Settings = None,
    text: Annotated[list[str] | None, Option(metavar="FILE", help="Monolingual text; may be repeated.")] = None,
    dev_text: Annotated[list[str] | None, Option(metavar="FILE", help="Text to validate on; may be repeated.")] = None,
    language: Annotated[str | None, Option(metavar="CODE", help="Of all the text. Default: the extensions.")] = None,
    documents: Documents = False,
    init: Init = None,
    output: Output = None,
) -> None:
    """Pretrain a model by denoising text.

    Example: nmt pretrain --text mono.en --text mono.de --output runs/pretrained train.minutes=30
    """
    train, dev = ([{"text": file} for file in files or []] for files in (text, dev_text))
    request = _request(settings, init, output, train, dev, {"language": language, "documents": documents})
    with _training():
        nmt.pretrain(request)


def finetune(
    settings: Settings = None,
    source: Sources = None,
    target: Targets = None,
    dev_source: DevSources = None,
    dev_target: DevTargets = None,
    source_language: From = None,
    target_language: To = None,
    task: TaskOption = None,
    prefix: Prefix = None,
    both_directions: Annotated[bool, Option("--both-directions", help="Also train target to source.")] = False,
    init: Init = None,
    output: Output = None,
) -> None:
    """Train a model on pairs of lines: translation, summarization or paraphrase.

    Example: nmt finetune --source train.en --target train.de --init runs/pretrained --output runs/en-de
    """
    train, dev = _pairs("--", source or [], target or []), _pairs("--dev-", dev_source or [], dev_target or [])
    shared = {"source_language": source_language, "target_language": target_language, "task": task}
    request = _request(
        settings, init, output, train, dev, shared | {"prefix": prefix, "both_directions": both_directions}
    )
    with _training():
        nmt.finetune(request)


def backtranslate(
    settings: Settings = None,
    source: Sources = None,
    target: Targets = None,
    text: Annotated[
        list[str] | None, Option(metavar="FILE", help="Text in the target language; may be repeated.")
    ] = None,
    dev_source: DevSources = None,
    dev_target: DevTargets = None,
    source_language: From = None,
    target_language: To = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="FILE", help="Sentences to keep out, such as a test set's; may be repeated.")
    ] = None,
    reverse: Annotated[
        str | None, Option(metavar="MODEL", help="Translates the text. Default: one is trained on the pairs.")
    ] = None,
    init: Init = None,
    output: Output = None,
) -> None:
    """Train a translator on pairs, and on monolingual text that a reverse model translates.

    Example: nmt backtranslate --source train.en --target train.de --text mono.de --output runs/en-de
    """
    languages = _given({"source_language": source_language, "target_language": target_language})
    train = [pair | languages for pair in _pairs("--", source or [], target or [])]
    train += [_given({"text": file, "language": target_language}) for file in text or []]
    dev = [pair | languages for pair in _pairs("--dev-", dev_source or [], dev_target or [])]
    request = _request(settings, init, output, train, dev, {} if train or dev else languages)
    with _training():
        nmt.backtranslate(request, reverse=reverse, exclude=exclude or [])


def inspect(
    settings: Settings = None,
    examples: Annotated[int, Option(metavar="N", help="Examples to show per corpus.")] = 3,
    text: Annotated[list[str] | None, Option(metavar="FILE", help="As for pretrain, in place of CONFIG.")] = None,
    source: Annotated[list[str] | None, Option(metavar="FILE", help="As for finetune, in place of CONFIG.")] = None,
    target: Annotated[list[str] | None, Option(metavar="FILE", help="As for finetune.")] = None,
    language: Annotated[str | None, Option(metavar="CODE", help="Of --text.")] = None,
    documents: Documents = False,
    source_language: From = None,
    target_language: To = None,
    task: TaskOption = None,
    prefix: Prefix = None,
    init: Init = None,
) -> None:
    """Show a run's corpora, its memory needs and examples as the model will see them.

    Example: nmt inspect configs/translate.yaml
    """
    texts = [_given({"text": file, "language": language, "documents": documents}) for file in text or []]
    described = _given(
        {"source_language": source_language, "target_language": target_language, "task": task, "prefix": prefix}
    )
    train = [*texts, *(pair | described for pair in _pairs("--", source or [], target or []))]
    request = _request(settings, init, None, train, [], {})
    shown = nmt.inspect(request, examples=examples)
    if sys.stdout.isatty():
        Console(soft_wrap=True).print(shown)
    else:
        print_text(shown.plain)


@contextmanager
def _training() -> Iterator[None]:
    with loading_for_good():
        importlib.import_module("nmt.training.run")
    try:
        yield
    except Interrupted as stop:  # typer would take every signal for a plain Ctrl-C
        if not local_rank():
            console.print(str(stop))
        sys.exit(128 + stop.signal)


def _pairs(prefix: str, sources: list[str], targets: list[str]) -> list[dict[str, str]]:
    if len(sources) != len(targets):
        raise ConfigError(
            f"Each {prefix}source needs one {prefix}target, but there are {len(sources)} and {len(targets)}."
        )
    return [{"source": source, "target": target} for source, target in zip(sources, targets, strict=True)]


def _request(
    settings: list[str] | None,
    init: str | None,
    output: str | None,
    train: list[dict[str, str]],
    dev: list[dict[str, str]],
    shared: Mapping[str, object],
) -> "Request":
    """Options override the config file, and `key=value` overrides both. Reading it all needs no torch."""
    from nmt.config.request import Request

    file, overrides = None, settings or []
    if overrides and "=" not in overrides[0]:
        file, *overrides = overrides
    described = _given(shared)
    if described and not (train or dev):
        raise ConfigError(f"An option sets {next(iter(described))}, but no option names a file for it to describe.")
    data = {"train": [corpus | described for corpus in train], "dev": [corpus | described for corpus in dev]}
    options = {"output": output, "model": _given({"init": init}), "data": _given(data)}
    return Request.load(file, _given(options), overrides=overrides)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    """An empty prefix is a choice too."""
    return {name: value for name, value in options.items() if value or (name, value) == ("prefix", "")}
