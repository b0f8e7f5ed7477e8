"""A run's tokenizer: the given one with whatever the training text needs added, or else a new one."""

import itertools
import logging
from dataclasses import replace
from pathlib import Path

from nmt.data.cache import CACHE_FORMAT, Cache
from nmt.data.sources.text import read_lines
from nmt.data.spec import CorpusSpec, directions_of
from nmt.data.vocabulary import cached_tokenizer
from nmt.errors import ConfigError
from nmt.planning.start import Start
from nmt.tokenizer.editing import unknown_characters, with_characters
from nmt.tokenizer.wrapper import Tokenizer

log = logging.getLogger(__name__)


def prepare_tokenizer(start: Start, needs_sentinels: bool, cache: Cache) -> Tokenizer:
    if start.resumed and start.tokenizer:
        return start.tokenizer
    given = start.tokenizer
    if given and given.target_proto and (noised := next((spec for spec in start.train if spec.noise), None)):
        raise ConfigError(
            f"A Marian model segments its two sides differently, so it cannot learn to denoise {noised}. "
            "Back-translate the text into pairs, or start from an NLLB, mBART or mT5."
        )
    tokenizer = (
        _completed(given, start, cache) if given else cached_tokenizer(start.train, start.config.tokenizer, cache)
    )
    return tokenizer.with_sentinels() if needs_sentinels else tokenizer


def _completed(given: Tokenizer, start: Start, cache: Cache) -> Tokenizer:
    settings = start.config.tokenizer
    if settings.vocab_size:
        origin = start.config.model.init or settings.path or start.config.model.teacher
        log.info(f"tokenizer.vocab_size has no effect: the tokenizer comes from {origin}.")
    if lacking := [token for token in settings.extra_tokens if token not in given.pieces]:
        raise ConfigError(
            f"tokenizer.extra_tokens has {lacking[0]}, which the given tokenizer lacks. It applies only to a new one."
        )
    tokenizer = given.with_directions(directions_of(start.train))
    if tags := tokenizer.pieces[len(given) :]:
        log.info(f"Adding the language tag{'s' * (len(tags) > 1)} {', '.join(tags)}, which the tokenizer lacked.")
    if characters := list(dict.fromkeys(c for spec in start.train for c in _unknown_characters(given, spec, cache))):
        shown = " ".join(characters[:20]) + (" ..." if len(characters) > 20 else "")
        log.info(f"Adding what the tokenizer could not spell, {len(characters):,} in all: {shown}")
    # T5's tokenizer would take the space out of "Bonjour !", which the model is about to learn to write.
    return replace(with_characters(tokenizer, characters), clean_up_spaces=False)


def _unknown_characters(tokenizer: Tokenizer, spec: CorpusSpec, cache: Cache) -> list[str]:
    if tokenizer.lossless:
        return []

    def write(folder: Path) -> None:
        found = unknown_characters(tokenizer, itertools.chain([spec.prefix], read_lines(spec.source)))
        if not spec.monolingual:
            found += unknown_characters(tokenizer.target_side, read_lines(spec.target))
        CACHE_FORMAT.write(folder / "characters.json", {"characters": found})

    inputs = [*map(cache.text_hash, spec.texts), spec.prefix, tokenizer.encoding_hash]
    return CACHE_FORMAT.read(cache.entry("characters", inputs, write) / "characters.json")["characters"]
