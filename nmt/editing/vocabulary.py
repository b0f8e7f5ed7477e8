"""Adding languages and subwords, which moves no old id, and trimming, which keeps the logits of what stays."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nmt.data.sources.text import Text, read_lines
from nmt.data.vocabulary import by_language
from nmt.editing.saved import Saved
from nmt.errors import ConfigError, DataError
from nmt.generation.generator import windows
from nmt.models.weights import BIAS, TABLE
from nmt.tokenizer.export import BYTE_PIECE
from nmt.tokenizer.languages import checked_language
from nmt.tokenizer.pieces import PieceTable
from nmt.tokenizer.training import balanced_sample
from nmt.tokenizer.wrapper import Tokenizer

_SAMPLE_CHARACTERS = 5_000_000
_ROUNDS = 8  # of counting pairs; each can double a subword's length


def add_languages(model: Saved, languages: Mapping[str, str | None]) -> Saved:
    """Each new tag starts as a copy of its related language's, if it names one."""
    old = model.info.tokenizer
    if not old.template.tag:
        raise ConfigError("BART has no language tags, and needs none. Fine-tune it as it is, or start from an mBART.")
    related = {old.language(checked_language(code)): like for code, like in languages.items()}
    if known := [code for code in related if code in old.languages]:
        raise ConfigError(f"The model has the language {known[0]} already. Leave it out.")
    tokenizer = old.with_languages(related)
    origins = {
        tokenizer.tag_id(code): [old.tag_id(old.language(checked_language(like)))]
        for code, like in related.items()
        if like
    }
    return _grown(model, tokenizer, origins)


def add_subwords(model: Saved, texts: Sequence[Text], count: int) -> Saved:
    """Gives ids to the text's unknown characters, then to its commonest pairs of subwords, as BPE would go on."""
    old = tokenizer = model.info.tokenizer
    table, sample = PieceTable(old.backend), balanced_sample(by_language(texts).values(), _SAMPLE_CHARACTERS)
    for round_number in range(_ROUNDS + 1):
        left = len(old) + count - len(table.pieces)
        share = -(-left // (_ROUNDS + 1 - round_number))
        new = _common_pairs(tokenizer, sample, share) if round_number else _unknown_characters(old, sample)[:left]
        for parts in new:
            table.add(parts)
        tokenizer = replace(old, backend=table.backend(), proto=None) if new else tokenizer
    # A new subword starts as the mean of the old ones that spelt it.
    spellings = {
        i: [token.id for token in old.backend.model.tokenize(table.pieces[i])] for i in range(len(old), len(tokenizer))
    }
    return _grown(model, tokenizer, {i: ids for i, ids in spellings.items() if ids and not old.is_special[ids].any()})


def _unknown_characters(tokenizer: Tokenizer, sample: Sequence[str]) -> list[Sequence[str]]:
    normalizer, counts = tokenizer.backend.normalizer, Counter[str]()
    for text in () if tokenizer.byte_level else sample:
        counts.update(normalizer.normalize_str(text) if normalizer else text)
    known = set(tokenizer.pieces)
    return [
        [letter] for letter, seen in counts.most_common() if seen > 1 and letter not in known and not letter.isspace()
    ]


def _common_pairs(tokenizer: Tokenizer, sample: Sequence[str], count: int) -> list[Sequence[str]]:
    pieces, added = tokenizer.pieces, tokenizer.backend.get_added_tokens_decoder()
    plain = np.array([i not in added and not BYTE_PIECE.fullmatch(piece) for i, piece in enumerate(pieces)])
    inner = plain & [not piece.startswith("▁") for piece in pieces]
    encodings = tokenizer.backend.encode_batch(sample if count else [], add_special_tokens=False)
    codes = [np.empty(0, np.int64)]
    for ids, words in ((np.array(e.ids, np.int64), np.array(e.word_ids)) for e in encodings):
        joinable = plain[ids[:-1]] & inner[ids[1:]] & (words[:-1] == words[1:])
        codes.append((ids[:-1] * len(pieces) + ids[1:])[joinable])
    pairs, counts = np.unique(np.concatenate(codes), return_counts=True)
    chosen: dict[str, Sequence[str]] = {}
    known = set(pieces)
    for code in pairs[np.argsort(-counts, kind="stable")[: (counts > 1).sum()]]:
        parts = pieces[code // len(pieces)], pieces[code % len(pieces)]
        if len(chosen) < count and "".join(parts) not in known:
            chosen.setdefault("".join(parts), parts)
    return list(chosen.values())


def _grown(model: Saved, tokenizer: Tokenizer, origins: Mapping[int, list[int]]) -> Saved:
    grown = model.with_tokenizer(tokenizer)
    for new, ids in origins.items():
        grown.weights[TABLE][new] = model.weights[TABLE][ids].mean(0)
        grown.weights[BIAS][0, new] = model.weights[BIAS][0, ids].mean()
    return grown


def trim(model: Saved, texts: Iterable[Text]) -> Saved:
    """Keeps what the texts use, all special tokens, and the bytes or ASCII characters that spell anything else."""
    old = model.info.tokenizer
    used = np.zeros(len(old), bool)
    for window in (window for text in texts for window in windows(read_lines(text), 2**14)):
        used[old.encode(list(window.values())).ids] = True
    if not used.any():
        raise DataError("The files hold no text, so trimming would leave no subwords.")
    wanted = {piece for piece, is_used in zip(old.pieces, used, strict=True) if is_used}
    wanted |= {letter for piece in wanted for letter in piece} | {"▁"}
    wanted |= {p for p in old.pieces if BYTE_PIECE.fullmatch(p) or (len(p) == 1 and (old.byte_level or p.isascii()))}
    table = PieceTable(old.backend)
    kept = table.keep(wanted)
    weights = model.weights | {TABLE: model.weights[TABLE][kept], BIAS: model.weights[BIAS][:, kept]}
    return Saved(model.info, weights).with_tokenizer(replace(old, backend=table.backend(), proto=None))
