"""Adding languages and subwords, which moves no old id, and trimming, which keeps the logits of what stays."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from nmt.data.sources.text import Text, read_lines
from nmt.data.vocabulary import by_language
from nmt.editing.saved import Saved
from nmt.errors import ConfigError, DataError
from nmt.generation.streaming import windows
from nmt.models.added_characters import start_near_unknown
from nmt.models.weights import BIAS, OUTPUT_MATRIX, SOURCE_TABLE, TABLE
from nmt.ragged import Ints
from nmt.tokenizer.editing import characters_without_pieces, keeping, require_subwords, with_pieces
from nmt.tokenizer.export import BYTE_PIECE
from nmt.tokenizer.languages import checked_language, is_spelling_of
from nmt.tokenizer.training import balanced_sample
from nmt.tokenizer.wrapper import Tokenizer

_SAMPLE_CHARACTERS = 5_000_000
_ROUNDS = 8  # of counting pairs; each can double a subword's length


def add_languages(model: Saved, languages: Mapping[str, str | None]) -> Saved:
    """Each new tag starts as a copy of its related language's, if it names one."""
    old = model.info.tokenizer
    if not old.template.tag:
        raise ConfigError(
            "The model has no language tags, and needs none. Fine-tune it as it is, or start from an mBART or NLLB."
        )
    related = {_new_language(old, checked_language(code)): like for code, like in languages.items()}
    tokenizer = old.with_languages(related)
    origins = {
        tokenizer.tag_id(code): [old.tag_id(old.language(checked_language(like)))]
        for code, like in related.items()
        if like
    }
    return _grown(model, tokenizer, origins)


def _new_language(tokenizer: Tokenizer, code: str) -> str:
    """A variety, such as pt_BR beside pt, is new."""
    known = tokenizer.find_language(code)
    if known and is_spelling_of(code, known):
        raise ConfigError(f"The model has the language {known} already. Leave it out.")
    return tokenizer.new_language(code)


def _require_one_vocabulary(tokenizer: Tokenizer) -> None:
    require_subwords(tokenizer)
    if tokenizer.target_backend:
        raise ConfigError(
            "This Marian model has separate source and target vocabularies, which nmt can neither trim nor give "
            "subwords. Fine-tune it as it is."
        )


def add_subwords(model: Saved, texts: Sequence[Text], count: int) -> Saved:
    """Gives ids to the text's unknown characters, then to its commonest pairs of subwords, as BPE would go on."""
    old = model.info.tokenizer
    _require_one_vocabulary(old)
    sample = balanced_sample(by_language(texts).values(), _SAMPLE_CHARACTERS)
    characters = [letter for letter, seen in characters_without_pieces(old, sample).items() if seen > 1]
    tokenizer = with_pieces(old, [[letter] for letter in characters[:count]])
    for rounds_left in range(_ROUNDS, 0, -1):
        share = math.ceil((len(old) + count - len(tokenizer)) / rounds_left)
        tokenizer = with_pieces(tokenizer, _common_pairs(tokenizer, sample, share))
    # A new subword starts as the mean of the old ones that spelt it.
    spellings = {
        i: [token.id for token in old.backend.model.tokenize(tokenizer.pieces[i])]
        for i in range(len(old), len(tokenizer))
    }
    return _grown(model, tokenizer, {i: ids for i, ids in spellings.items() if ids and not old.is_special[ids].any()})


def _segmented(tokenizer: Tokenizer, sample: Sequence[str]) -> Iterator[tuple[Ints, Ints]]:
    """The ids of each text and, for each id, the number of the word that it is in."""
    if tokenizer.target_side is tokenizer:
        for encoding in tokenizer.backend.encode_batch(sample, add_special_tokens=False):
            yield np.array(encoding.ids, np.int64), np.array(encoding.word_ids)
        return
    # Marian segments each side its own way. A text belongs to the side that spells it in fewer subwords.
    for both in zip(tokenizer.encode(sample), tokenizer.target_side.encode(sample), strict=True):
        ids = np.array(min(both, key=len), np.int64)
        yield ids, np.zeros_like(ids)


def _common_pairs(tokenizer: Tokenizer, sample: Sequence[str], count: int) -> list[Sequence[str]]:
    pieces, added = tokenizer.pieces, tokenizer.backend.get_added_tokens_decoder()
    plain = np.array([i not in added and not BYTE_PIECE.fullmatch(piece) for i, piece in enumerate(pieces)])
    inner = plain & [not piece.startswith("▁") for piece in pieces]
    codes = [np.empty(0, np.int64)]  # the pair (a, b) is the number a * len(pieces) + b
    for ids, words in _segmented(tokenizer, sample if count else []):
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


def _token_tables(model: Saved) -> list[str]:
    """The weights with a row for each id."""
    return [name for name in (TABLE, OUTPUT_MATRIX, SOURCE_TABLE) if name in model.weights]


def _grown(model: Saved, tokenizer: Tokenizer, origins: Mapping[int, list[int]]) -> Saved:
    grown = model.with_tokenizer(tokenizer)
    start_near_unknown(grown.weights, model.info.tokenizer, tokenizer)
    by_target_id = not tokenizer.target_backend  # with two vocabularies, only the source's gains ids
    for new, ids in origins.items():
        for name in _token_tables(model) if by_target_id else [SOURCE_TABLE]:
            grown.weights[name][new] = model.weights[name][ids].mean(0)
        if by_target_id:
            grown.weights[BIAS][0, new] = model.weights[BIAS][0, ids].mean()
    return grown


def trim(model: Saved, texts: Iterable[Text]) -> Saved:
    """Keeps what the texts use, all special tokens, and the bytes or ASCII characters that spell anything else."""
    old = model.info.tokenizer
    _require_one_vocabulary(old)
    used = np.zeros(len(old), bool)
    for window in (window for text in texts for window in windows(read_lines(text), 2**14)):
        for side in {old, old.target_side}:
            used[side.encode(list(window.values())).ids] = True
    if not used.any():
        raise DataError("The files hold no text, so trimming would leave no subwords.")
    wanted = {piece for piece, is_used in zip(old.pieces, used, strict=True) if is_used}
    wanted |= {letter for piece in wanted for letter in piece} | {"▁"}
    wanted |= {p for p in old.pieces if BYTE_PIECE.fullmatch(p) or (len(p) == 1 and (old.byte_level or p.isascii()))}
    tokenizer, kept = keeping(old, wanted)
    tables = {name: model.weights[name][kept] for name in _token_tables(model)}
    weights = model.weights | tables | {BIAS: model.weights[BIAS][:, kept]}
    return Saved(model.info, weights).with_tokenizer(tokenizer)
