"""A tokenizer with more pieces, in which no id moves, or with fewer."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import tokenizers

from nmt.errors import ConfigError
from nmt.tokenizer.lookup import parsed, proto_keeping, proto_with, scores_of
from nmt.tokenizer.pieces import PieceTable
from nmt.tokenizer.template import BYT5
from nmt.tokenizer.wrapper import Tokenizer


def unknown_characters(tokenizer: Tokenizer, lines: Iterable[str]) -> list[str]:
    """Those that become `<unk>`, as the tokenizer normalizes them, commonest first. For targets, pass `target_side`."""
    if tokenizer.lossless:
        return []
    counts, remaining = Counter[str](), iter(lines)
    while chunk := list(itertools.islice(remaining, 2**12)):
        spoilt = (line for line, ids in zip(chunk, tokenizer.encode(chunk), strict=True) if tokenizer.unk_id in ids)
        counts.update(_normalized(tokenizer, spoilt))
    return list(_without_pieces(tokenizer, counts))


def characters_without_pieces(tokenizer: Tokenizer, lines: Iterable[str]) -> dict[str, int]:
    """The characters that are unknown or spelt in bytes, commonest first, with their counts."""
    return {} if tokenizer.byte_level else _without_pieces(tokenizer, Counter(_normalized(tokenizer, lines)))


def _normalized(tokenizer: Tokenizer, lines: Iterable[str]) -> Iterable[str]:
    normalizer = tokenizer.backend.normalizer
    normalize = normalizer.normalize_str if normalizer else str
    if tokenizer.segmenter and tokenizer.looks_up_pieces:
        normalize = tokenizer.segmenter.normalize
    return itertools.chain.from_iterable(map(normalize, lines))


def _without_pieces(tokenizer: Tokenizer, counts: Counter[str]) -> dict[str, int]:
    known = set(tokenizer.pieces)
    if tokenizer.proto and tokenizer.looks_up_pieces:
        known &= scores_of(parsed(tokenizer.proto)).keys()
    return {letter: seen for letter, seen in counts.most_common() if letter not in known and not letter.isspace()}


def with_characters(tokenizer: Tokenizer, characters: Iterable[str]) -> Tokenizer:
    """Each character gets the next free id, in both of Marian's vocabularies if it has two."""
    return with_pieces(tokenizer, [[letter] for letter in dict.fromkeys(characters)])


def with_pieces(tokenizer: Tokenizer, new: Sequence[Sequence[str]]) -> Tokenizer:
    """Each of `new` is one character, or the two pieces that it joins."""
    if not new:
        return tokenizer
    require_subwords(tokenizer)
    tokenizer = tokenizer.editable()

    def grown(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
        table = PieceTable(backend)
        known = set(table.pieces)
        for parts in new:
            if "".join(parts) not in known:
                table.add(parts)
        return table.backend()

    proto, target_proto = (proto_with(p, new) if p else None for p in _authoritative_protos(tokenizer))
    target_backend = grown(tokenizer.target_backend) if tokenizer.target_backend else None
    return replace(
        tokenizer,
        backend=grown(tokenizer.backend),
        proto=proto,
        target_proto=target_proto,
        target_backend=target_backend,
    )


def keeping(tokenizer: Tokenizer, wanted: set[str]) -> tuple[Tokenizer, list[int]]:
    """With these pieces, their parts and the special tokens alone. Also returns the old ids that stay."""
    tokenizer = tokenizer.editable()
    table = PieceTable(tokenizer.backend)
    kept = table.keep(wanted)
    proto, target_proto = (proto_keeping(p, table.pieces) if p else None for p in _authoritative_protos(tokenizer))
    return replace(tokenizer, backend=table.backend(), proto=proto, target_proto=target_proto), kept


def _authoritative_protos(tokenizer: Tokenizer) -> tuple[bytes | None, bytes | None]:
    """One that only speeds up encoding is dropped by an edit."""
    return (tokenizer.proto, tokenizer.target_proto) if tokenizer.looks_up_pieces else (None, None)


def require_subwords(tokenizer: Tokenizer) -> None:
    if tokenizer.template.stock_class == BYT5.stock_class:
        raise ConfigError("ByT5 reads bytes, so it has no subwords to add or trim. It spells any text as it is.")
