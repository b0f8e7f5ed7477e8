"""Works out each corpus's languages, its task and whether it is masked, and refuses to guess."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from nmt.config.schema import CorpusConfig, DataConfig
from nmt.config.tasks import TASKS, TaskName
from nmt.data.sources.text import Text, is_same_text, shards_of
from nmt.data.spec import CorpusSpec, directions_of, languages_of, prefixes_of
from nmt.errors import ConfigError
from nmt.tokenizer.directions import fitting_directions, known_directions
from nmt.tokenizer.languages import (
    UNNAMED,
    Direction,
    best_match,
    checked_language,
    language_of,
    primary_language,
    same_language,
    variety_of,
)
from nmt.tokenizer.prefix import Prefixes, default_prefix, spaced
from nmt.tokenizer.wrapper import Tokenizer

Codes = tuple[str | None, str | None]  # of a source and a target; None where nothing names the language


def resolve_corpora(
    data: DataConfig,
    model_languages: Sequence[str],
    tokenizer: Tokenizer | None = None,
    resumed: Sequence[Direction] = (),
    unstated_prefix: Callable[[int, CorpusSpec], str] = lambda index, spec: "",
) -> tuple[list[CorpusSpec], list[CorpusSpec]]:
    """The training and the dev corpora. A dev set takes what it leaves unsaid from the one direction that fits it.

    `resumed` has the direction of each training corpus of the run that goes on, two for one with `both_directions`.
    They hold unless the settings state otherwise, since an earlier release may have read the files' names differently.
    `unstated_prefix` gives that of each training corpus that states none, by its place among them.
    """
    if not data.train:
        raise ConfigError(
            "There is no training data. Give --text FILE to pretrain, --source FILE --target FILE to fine-tune, "
            "or data.train in a config file."
        )
    recorded = [code for direction in resumed for code in (direction.source, direction.target)]
    given = [_given_codes(corpus, [*model_languages, *recorded]) for corpus in data.train]
    spellings = _spellings(
        [code for codes in given for code in codes if code], [*model_languages, *recorded], tokenizer
    )
    stored = known_directions(tokenizer, []) if tokenizer else []
    train: list[CorpusSpec] = []
    for corpus, codes in zip(data.train, given, strict=True):
        if len(train) < len(resumed) and _allows(corpus, earlier := resumed[len(train)]):
            spec = _resolve(corpus, (earlier.source, earlier.target), model_languages, [earlier])
            spellings |= {
                code: name for code, name in zip(codes, (earlier.source, earlier.target), strict=True) if code
            }
        else:
            source, target = (code and spellings.get(code, code) for code in codes)
            spec = _resolve(corpus, (source, target), model_languages, [] if corpus.task else stored)
            _require_plain_names(corpus, codes, spec, model_languages)
        train += _ways(corpus, spec)
    for index, spec in enumerate(train):
        if not (spec.states_prefix or spec.task.auxiliary):
            train[index] = replace(spec, prefix=unstated_prefix(index, spec))
    prefixes = prefixes_of(train)
    _require_distinguishable(prefixes, tokenizer)

    known = [*model_languages, *languages_of(train)]
    dev: list[CorpusSpec] = []
    for corpus in data.dev:
        source, target = (
            code and _dev_language(code, known, spellings, tokenizer) for code in _given_codes(corpus, known)
        )
        for spec in _ways(corpus, _resolve(corpus, (source, target), model_languages, directions_of(train))):
            choices = [spec.prefix] if spec.states_prefix else prefixes.get(spec.direction, [])
            dev.append(replace(spec, prefix=default_prefix(choices, f"the dev set {spec.source}", "in its `prefix`")))
    for spec in dev:
        if unknown := [code for code in languages_of([spec]) if code not in known]:
            raise ConfigError(f"The dev set {spec.source} is in {unknown[0]}, which no training corpus is in.")
    if not any(corpus.source_language or corpus.target_language for corpus in data.dev):
        _refuse_swapped(dev, directions_of(train))
    return train, dev


def _refuse_swapped(dev: Sequence[CorpusSpec], trained: Sequence[Direction]) -> None:
    """The best model would be chosen by a direction that the run does not train."""
    for spec in () if any(spec.direction in trained for spec in dev) else dev:
        if (back := replace(spec.direction, source=spec.direction.target, target=spec.direction.source)) in trained:
            raise ConfigError(
                f"The dev set {spec.source} is {spec.direction}, but training is {back}. Swap its source and target "
                "or, if that is meant, state its `source_language` and `target_language`."
            )


def _stated_codes(corpus: CorpusConfig) -> Codes:
    stated = corpus.source_language or corpus.language, corpus.target_language or corpus.language
    source, target = (checked_language(code) if code else None for code in stated)
    return source, target


def _given_codes(corpus: CorpusConfig, known: Sequence[str]) -> Codes:
    source, target = (
        code or _named(text, known) for code, text in zip(_stated_codes(corpus), _texts(corpus), strict=True)
    )
    return source, target


def _allows(corpus: CorpusConfig, direction: Direction) -> bool:
    sides = zip(_stated_codes(corpus), (direction.source, direction.target), strict=True)
    return (
        all(stated is None or same_language(stated, recorded) for stated, recorded in sides)
        and corpus.task in (None, direction.task)
        and (direction.source == direction.target or not is_same_text(*_texts(corpus)))
    )


def _spellings(codes: Iterable[str], model_languages: Sequence[str], tokenizer: Tokenizer | None) -> dict[str, str]:
    """The name under which each code is trained: the model's own for that language, or else the run's first.

    With a model that has pt, the code pt_BR alone becomes pt. In a run that also has pt, it stays apart.
    """
    matches = {
        code: (tokenizer and tokenizer.find_language(code)) or best_match(code, model_languages) for code in codes
    }
    spellings: dict[str, str] = {}
    for code, match in matches.items():
        twins = [other for other in matches if variety_of(other) == variety_of(code)]
        rivals = [other for other in matches if matches[other] == match]
        if match and _closest(rivals, match) in twins:
            spellings[code] = match
        else:
            spellings[code] = tokenizer.new_language(twins[0]) if tokenizer else twins[0]
    return spellings


def _closest(codes: Sequence[str], name: str) -> str:
    """Which of several codes keeps the model's tag `name`: the same variety, or else the one that says least."""
    return min(codes, key=lambda code: (variety_of(code) != variety_of(name), not code.isalnum()))


def _dev_language(code: str, known: Sequence[str], spellings: dict[str, str], tokenizer: Tokenizer | None) -> str:
    if code in spellings:
        return spellings[code]
    twin = next((name for other, name in spellings.items() if variety_of(other) == variety_of(code)), None)
    return (
        code if code in known else twin or best_match(code, known) or (tokenizer.language(code) if tokenizer else code)
    )


def _require_plain_names(corpus: CorpusConfig, codes: Codes, spec: CorpusSpec, model_languages: Sequence[str]) -> None:
    """Beside train.txt, train.ttl more likely holds titles than Totela."""
    if corpus.task or all(codes) or any(_stated_codes(corpus)):
        return
    for code, text in zip(codes, spec.texts, strict=True):
        rare = code and (len(primary_language(code)) > 2 or primary_language(code) == UNNAMED)
        if code and rare and code != UNNAMED and not best_match(code, model_languages):
            raise ConfigError(
                f"The name of {text} may or may not give a language, {code}, and that of its other side gives none. "
                "For translation, name the two languages with --from and --to. Otherwise state the task with --task."
            )


def _require_distinguishable(prefixes: Prefixes, tokenizer: Tokenizer | None) -> None:
    """The model sees only a source, its prefix and its tags, so two directions must differ in those."""
    main = [direction for direction in prefixes if not TASKS[direction.task].auxiliary]
    for one, other in itertools.permutations(main, 2):
        if _plainest(prefixes[one]).isdisjoint(_plainest(prefixes[other])):
            continue
        if tokenizer and not tokenizer.template.tag and one.source == other.source:
            raise ConfigError(
                f"The model has no language tags, so it could not tell {one} from {other}. "
                "Give each a `prefix`, train a model for each, or start from one with tags, such as an mBART."
            )
        same_tags = (one.source, one.target) == (other.source, other.target)
        if same_tags and TASKS[one.task].compresses and TASKS[other.task].rewards_copying:
            raise ConfigError(
                f"{one.source} is both summarized and paraphrased, and the model could not tell which is wanted. "
                f"Give one of them a target language of its own, such as {one.target}_summary."
            )


def _plainest(prefixes: Sequence[str]) -> set[str]:
    """Those by which a direction is asked for. Beside plain text, the others only mark what it was trained with."""
    return {""} if "" in prefixes else set(prefixes)


def _ways(corpus: CorpusConfig, spec: CorpusSpec) -> list[CorpusSpec]:
    if not corpus.both_directions:
        return [spec]
    there = spec.direction
    if not spec.task.reversible:
        raise ConfigError(f"{spec.source} is to {there.task}, which has one direction. Leave out both_directions.")
    if spec.prefix and there.source != there.target:
        raise ConfigError(f"One prefix cannot serve both directions of {spec.source}. List each as a corpus.")
    back = Direction(there.target, there.source, there.task)
    return [spec, replace(spec, source=spec.target, target=spec.source, direction=back)]


def _texts(corpus: CorpusConfig) -> tuple[Text, Text]:
    return corpus.source or corpus.text, corpus.target or corpus.text


def _resolve(
    corpus: CorpusConfig, codes: Codes, model_languages: Sequence[str], known: Sequence[Direction]
) -> CorpusSpec:
    source, target = codes
    task = corpus.task or ("denoise" if is_same_text(*_texts(corpus)) else None)
    fitting = fitting_directions(known, source, target, task)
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
        prefix=spaced(corpus.prefix),
        states_prefix=corpus.prefix is not None,
        documents=corpus.documents,
        synthetic=corpus.synthetic,
        weight=corpus.weight,
    )


def _named(name: Text, known: Sequence[str]) -> str | None:
    named = [language_of(str(shard), known) for shard in shards_of(name)]
    if len({code and variety_of(code) for code in named}) > 1:
        raise ConfigError(f"{name} matches files in several languages. Give each language a corpus of its own.")
    return named[0]


def _only_language(corpus: CorpusConfig, path: Text, model_languages: Sequence[str]) -> str:
    if len(model_languages) > 1:
        setting = "`language` (--language)" if corpus.text else "`source_language` and `target_language` (--from, --to)"
        raise ConfigError(
            f"The extension of {path} names no language, and the model has several ({', '.join(model_languages)}). "
            f"State {setting}."
        )
    return model_languages[0] if model_languages else UNNAMED


def _checked_task(corpus: CorpusConfig, task: TaskName | None, source: str, target: str) -> TaskName:
    if corpus.text and not (task and TASKS[task].noised and corpus.noise is not False):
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
