"""What each route answers, from a request's fields to JSON. `app` has the HTTP around it."""

import asyncio
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from nmt.errors import ConfigError, require_choice
from nmt.generation.sentences import join_sentences
from nmt.generation.text import Output, segments_of
from nmt.serving.batching import Batcher
from nmt.serving.catalog import Catalog, Choice
from nmt.serving.documents import Document, Lines, WholeText
from nmt.serving.fields import Fields
from nmt.serving.languages import detect_language, language_name
from nmt.serving.markup import Html
from nmt.serving.work import Attending, Generating
from nmt.tokenizer.languages import UNNAMED, checked_language, variety_of

Json = dict[str, Any]

_MAX_ALTERNATIVES = 10
_TYPING_PAUSE_MS = 500  # after which LibreTranslate's clients send what was typed


@dataclass(frozen=True)
class Answer:
    text: str
    alternatives: list[str]
    truncated: bool


@dataclass(frozen=True)
class Api:
    catalog: Catalog
    batcher: Batcher
    options: Mapping[str, Any]  # of `Model.stream`, for every request

    async def translate(self, fields: Fields) -> Json:
        texts, alternatives = fields.texts(), fields.count("alternatives", _MAX_ALTERNATIVES)
        source, target, markup = (fields.short(name) or None for name in ("source", "target", "format"))
        require_choice("format", markup or "text", ("text", "html"))
        documents: list[Document] = [Html(text) if markup == "html" else Lines(text) for text in texts]
        columns: dict[str, list[Any]] = {}
        if source == "auto":
            prose = "\n".join(line for document in documents for line in document.inputs)
            detection = await asyncio.to_thread(detect_language, prose, self.catalog.sources_for(target), target)
            source, columns["detectedLanguage"] = detection.language, [asdict(detection)] * len(texts)

        if source and target and _is_one_language(source, target):
            answers = [Answer(text, [], False) for text in texts]
        else:
            name, prefix = fields.short("model") or None, fields.short("prefix")
            choice = self.catalog.choose(name, "translate", source, target, prefix)
            answers = await self._answers(choice, documents, alternatives)

        columns["translatedText"] = [answer.text for answer in answers]
        if alternatives:
            columns["alternatives"] = [answer.alternatives for answer in answers]
        if any(answer.truncated for answer in answers):  # only then, as a strict client may refuse a field of our own
            columns["truncated"] = [answer.truncated for answer in answers]
        return _shaped_like_q(columns, fields)

    async def detect(self, fields: Fields) -> list[Json]:
        candidates = list(self.catalog.translations) or [UNNAMED]
        return [asdict(await asyncio.to_thread(detect_language, "\n".join(fields.texts()), candidates))]

    async def generate(self, fields: Fields) -> Json:
        choice = self._choice(fields)
        documents = [_document(text, choice) for text in fields.texts()]
        answers = await self._answers(choice, documents, fields.count("alternatives", _MAX_ALTERNATIVES))
        columns = {name: [getattr(answer, name) for answer in answers] for name in Answer.__annotations__}
        return _shaped_like_q(columns, fields)

    async def sentences(self, fields: Fields) -> Json:
        """Like `generate`, but with what the model read at each go, and its outputs for that alone."""
        if fields.is_list:
            raise ConfigError("q must be one text here, not a list.")
        choice, alternatives = self._choice(fields), fields.count("alternatives", _MAX_ALTERNATIVES)
        document = _document(fields.texts()[0], choice)
        trained_on = choice.model.info.training_text(
            choice.model.direction(choice.source, choice.target, choice.prefix)
        )
        split = self.options.get("split", True)
        lines = await asyncio.to_thread(
            lambda: [segments_of(line, trained_on, choice.source, split) for line in document.inputs]
        )
        sources = list(itertools.chain.from_iterable(lines))
        answers = await self._answers(choice, list(map(WholeText, sources)), alternatives)
        written = (answer.text for answer in answers)
        return {
            "text": document.rebuilt([join_sentences(list(itertools.islice(written, len(line)))) for line in lines]),
            "sentences": [{"source": text, **asdict(answer)} for text, answer in zip(sources, answers, strict=True)],
        }

    async def attention(self, fields: Fields) -> Json:
        work = Attending(self._choice(fields), fields.text("output"))
        [found] = await asyncio.wrap_future(self.batcher.submit(work, [fields.text("q")]))
        weights = found.weights[found.alignment_layer].mean(0).astype(float).round(3)
        return {
            "source": found.source,
            "target": found.target,
            "layer": found.alignment_layer,
            "weights": weights.tolist(),
        }

    def languages(self) -> list[Json]:
        return [_named(code) | {"targets": targets} for code, targets in self.catalog.translations.items()]

    def models(self) -> list[Json]:
        return [
            {
                "model": offer.name,
                "task": offer.task,
                "sources": list(map(_named, offer.sources)),
                "targets": list(map(_named, offer.targets)),
                "prefixes": list(offer.prefixes),
            }
            for offer in self.catalog.offers
        ]

    def settings(self, max_characters: int, needs_key: bool) -> Json:
        source, targets = next(iter(self.catalog.translations.items()), (UNNAMED, []))
        return {
            "charLimit": max_characters,
            "frontendTimeout": _TYPING_PAUSE_MS,
            "apiKeys": needs_key,
            "keyRequired": needs_key,
            "suggestions": False,
            "filesTranslation": False,
            "supportedFilesFormat": [],
            "language": {"source": _named(source), "target": _named(targets[0] if targets else source)},
        }

    def _choice(self, fields: Fields) -> Choice:
        name, task, source, target = (fields.short(name) or None for name in ("model", "task", "source", "target"))
        return self.catalog.choose(name, task, None if source == "auto" else source, target, fields.short("prefix"))

    async def _answers(self, choice: Choice, documents: Sequence[Document], alternatives: int) -> list[Answer]:
        n_best = min(alternatives + 1, self.options.get("beam") or alternatives + 1)  # a stated beam is not widened
        work = Generating(choice, {**self.options, "n_best": n_best})
        inputs = [text for document in documents for text in document.inputs]
        outputs = iter(await asyncio.wrap_future(self.batcher.submit(work, inputs)))
        return [_answer(document, list(itertools.islice(outputs, len(document.inputs)))) for document in documents]


def _document(text: str, choice: Choice) -> Document:
    return Lines(text) if choice.by_line else WholeText(text)


def _answer(document: Document, outputs: Sequence[list[Output]]) -> Answer:
    """The Nth alternative has each input's Nth output, or the best of one that has fewer."""
    ranks = range(max(map(len, outputs), default=1))
    versions = (document.rebuilt([best[rank if rank < len(best) else 0].text for best in outputs]) for rank in ranks)
    text, *alternatives = dict.fromkeys(versions)
    return Answer(text, alternatives, any(best[0].truncated for best in outputs))


def _shaped_like_q(columns: Mapping[str, list[Any]], fields: Fields) -> Json:
    return {name: values if fields.is_list else values[0] for name, values in columns.items()}


def _is_one_language(source: str, target: str) -> bool:
    return source != UNNAMED and variety_of(checked_language(source)) == variety_of(checked_language(target))


def _named(code: str) -> Json:
    return {"code": code, "name": "Any" if code == UNNAMED else language_name(code)}
