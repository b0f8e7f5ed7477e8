"""SentencePiece with language tags, and the one token layout that training and decoding share."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import regex
import sentencepiece
import tokenizers
from numpy.typing import NDArray

from nmt.errors import ModelError, suggestion
from nmt.files import read_versioned, write_json, write_versioned
from nmt.ragged import Ragged
from nmt.tokenizer import export
from nmt.tokenizer.languages import tag

MANIFEST = "nmt.json"
PIECES = "sentencepiece.model"
LAYOUT = {"encoder": "X </s> <2src>", "decoder": "<2tgt> Y", "labels": "Y </s>"}
SOURCE_SPECIALS, TARGET_SPECIALS = 2, 1  # what that layout adds to each side's length

# In scripts without spaces every subword counts as a word, or a mask would hide whole sentences.
_WORD_START = regex.compile(
    r"[▁\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}](?<!\p{M})"
)


@dataclass(frozen=True)
class Layout:
    """The special tokens of one direction."""

    source_tag: int
    start: int
    end: int

    def encoder_input(self, source: Ragged) -> Ragged:
        return source.framed(after=[self.end, self.source_tag])

    def decoder_input(self, target: Ragged) -> Ragged:
        return target.framed(before=[self.start])

    def labels(self, target: Ragged) -> Ragged:
        return target.framed(after=[self.end])


class Tokenizer:
    """Tags take the ids after SentencePiece's: no text can produce one, and adding one moves nothing."""

    def __init__(self, proto: bytes, languages: Iterable[str]) -> None:
        self.proto = proto
        self.languages = list(dict.fromkeys(languages))
        self.hash = hashlib.sha256(proto).hexdigest()
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=proto)
        self.bos, self.eos, self.pad = self._pieces.bos_id(), self._pieces.eos_id(), self._pieces.pad_id()
        self.mask: int = self._pieces.piece_to_id(export.SPECIAL_TOKENS["mask_token"])

    def __len__(self) -> int:
        return len(self._pieces) + len(self.languages)

    def with_languages(self, languages: Iterable[str]) -> "Tokenizer":
        return Tokenizer(self.proto, [*self.languages, *languages])

    def tag_id(self, language: str) -> int:
        if language not in self.languages:
            raise ModelError(
                f"The model has no language '{language}'; it has {', '.join(self.languages)}."
                + suggestion(language, self.languages)
            )
        return len(self._pieces) + self.languages.index(language)

    def layout(self, source: str, target: str) -> Layout:
        return Layout(source_tag=self.tag_id(source), start=self.tag_id(target), end=self.eos)

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """The subwords of each line, without special tokens."""
        return list(self._pieces.encode(list(lines)))

    def decode(self, sequences: Sequence[Sequence[int]], *, show_specials: bool = False) -> list[str]:
        # Through the backend that transformers uses, so that even ill-formed bytes come out the same there.
        return list(self._backend.decode_batch(sequences, skip_special_tokens=not show_specials))

    @cached_property
    def word_starts(self) -> NDArray[np.bool_]:
        """Whether each id begins a word."""
        pieces = self._pieces.id_to_piece(list(range(len(self._pieces))))
        return np.array([_WORD_START.match(piece) is not None for piece in pieces])

    @cached_property
    def _backend(self) -> tokenizers.Tokenizer:
        return export.backend(self._pieces, [tag(language) for language in self.languages])

    def save(
        self, folder: Path, source: str, max_length: int | None = None, more: dict[str, Any] | None = None
    ) -> None:
        """Writes our files and those of AutoTokenizer, which will mark its input as language `source`."""
        (folder / PIECES).write_bytes(self.proto)
        self._backend.post_processor = export.template(self._backend, tag(source))
        (folder / "tokenizer.json").write_text(self._backend.to_str(), encoding="utf-8")
        write_json(folder / "tokenizer_config.json", export.config(max_length))
        described = {"layout": LAYOUT, "languages": self.languages, "tokenizer_sha256": self.hash}
        write_versioned(folder / MANIFEST, described | (more or {}))

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        for name in (MANIFEST, PIECES):
            if not (folder / name).is_file():
                raise ModelError(f"{folder / name} does not exist. Give a folder that nmt wrote a tokenizer to.")
        manifest, proto = read_versioned(folder / MANIFEST), (folder / PIECES).read_bytes()
        found, expected = hashlib.sha256(proto).hexdigest(), manifest["tokenizer_sha256"]
        if found != expected:
            raise ModelError(
                f"{folder / PIECES} (hash {found[:12]}) is not the tokenizer that {folder / MANIFEST} names "
                f"(hash {expected[:12]}), so its ids would mean other subwords. Restore the original file."
            )
        return cls(proto, manifest["languages"])
