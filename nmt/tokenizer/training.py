"""Learns a lossless vocabulary from a bounded sample of text."""

import io
import logging
import os
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import sentencepiece

from nmt.config.schema import TokenizerConfig
from nmt.errors import ConfigError, DataError
from nmt.tokenizer.export import SPECIAL_TOKENS, lossless_backend
from nmt.tokenizer.pieces import PieceTable
from nmt.tokenizer.template import NATIVE
from nmt.tokenizer.wrapper import Tokenizer

log = logging.getLogger(__name__)

VOCAB_FROM_CHARACTERS = {0: 4000, 1_500_000: 8000, 50_000_000: 16_000, 250_000_000: 32_000}
MIN_SAMPLE, SAMPLE_PER_PIECE, MAX_SAMPLE = 20_000_000, 625, 300_000_000  # characters, over all languages
_PASSAGE = 1000  # characters; SentencePiece skips long lines and aborts on very long words
_MAX_REPEATS = 10


def train_tokenizer(texts: Mapping[str, Iterable[str]], languages: Sequence[str], config: TokenizerConfig) -> Tokenizer:
    """`texts` has the lines of each language, which are read once. The vocabulary size counts their tags."""
    characters, extra_tokens = 0, list(dict.fromkeys(config.extra_tokens))

    def counted(lines: Iterable[str]) -> Iterator[str]:
        nonlocal characters
        for line in lines:
            characters += len(line)
            yield line

    limit = min(max(SAMPLE_PER_PIECE * (config.vocab_size or 0), MIN_SAMPLE), MAX_SAMPLE)
    sample = balanced_sample(map(counted, texts.values()), limit)
    vocab_size = config.vocab_size or max(size for start, size in VOCAB_FROM_CHARACTERS.items() if characters >= start)
    proto = _learn(sample, vocab_size, len(set(languages)) + len(extra_tokens), config)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=proto)
    for token in extra_tokens:
        if token == "<unk>" or pieces.piece_to_id(token) != pieces.unk_id() or re.search(r"^<2.*>$|\s|^$", token):
            raise ConfigError(
                f"The extra token '{token}' is empty, has a space, or is a subword, a tag or a control token already. "
                "Use a form such as <formal>."
            )
    backend = lossless_backend(pieces, config.algorithm, extra_tokens)
    if config.algorithm == "unigram":
        backend = PieceTable(backend).backend()
    # SentencePiece knows no extra tokens, and breaks ties between unigram paths otherwise than `tokenizers` does.
    same_ids = config.algorithm == "bpe" and not extra_tokens
    tokenizer = Tokenizer(backend, NATIVE, [], proto=proto if same_ids else None).with_languages(languages)
    if len(tokenizer) < (config.vocab_size or 0):
        log.info(f"Lowered the vocabulary from {vocab_size:,} to {len(tokenizer):,}: the text has no more subwords.")
    return tokenizer


def _learn(sample: list[str], vocab_size: int, reserved: int, config: TokenizerConfig) -> bytes:
    proto = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=proto,
            model_type=config.algorithm,
            vocab_size=max(vocab_size - reserved, len(SPECIAL_TOKENS)),
            hard_vocab_limit=False,
            character_coverage=config.character_coverage,
            # These three make it lossless.
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            byte_fallback=True,
            # With `<` as a piece of its own, a unigram model can always spell what looks like a control token.
            required_chars="<>/_-0123456789ABCDEFxsmakpdun" if config.algorithm == "unigram" else "",
            control_symbols=["<mask>"],  # unlike user-defined symbols, these never match text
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
        if not config.vocab_size:  # an automatic size makes room for a large alphabet
            return _learn(sample, vocab_size + int(needed[1]), reserved, config)
        raise ConfigError(
            f"A vocabulary of {vocab_size:,} cannot hold the text's characters, the 256 bytes and the special tokens. "
            f"Set the vocabulary size well above {int(needed[1]) + reserved:,}."
        ) from None
    return proto.getvalue()


def balanced_sample(texts: Iterable[Iterable[str]], characters: int) -> list[str]:
    """Each text may fill an equal share. One that is N times smaller than the largest is repeated root N times."""
    texts = list(texts)
    samples = [sample for text in texts if (sample := _sample(_passages(text), characters // len(texts)))]
    if not samples:
        raise DataError("The files hold no text to learn subwords from.")
    sizes = [sum(map(len, sample)) for sample in samples]
    repeats = [min(round((max(sizes) / size) ** 0.5), _MAX_REPEATS) for size in sizes]
    return [passage for sample, times in zip(samples, repeats, strict=True) for passage in sample * times]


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
