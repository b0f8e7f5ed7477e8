"""Works out each corpus's languages, its task and whether it is masked, and refuses to guess."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nmt.config.schema import CorpusConfig, DataConfig
from nmt.config.tasks import TASKS, TaskName
from nmt.data.sources.text import Text, is_same_text, shards_of
from nmt.data.spec import CorpusSpec, directions_of, languages_of
from nmt.errors import ConfigError
from nmt.tokenizer.languages import UNNAMED, Direction, checked_language, language_of
from nmt.tokenizer.wrapper import Tokenizer


def resolve_corpora(
    data: DataConfig, model_languages: Sequence[str], tokenizer: Tokenizer | None = None
) -> tuple[list[CorpusSpec], list[CorpusSpec]]:
    """The training and the dev corpora. A dev set takes what it leaves unsaid from the one direction that fits it."""
    if not data.train:
        raise ConfigError(
            "There is no training data. Give --text FILE to pretrain, --source FILE --target FILE to fine-tune, "
            "or data.train in a config file."
        )
    spell = tokenizer.language if tokenizer else str
    train = [way for corpus in data.train for way in _ways(corpus, _resolve(corpus, model_languages, [], spell))]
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
    dev = [way for corpus in data.dev for way in _ways(corpus, _resolve(corpus, model_languages, trained, spell))]
    known = [*model_languages, *languages_of(train)]
    for corpus in dev:
        if unknown := [code for code in languages_of([corpus]) if code not in known]:
            raise ConfigError(f"The dev set {corpus.source} is in {unknown[0]}, which no training corpus is in.")
    return train, dev


def _ways(corpus: CorpusConfig, spec: CorpusSpec) -> list[CorpusSpec]:
    if not corpus.both_directions:
        return [spec]
    there = spec.direction
    if not spec.task.reversible:
        raise ConfigError(f"{spec.source} is to {there.task}, which has one direction. Leave out both_directions.")
    back = Direction(there.target, there.source, there.task)
    return [spec, replace(spec, source=spec.target, target=spec.source, direction=back)]


def _texts(corpus: CorpusConfig) -> tuple[Text, Text]:
    return corpus.source or corpus.text, corpus.target or corpus.text


def _resolve(
    corpus: CorpusConfig, model_languages: Sequence[str], trained: Sequence[Direction], spell: Callable[[str], str]
) -> CorpusSpec:
    stated = corpus.source_language or corpus.language, corpus.target_language or corpus.language
    codes = (
        checked_language(code) if code else _named(name) for code, name in zip(stated, _texts(corpus), strict=True)
    )
    source, target = (code and spell(code) for code in codes)
    task = corpus.task or ("denoise" if is_same_text(*_texts(corpus)) else None)
    fitting = [
        d for d in trained if source in (None, d.source) and target in (None, d.target) and task in (None, d.task)
    ]
    fitting = [d for d in fitting if d.task != "denoise"] or fitting
    if len(fitting) == 1:
        source, target, task = fitting[0].source, fitting[0].target, fitting[0].task
    source = source or _only_language(corpus, _texts(corpus)[0], model_languages)
    target = target or _only_language(corpus, _texts(corpus)[1], model_languages)
    task = _checked_task(corpus, task, source, target)
    source_text, target_text = _texts(corpus)
    return CorpusSpec(
        source=source_text,
        target=target_text,
        direction=Direction(source, target, task),
        noise=TASKS[task].noised if corpus.noise is None else corpus.noise,
        documents=corpus.documents,
        weight=corpus.weight,
    )


def _named(name: Text) -> str | None:
    named = {language_of(str(shard)) for shard in shards_of(name)}
    if len(named) > 1:
        raise ConfigError(f"{name} matches files with several extensions. Give each language a corpus of its own.")
    return named.pop()


def _only_language(corpus: CorpusConfig, path: Text, model_languages: Sequence[str]) -> str:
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
    if is_same_text(*_texts(corpus)) and source != target:
        raise ConfigError(f"{_texts(corpus)[0]} is given as both {source} and {target}. Name the other side's file.")
    if task is None and source == target:
        raise ConfigError(
            f"{corpus.source} and {corpus.target} are both in language {source}, so their task must be stated "
            "(--task, or `task` in the corpus): summarize or paraphrase, which leave the source as it is, or denoise, "
            "which masks it. For translation, name the two languages with --from and --to."
        )
    return task or "translate"
