"""Text to ids and back, with language tags: one class for tokenizers built here and for those of other models."""

import copy
import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import regex
import sentencepiece
import tokenizers
from numpy.typing import NDArray

from nmt.errors import ModelError, suggestion
from nmt.ragged import Ragged, starts_of
from nmt.runtime.files import key_of, text_hash
from nmt.tokenizer.export import BYTE_PIECE, add_special_tokens
from nmt.tokenizer.indic import devanagari_languages, require_devanagari
from nmt.tokenizer.languages import UNSPACED, Direction, best_match, nllb_code
from nmt.tokenizer.pieces import pieces_of
from nmt.tokenizer.template import BYT5, GENERIC_CLASS, M2M_100, MARIAN, NATIVE, NLLB, Layout, SpecialTokenTemplate

Flags = NDArray[np.bool_]

# In scripts without spaces every subword counts as a word, or a mask would hide whole sentences.
_WORD_START = regex.compile(rf"[▁{UNSPACED}](?<!\p{{M}})|<0xE[3-9]>")  # also the first byte of a CJK character
_BYTE_LEVEL_WORD_START = regex.compile("[Ġã-é]")  # how BART spells a space, and the first byte of a CJK character
_LINES_FOR_THREADS = 32
_FRAGILE = " A  x² ，\u200c é e\u0301 "  # what normalizers alter
SENTINEL = regex.compile(r"▁?<extra_id_(\d+)>")  # mT5's begin with a space
# What transformers' `clean_up_tokenization_spaces` replaces, in its order.
CLEAN_UPS = [(" .", "."), (" ?", "?"), (" !", "!"), (" ,", ","), (" ' ", "'")] + [
    (f" {ending}", ending) for ending in ("n't", "'m", "'s", "'ve", "'re")
]


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """Special tokens are placed by id alone: no text can produce one, and adding one moves nothing."""

    backend: tokenizers.Tokenizer
    template: SpecialTokenTemplate
    languages: list[str]  # those with a tag
    mask_token: str | None = "<mask>"
    # A SentencePiece model that segments in the backend's place. For a tokenizer built here it gives the same ids,
    # three times as fast. For Marian and M2M-100 it is the authority, and its pieces are looked up in the backend.
    proto: bytes | None = None
    stored_languages: tuple[str, str] | None = None  # the source and target that an imported tokenizer's files name
    pad_token: str = "<pad>"
    clean_up_spaces: bool = False  # decoding drops the space before English punctuation, as T5's tokenizer asks
    target_proto: bytes | None = None  # Marian segments targets with a model of their own,
    target_backend: tokenizers.Tokenizer | None = None  # and may give them ids of their own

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

    @cached_property
    def target_side(self) -> "Tokenizer":
        """What encodes and decodes targets: this very tokenizer, except in Marian."""
        if not self.target_proto:
            return self
        backend = self.target_backend or self.backend
        return replace(self, backend=backend, proto=self.target_proto, target_proto=None, target_backend=None)

    @property
    def eos_id(self) -> int:
        return self.special_tokens["</s>"]

    @property
    def pad_id(self) -> int:
        return self.special_tokens[self.pad_token]

    @property
    def unk_id(self) -> int:
        return self.special_tokens["<unk>"]

    @property
    def bos_id(self) -> int | None:
        return None if self.pad_token == "<s>" else self.special_tokens.get("<s>")

    @property
    def mask_id(self) -> int | None:
        return self.special_tokens[self.mask_token] if self.mask_token else None

    @property
    def mask(self) -> int:
        """`mask_id`, for work that cannot do without one."""
        if self.mask_id is None:
            raise ModelError(
                "The model has no mask token, so it can neither learn nor fill masks. Use a BART or mBART or, to "
                "pretrain this one, set noise.objective=span_corruption."
            )
        return self.mask_id

    @cached_property
    def sentinels(self) -> list[int]:
        """The ids that stand for the first, second... span in T5's span corruption. Other families have none."""
        if self.template.stock_class == BYT5.stock_class:  # it was pretrained with its last bytes for sentinels
            return list(range(258, 158, -1))
        named = {int(m[1]): i for name, i in sorted(self.special_tokens.items()) if (m := SENTINEL.fullmatch(name))}
        return [named[number] for number in sorted(named)]

    @cached_property
    def hash(self) -> str:
        """Of what each ordinary id means. Language tags leave it as it is."""
        return text_hash(
            json.dumps([(i, piece) for i, piece in enumerate(self.pieces) if piece not in self.special_tokens])
        )

    def extends(self, other: "Tokenizer") -> bool:
        """Whether each ordinary id of the other means the same here."""
        ordinary = ((i, piece) for i, piece in enumerate(other.pieces) if piece not in other.special_tokens)
        return all(self.pieces[i : i + 1] == [piece] for i, piece in ordinary)

    @cached_property
    def encoding_hash(self) -> str:
        """Of all that decides which ids a text gets."""
        parts = self.backend.model, self.backend.normalizer, self.backend.pre_tokenizer
        states = [part and part.__getstate__().decode() for part in parts]
        if self.proto and self.looks_up_pieces:
            states.append(hashlib.sha256(self.proto).hexdigest())
        return key_of(self.hash, states)

    @property
    def looks_up_pieces(self) -> bool:
        """Whether `proto` has other ids than the model."""
        return self.template.stock_class in (MARIAN.stock_class, M2M_100.stock_class)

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

    @cached_property
    def devanagari_languages(self) -> list[str]:
        """Those that the model reads and writes in Devanagari instead of their own script, as IndicBART does."""
        imported = self.template.tag == NATIVE.tag and self.mask_token == "[MASK]"
        return devanagari_languages(self.languages, self.pieces) if imported else []

    def find_language(self, code: str) -> str | None:
        """The language with a tag that `code` means, if any: mBART has de_DE for de, deu and de_AT."""
        if code.lower().endswith(("_deva", "-deva")) and (name := best_match(code[:-5], self.devanagari_languages)):
            return name
        return best_match(code, self.languages, any_region=self.template.stock_class.startswith("MBart"))

    def language(self, code: str) -> str:
        """The code as this tokenizer spells it, or would."""
        return self.find_language(code) or self.new_language(code)

    def new_language(self, code: str) -> str:
        """A tag without brackets gets a suffix, or it could be one of the subwords."""
        if self.template.tag != "{}" or "_" in code:
            return code
        return (self.template.stock_class == NLLB.stock_class and nllb_code(code)) or f"{code}_XX"

    def with_languages(self, languages: Iterable[str]) -> "Tokenizer":
        new = [code for code in dict.fromkeys(languages) if code not in self.languages]
        if not (new and self.template.tag):
            return self
        backend = copy.deepcopy(self.backend)
        add_special_tokens(backend, [self.template.tag.format(code) for code in new])
        return replace(self.editable(), backend=backend, languages=[*self.languages, *new])

    def with_directions(self, directions: Iterable[Direction]) -> "Tokenizer":
        """With the tags that these need. Multi-target Marian and MADLAD have none for a source."""
        sides = slice(0 if self.template.tags_source else 1, None)
        return self.with_languages(code for d in directions for code in (d.source, d.target)[sides])

    def with_sentinels(self) -> "Tokenizer":
        """With T5's 100, unless it has sentinels of its own."""
        if self.sentinels:
            return self
        backend = copy.deepcopy(self.backend)
        add_special_tokens(backend, [f"<extra_id_{number}>" for number in range(100)])
        return replace(self.editable(), backend=backend)

    def editable(self) -> "Tokenizer":
        """M2M-100's class numbers a fixed list of languages after the last subword, so a changed one must leave it."""
        if self.template.stock_class != M2M_100.stock_class:
            return self
        template = replace(self.template, stock_class=GENERIC_CLASS)
        return replace(self, template=template, proto=None, clean_up_spaces=False)  # that class skips it for BPE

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
        tags = {"S": source, "L": target}

        def ids(tokens: str, side: Tokenizer) -> NDArray[np.int64]:
            found = [self.tag_id(tags[t]) if t in tags else side.backend.token_to_id(t) for t in tokens.split()]
            return np.array(found, np.int64)

        return Layout(
            *(ids(tokens, self) for tokens in self.template.source.split("X")),
            *(ids(tokens, self.target_side) for tokens in self.template.target.split("Y")),
        )

    def encode(self, lines: Sequence[str]) -> Ragged:
        """The subwords of each line, without special tokens."""
        require_devanagari(lines, self.devanagari_languages)
        if self.segmenter and not self.looks_up_pieces:
            return Ragged.from_lists(_segmented(self.segmenter, lines, int))
        if self.segmenter:
            ids, unknown = self._ids, self.unk_id
            segmented = _segmented(self.segmenter, lines, str)
            encoded = Ragged.from_lists([[ids.get(piece, unknown) for piece in line] for line in segmented])
        else:
            encodings = self.backend.encode_batch_fast(lines, add_special_tokens=False)
            encoded = Ragged.from_lists([encoding.ids for encoding in encodings])
        # An imported vocabulary may have no way to spell `</s>` but as that very token.
        encoded.ids[self.is_special[encoded.ids]] = self.unk_id
        return encoded

    def encode_with_masks(self, lines: Sequence[str], marker: str | None = None) -> Ragged:
        """Like `encode`, but each `marker`, by default `<mask>`, becomes the mask token.

        That stands for words and the space before them.
        """
        mask, sequences = self.mask, []
        markers = [marker] if marker else ["<mask>", self.pieces[mask]]
        for line in lines:
            first, *rest = regex.split(rf" ?(?:{'|'.join(map(regex.escape, markers))})", line)
            parts = self.encode([first, *(part if self.byte_level else part.removeprefix(" ") for part in rest)])
            sequences.append([token for ids in parts for token in (mask, *ids)][1:])
        return Ragged.from_lists(sequences)

    def decode(self, sequences: Iterable[Sequence[int]], *, show_specials: bool = False) -> list[str]:
        """Where `<unk>` can stand for real text it is shown, or that text would vanish without a trace."""
        hidden = (
            () if show_specials else {i for name, i in self.special_tokens.items() if self.lossless or name != "<unk>"}
        )
        shown = [[token for token in ids if token not in hidden] for ids in sequences]
        # Through the backend that transformers uses, so that even ill-formed bytes come out the same there.
        texts: list[str] = self.backend.decode_batch(shown, skip_special_tokens=False)
        for spaced, tight in CLEAN_UPS if self.clean_up_spaces else ():
            texts = [text.replace(spaced, tight) for text in texts]
        return texts

    @cached_property
    def is_special(self) -> Flags:
        return np.isin(np.arange(len(self)), list(self.special_tokens.values()))

    @cached_property
    def word_starts(self) -> Flags:
        starts = matching(_BYTE_LEVEL_WORD_START if self.byte_level else _WORD_START, self.pieces)
        starts[list(self.backend.get_added_tokens_decoder())] = True
        return starts

    def begins_word(self, text: Ragged) -> Flags:
        """[tokens]: whether each begins a word. The first token of a line always does."""
        begins = self.word_starts[text.ids]
        begins[starts_of(text.lengths)[text.lengths > 0]] = True
        return begins

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {piece: i for i, piece in enumerate(self.pieces)}

    @cached_property
    def segmenter(self) -> sentencepiece.SentencePieceProcessor | None:
        return sentencepiece.SentencePieceProcessor(model_proto=self.proto) if self.proto else None


def _segmented(segmenter: sentencepiece.SentencePieceProcessor, lines: Sequence[str], kind: type) -> list[list[Any]]:
    """For a list SentencePiece starts threads, which takes longer than to do a few lines."""
    if len(lines) < _LINES_FOR_THREADS:
        return [segmenter.encode(line, out_type=kind) for line in lines]
    return segmenter.encode(list(lines), out_type=kind)


def matching(pattern: "regex.Pattern[str]", pieces: Sequence[str]) -> Flags:
    return np.array([pattern.match(piece) is not None for piece in pieces])
