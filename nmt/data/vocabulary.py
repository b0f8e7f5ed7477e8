"""Builds a tokenizer from text files."""

import logging
from collections.abc import Sequence
from pathlib import Path

from nmt.config import DEFAULT_VOCAB_SIZE
from nmt.data.cache import Cache
from nmt.data.store import content_hash
from nmt.data.text import read_lines
from nmt.errors import ConfigError
from nmt.files import staged
from nmt.terminal import show_logs
from nmt.tokenizer.languages import UNNAMED, checked_language, language_of
from nmt.tokenizer.training import train_tokenizer
from nmt.tokenizer.wrapper import Tokenizer

log = logging.getLogger(__name__)


def build_tokenizer(
    files: Sequence[str | Path],
    output: str | Path,
    *,
    vocab_size: int = DEFAULT_VOCAB_SIZE,
    languages: Sequence[str] | None = None,
) -> Tokenizer:
    """Learns a tokenizer and saves it in the new folder `output`. Languages default to the files' extensions."""
    show_logs()
    output = Path(output).expanduser().resolve()
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise ConfigError(
            f"{output} exists, and models may depend on what is in it. Choose a new folder, or delete it."
        )
    codes = [checked_language(code) for code in languages or [language_of(file) or UNNAMED for file in files]]
    tokenizer = train_tokenizer([read_lines(file) for file in files], codes, vocab_size)
    output.parent.mkdir(parents=True, exist_ok=True)
    with staged(output) as aside:
        aside.mkdir()
        tokenizer.save(aside, codes[0])
    log.info(f"Saved a tokenizer of {len(tokenizer):,} ids for {', '.join(tokenizer.languages)} in {output}.")
    return tokenizer


def cached_tokenizer(files: Sequence[str], languages: Sequence[str], vocab_size: int, cache: Cache) -> Tokenizer:
    """The tokenizer of a run that names none. The first process builds it, and the others wait."""
    texts = {content_hash(file): file for file in files}

    def build(folder: Path) -> None:
        log.info(f"Building a tokenizer from {len(texts)} file{'s' * (len(texts) > 1)}.")
        train_tokenizer([read_lines(file) for file in texts.values()], languages, vocab_size).save(folder, languages[0])

    return Tokenizer.load(cache.entry("tokenizer", [list(texts), languages, vocab_size], build))
