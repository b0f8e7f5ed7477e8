"""Works out each corpus's languages, its task and whether it is masked, and refuses to guess."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from nmt.config.loading import with_defaults
from nmt.config.schema import CorpusConfig, DataConfig
from nmt.config.tasks import TaskName
from nmt.data.sources.text import shards_of
from nmt.errors import ConfigError
from nmt.tokenizer.languages import UNNAMED, Direction, checked_language, language_of
from nmt.tokenizer.wrapper import Tokenizer


def direction_of(corpus: CorpusConfig) -> Direction:
    """Of a corpus that `resolve_corpora` has completed."""
    source, target = corpus.source_language or corpus.language, corpus.target_language or corpus.language
    return Direction(str(source), str(target), cast(TaskName, corpus.task))


def directions_of(corpora: Sequence[CorpusConfig]) -> list[Direction]:
    """Without repeats, and denoising last: beside another task it is only a helper."""
    return sorted(dict.fromkeys(map(direction_of, corpora)), key=lambda direction: direction.task == "denoise")


def languages_of(corpora: Sequence[CorpusConfig]) -> list[str]:
    return list(dict.fromkeys(code for d in map(direction_of, corpora) for code in (d.source, d.target)))


def is_monolingual(corpus: CorpusConfig) -> bool:
    source, target = ([(s.path.resolve(), s.field) for s in shards_of(name)] for name in corpus.files)
    return source == target


def resolve_corpora(data: DataConfig, model_languages: Sequence[str], tokenizer: Tokenizer | None = None) -> DataConfig:
    """Fills in every corpus. A dev set takes what it leaves unsaid from the one trained direction that fits it."""
    if not data.train:
        raise ConfigError(
            "There is no training data. Give --text FILE to pretrain, --source FILE --target FILE to fine-tune, "
            "or data.train in a config file."
        )
    spell = tokenizer.language if tokenizer else str
    train = [way for corpus in data.train for way in _ways(_resolve(corpus, model_languages, [], spell))]
    trained = directions_of(train)
    for direction in trained:
        rivals = [d for d in trained if d.source == direction.source and d != direction and d.task != "denoise"]
        if tokenizer and not tokenizer.template.tag and rivals and direction.task != "denoise":
            raise ConfigError(
                f"BART has no language tags, so it could not tell {direction} from {rivals[0]}. "
                "Train a model for each, or start from an mBART."
            )
        if direction.task == "summarize" and replace(direction, task="paraphrase") in trained:
            raise ConfigError(
                f"{direction.source} is both summarized and paraphrased, and the model could not tell which is wanted. "
                f"Give one of them a target language of its own, such as {direction.target}_summary."
            )
    dev = [way for corpus in data.dev for way in _ways(_resolve(corpus, model_languages, trained, spell))]
    known = [*model_languages, *languages_of(train)]
    for corpus in dev:
        if unknown := [code for code in languages_of([corpus]) if code not in known]:
            raise ConfigError(f"The dev set {corpus.files[0]} is in {unknown[0]}, which no training corpus is in.")
    return replace(data, train=train, dev=dev)


def _ways(corpus: CorpusConfig) -> list[CorpusConfig]:
    if not corpus.both_directions:
        return [corpus]
    if corpus.task in ("summarize", "denoise"):
        raise ConfigError(f"{corpus.files[0]} is to {corpus.task}, which has one direction. Leave out both_directions.")
    there = replace(corpus, both_directions=False)
    languages = {"source_language": there.target_language, "target_language": there.source_language}
    return [there, replace(there, source=there.target, target=there.source, **cast(Any, languages))]


def _resolve(
    corpus: CorpusConfig, model_languages: Sequence[str], trained: Sequence[Direction], spell: Callable[[str], str]
) -> CorpusConfig:
    stated = corpus.source_language or corpus.language, corpus.target_language or corpus.language
    codes = (checked_language(code) if code else _named(name) for code, name in zip(stated, corpus.files, strict=True))
    source, target = (code and spell(code) for code in codes)
    task = corpus.task or ("denoise" if is_monolingual(corpus) else None)
    fitting = [
        d for d in trained if source in (None, d.source) and target in (None, d.target) and task in (None, d.task)
    ]
    fitting = [d for d in fitting if d.task != "denoise"] or fitting
    if len(fitting) == 1:
        source, target, task = fitting[0].source, fitting[0].target, fitting[0].task
    source = source or _only_language(corpus, corpus.files[0], model_languages)
    target = target or _only_language(corpus, corpus.files[1], model_languages)
    task = _checked_task(corpus, task, source, target)
    corpus = with_defaults(corpus, task=task, noise=task == "denoise")
    if corpus.text:
        return replace(corpus, language=source)
    return replace(corpus, source_language=source, target_language=target)


def _named(name: str) -> str | None:
    named = {language_of(str(shard)) for shard in shards_of(name)}
    if len(named) > 1:
        raise ConfigError(f"{name} matches files with several extensions. Give each language a corpus of its own.")
    return named.pop()


def _only_language(corpus: CorpusConfig, path: str, model_languages: Sequence[str]) -> str:
    if len(model_languages) > 1:
        setting = "`language` (--language)" if corpus.text else "`source_language` and `target_language` (--from, --to)"
        raise ConfigError(
            f"The extension of {path} names no language, and the model has several ({', '.join(model_languages)}). "
            f"State {setting}."
        )
    return model_languages[0] if model_languages else UNNAMED


def _checked_task(corpus: CorpusConfig, task: TaskName | None, source: str, target: str) -> TaskName:
    if corpus.text and (task != "denoise" or corpus.noise is False):
        raise ConfigError(
            f"{corpus.text} is monolingual, so it can only be denoised. Other tasks need a pair of files."
        )
    if is_monolingual(corpus) and source != target:
        raise ConfigError(f"{corpus.files[0]} is given as both {source} and {target}. Name the other side's file.")
    if task is None and source == target:
        raise ConfigError(
            f"{' and '.join(corpus.files)} are both in language {source}, so their task must be stated (--task, or "
            "`task` in the corpus): summarize or paraphrase, which leave the source as it is, or denoise, which "
            "masks it. For translation, name the two languages with --from and --to."
        )
    return task or "translate"
