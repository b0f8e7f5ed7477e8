"""Text to ids and back, with language tags: one class for tokenizers built here and for those of other models."""

import copy
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import regex
import sentencepiece
import tokenizers
from numpy.typing import NDArray

from nmt.errors import ModelError, suggestion
from nmt.ragged import Ragged
from nmt.runtime.files import key_of, text_hash
from nmt.tokenizer.export import BYTE_PIECE, add_special_tokens
from nmt.tokenizer.languages import UNSPACED, best_match
from nmt.tokenizer.pieces import pieces_of
from nmt.tokenizer.template import Layout, SpecialTokenTemplate

Flags = NDArray[np.bool_]

# In scripts without spaces every subword counts as a word, or a mask would hide whole sentences.
_WORD_START = regex.compile(rf"[▁{UNSPACED}](?<!\p{{M}})|<0xE[3-9]>")  # also the first byte of a CJK character
_BYTE_LEVEL_WORD_START = regex.compile("[Ġã-é]")  # how BART spells a space, and the first byte of a CJK character
_FRAGILE = " A  x² ，\u200c é e\u0301 "  # what normalizers alter


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """Special tokens are placed by id alone: no text can produce one, and adding one moves nothing."""

    backend: tokenizers.Tokenizer
    template: SpecialTokenTemplate
    languages: list[str]  # those with a tag
    mask_token: str = "<mask>"
    proto: bytes | None = None  # a SentencePiece model that gives the same ids, three times as fast
    stored_languages: tuple[str, str] | None = None  # the source and target that an imported tokenizer's files name

    def __post_init__(self) -> None:
        self.backend.encode_special_tokens = True
        self.backend.no_truncation()
        self.backend.no_padding()

    def __len__(self) -> int:
        return len(self.pieces)

    @cached_property
    def pieces(self) -> list[str]:
        return pieces_of(self.backend)

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        return {token.content: i for i, token in self.backend.get_added_tokens_decoder().items() if token.special}

    @property
    def mask(self) -> int:
        return self.special_tokens[self.mask_token]

    @cached_property
    def hash(self) -> str:
        """Of what each ordinary id means. Language tags leave it as it is."""
        return text_hash(
            json.dumps([(i, piece) for i, piece in enumerate(self.pieces) if piece not in self.special_tokens])
        )

    @cached_property
    def encoding_hash(self) -> str:
        """Of all that decides which ids a text gets."""
        parts = self.backend.model, self.backend.normalizer, self.backend.pre_tokenizer
        return key_of(self.hash, [part and part.__getstate__().decode() for part in parts])

    @cached_property
    def byte_level(self) -> bool:
        return isinstance(self.backend.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel)

    @cached_property
    def lossless(self) -> bool:
        spells_bytes = self.byte_level or any(map(BYTE_PIECE.fullmatch, self.pieces))
        return (
            spells_bytes
            and self.backend.decode(self.backend.encode(_FRAGILE, add_special_tokens=False).ids) == _FRAGILE
        )

    def find_language(self, code: str) -> str | None:
        """The language with a tag that `code` means, if any: mBART has de_DE for de, deu and de_AT."""
        return best_match(code, self.languages, any_region=self.template.stock_class.startswith("MBart"))

    def language(self, code: str) -> str:
        """The code as this tokenizer spells it, or would."""
        return self.find_language(code) or self.new_language(code)

    def new_language(self, code: str) -> str:
        """A tag without brackets gets a suffix, or it could be one of the subwords."""
        return f"{code}_XX" if self.template.tag == "{}" and "_" not in code else code

    def with_languages(self, languages: Iterable[str]) -> "Tokenizer":
        new = [code for code in dict.fromkeys(languages) if code not in self.languages]
        if not (new and self.template.tag):
            return self
        backend = copy.deepcopy(self.backend)
        add_special_tokens(backend, [self.template.tag.format(code) for code in new])
        return replace(self, backend=backend, languages=[*self.languages, *new])

    def require_language(self, language: str) -> None:
        if self.template.tag and language not in self.languages:
            raise ModelError(
                f"The model has no language '{language}'; it has {', '.join(self.languages)}."
                + suggestion(language, self.languages)
            )

    def tag_id(self, language: str) -> int:
        self.require_language(language)
        return self.special_tokens[self.template.tag.format(language)]

    def layout(self, source: str, target: str) -> Layout:
        ids = self.special_tokens | ({"S": self.tag_id(source), "L": self.tag_id(target)} if self.template.tag else {})
        parts = [*self.template.source.split("X"), *self.template.target.split("Y")]
        return Layout(*(np.array([ids[token] for token in part.split()], np.int64) for part in parts))

    def encode(self, lines: Sequence[str]) -> Ragged:
        """The subwords of each line, without special tokens."""
        if self._sentencepiece:
            return Ragged.from_lists(self._sentencepiece.encode(list(lines)))
        encodings = self.backend.encode_batch_fast(lines, add_special_tokens=False)
        encoded = Ragged.from_lists([encoding.ids for encoding in encodings])
        # An imported vocabulary may have no way to spell `</s>` but as that very token.
        encoded.ids[self.is_special[encoded.ids]] = self.special_tokens["<unk>"]
        return encoded

    def encode_with_masks(self, lines: Sequence[str]) -> Ragged:
        """Like `encode`, but each `<mask>` becomes the mask token, which stands for words and the space before them."""
        sequences = []
        for line in lines:
            first, *rest = regex.split(rf" ?(?:<mask>|{regex.escape(self.mask_token)})", line)
            parts = self.encode([first, *(part if self.byte_level else part.removeprefix(" ") for part in rest)])
            sequences.append([token for ids in parts for token in (self.mask, *ids)][1:])
        return Ragged.from_lists(sequences)

    def decode(self, sequences: Iterable[Sequence[int]], *, show_specials: bool = False) -> list[str]:
        """Where `<unk>` can stand for real text it is shown, or that text would vanish without a trace."""
        hidden = (
            () if show_specials else {i for name, i in self.special_tokens.items() if self.lossless or name != "<unk>"}
        )
        shown = [[token for token in ids if token not in hidden] for ids in sequences]
        # Through the backend that transformers uses, so that even ill-formed bytes come out the same there.
        return list(self.backend.decode_batch(shown, skip_special_tokens=False))

    @cached_property
    def is_special(self) -> Flags:
        return np.isin(np.arange(len(self)), list(self.special_tokens.values()))

    @cached_property
    def word_starts(self) -> Flags:
        starts = matching(_BYTE_LEVEL_WORD_START if self.byte_level else _WORD_START, self.pieces)
        starts[list(self.backend.get_added_tokens_decoder())] = True
        return starts

    @cached_property
    def _sentencepiece(self) -> sentencepiece.SentencePieceProcessor | None:
        return sentencepiece.SentencePieceProcessor(model_proto=self.proto) if self.proto else None


def matching(pattern: "regex.Pattern[str]", pieces: Sequence[str]) -> Flags:
    return np.array([pattern.match(piece) is not None for piece in pieces])
