"""Learns a lossless BPE vocabulary from a bounded sample of text."""

import io
import logging
import os
import random
import re
from collections.abc import Iterable, Iterator, Sequence

import sentencepiece

from nmt.errors import ConfigError, DataError
from nmt.tokenizer.export import SPECIAL_TOKENS
from nmt.tokenizer.wrapper import Tokenizer

log = logging.getLogger(__name__)

SAMPLE_CHARACTERS = 100_000_000  # over all texts
_PASSAGE = 1000  # characters; SentencePiece skips long lines and aborts on very long words


def train_tokenizer(texts: Sequence[Iterable[str]], languages: Sequence[str], vocab_size: int) -> Tokenizer:
    """Each text may fill an equal share of the sample. `vocab_size` counts the tags of `languages`."""
    sample = [passage for text in texts for passage in _sample(_passages(text), SAMPLE_CHARACTERS // len(texts))]
    if not sample:
        raise DataError("The files hold no text to build a tokenizer from.")
    tags = len(set(languages))
    proto = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=proto,
            model_type="bpe",
            vocab_size=max(vocab_size - tags, len(SPECIAL_TOKENS)),
            hard_vocab_limit=False,
            # These three make it lossless.
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            byte_fallback=True,
            control_symbols=[SPECIAL_TOKENS["mask_token"]],  # unlike user-defined symbols, these never match text
            bos_id=0,
            pad_id=1,
            eos_id=2,
            unk_id=3,
            num_threads=min(os.cpu_count() or 1, 16),
            minloglevel=2,
        )
    except RuntimeError as error:
        needed = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
        if not needed:
            raise
        raise ConfigError(
            f"A vocabulary of {vocab_size:,} cannot hold the text's characters, the 256 bytes and the special tokens. "
            f"Set the vocabulary size well above {int(needed[1]) + tags:,}."
        ) from None
    tokenizer = Tokenizer(proto.getvalue(), languages)
    if len(tokenizer) < vocab_size:
        log.info(f"Lowered the vocabulary from {vocab_size:,} to {len(tokenizer):,}: the text has no more subwords.")
    return tokenizer


def _passages(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        if not line.isspace():
            for start in range(0, len(line), _PASSAGE):
                yield line[start : start + _PASSAGE]


def _sample(passages: Iterable[str], characters: int) -> list[str]:
    """A seeded uniform sample of at most `characters`, in one pass: whenever it overflows, the rate is lowered."""
    draw = random.Random(0).random
    sample: list[str] = []
    rate, size = 1.0, 0
    for passage in passages:
        if draw() < rate:
            sample.append(passage)
            size += len(passage)
            if size > characters:
                sample = [kept for kept in sample if draw() < 0.75]
                rate, size = rate * 0.75, sum(map(len, sample))
    return sample
