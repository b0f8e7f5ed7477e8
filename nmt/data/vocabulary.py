"""Builds a tokenizer from text files."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nmt.config.loading import load_config
from nmt.config.schema import TokenizerConfig
from nmt.data.cache import Cache
from nmt.data.sources.text import Text, read_lines, shards_of
from nmt.data.spec import CorpusSpec, languages_of
from nmt.runtime.files import new_folder
from nmt.runtime.terminal import showing_logs
from nmt.tokenizer.languages import UNNAMED, checked_language, language_of, variety_of
from nmt.tokenizer.storage import load_tokenizer, save_tokenizer
from nmt.tokenizer.training import train_tokenizer
from nmt.tokenizer.wrapper import Tokenizer

log = logging.getLogger(__name__)


@showing_logs()
def build_tokenizer(
    files: Sequence[Text], output: str | Path, *, languages: Sequence[str] | None = None, **settings: Any
) -> Tokenizer:
    """Learns a tokenizer and saves it in the new folder `output`.

    Languages default to the files' extensions. `settings` are those under `tokenizer` in a config, such as vocab_size.
    """
    config, texts = load_config({"tokenizer": settings}).tokenizer, by_language(files)
    codes = [checked_language(code) for code in languages or texts]
    with new_folder(output) as folder:
        tokenizer = train_tokenizer(texts, codes, config)
        save_tokenizer(tokenizer, folder, codes[0], codes[0])
    log.info(f"Saved a tokenizer of {len(tokenizer):,} ids for {', '.join(tokenizer.languages)} in {output}.")
    return tokenizer


def by_language(files: Sequence[Text]) -> dict[str, Iterable[str]]:
    shards = [str(shard) for file in files for shard in shards_of(file)]
    codes = [language_of(shard) or UNNAMED for shard in shards]
    first_spelling = {variety_of(code): code for code in reversed(codes)}
    return _grouped([(first_spelling[variety_of(code)], shard) for code, shard in zip(codes, shards, strict=True)])


def _grouped(texts: Sequence[tuple[str, Text]]) -> dict[str, Iterable[str]]:
    return {
        language: itertools.chain(*(read_lines(name) for code, name in texts if code == language))
        for language in dict.fromkeys(code for code, _ in texts)
    }


def cached_tokenizer(corpora: Sequence[CorpusSpec], config: TokenizerConfig, cache: Cache) -> Tokenizer:
    """The tokenizer of a run that names none. The first process builds it, and the others wait."""
    languages, texts = languages_of(corpora), {}
    for corpus in corpora:
        for language, name in zip((corpus.direction.source, corpus.direction.target), corpus.texts, strict=True):
            texts[language, cache.text_hash(name)] = language, name

    def build(folder: Path) -> None:
        log.info(f"Building a tokenizer from {len(texts)} text{'s' * (len(texts) > 1)}.")
        tokenizer = train_tokenizer(_grouped(list(texts.values())), languages, config)
        save_tokenizer(tokenizer, folder, languages[0], languages[0])

    return load_tokenizer(cache.entry("tokenizer", [list(texts), asdict(config)], build))
