"""Edits a tokenizer's table of pieces, be it BPE or unigram."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers

from nmt.tokenizer.export import BYTE_PIECE

NEVER = -10_000.0  # a unigram score so low that any other way to spell the text wins


def joined_score(parts: Sequence[str], scores: Mapping[str, float]) -> float:
    """The unigram score at which a new piece just beats its parts. A new character is as unlikely as the rarest."""
    return sum(scores.get(part, -20.0) for part in parts) + 1e-3


def pieces_of(backend: tokenizers.Tokenizer) -> list[str]:
    """By id. Added tokens are spelt as they were given, not as they were normalized."""
    added = {i: token.content for i, token in backend.get_added_tokens_decoder().items()}
    size = max(backend.get_vocab_size(with_added_tokens=False), max(added, default=0) + 1)
    return [added.get(i) or backend.id_to_token(i) or "" for i in range(size)]


class PieceTable:
    """Every id's piece, added tokens included, so that new pieces can follow them."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self._spec: dict[str, Any] = json.loads(backend.to_str())
        model = self._spec["model"]
        self.unigram = isinstance(backend.model, tokenizers.models.Unigram)
        self.pieces = pieces_of(backend)
        self.merges: list[tuple[str, str]] = [(left, right) for left, right in model.get("merges", [])]
        self.scores: dict[str, float] = dict(model["vocab"]) if self.unigram else {}
        self.added = {token["content"] for token in self._spec["added_tokens"]}

    def add(self, parts: Sequence[str]) -> None:
        """A new character, or a piece that replaces two wherever they would have been chosen side by side."""
        piece = "".join(parts)
        self.pieces.append(piece)
        if self.unigram:
            self.scores[piece] = joined_score(parts, self.scores)
        elif len(parts) == 2:
            self.merges.append((parts[0], parts[1]))

    def make_ordinary(self, tokens: set[str]) -> None:
        """These added tokens will match in text and stay in outputs."""
        for token in self._spec["added_tokens"]:
            token["special"] &= token["content"] not in tokens

    def keep(self, wanted: set[str]) -> list[int]:
        """Drops all pieces but these, those that they are merged from, and added tokens. Returns the old ids kept."""
        kept, grown = wanted | self.added, True
        while grown:
            parts = {part for merge in self.merges if "".join(merge) in kept for part in merge}
            grown, kept = not parts <= kept, kept | parts
        ids = [i for i, piece in enumerate(self.pieces) if piece in kept]
        self.pieces = [self.pieces[i] for i in ids]
        self.merges = [merge for merge in self.merges if "".join(merge) in kept]
        return ids

    def backend(self) -> tokenizers.Tokenizer:
        ids = {piece: i for i, piece in enumerate(self.pieces)}
        if self.unigram:
            # A unigram model matches any piece in text, even `</s>` and `<0x41>`, unless that never pays.
            spelt = (not (piece in self.added or BYTE_PIECE.fullmatch(piece)) for piece in self.pieces)
            scores = [self.scores[piece] if ok else NEVER for piece, ok in zip(self.pieces, spelt, strict=True)]
            model = {"vocab": list(zip(self.pieces, scores, strict=True)), "unk_id": ids["<unk>"]}
        else:
            model = {"vocab": ids, "merges": self.merges}
        added = [token | {"id": ids[token["content"]]} for token in self._spec["added_tokens"]]
        changes = {"model": self._spec["model"] | model, "added_tokens": added, "post_processor": None}
        return tokenizers.Tokenizer.from_str(json.dumps(self._spec | changes))
