"""The tokenizers that YANMTT builds, IndicBART's among them, which transformers loads otherwise than YANMTT does."""

from pathlib import Path
from typing import Any

import tokenizers

from nmt.errors import ModelError
from nmt.tokenizer.export import add_special_tokens, merges_of
from nmt.tokenizer.lookup import normalizer_of, parsed
from nmt.tokenizer.pieces import PieceTable

SPECIALS_FILE = "specially_added_tokens"  # only its `mbart` kind has one
ALBERT_FILE = "spiece.model"


def albert_kind(folder: Path) -> Any:
    """Unlike ALBERT, it keeps case and accents."""
    from transformers import AlbertTokenizer

    return AlbertTokenizer.from_pretrained(folder, do_lower_case=False, keep_accents=True)


def mbart_kind(folder: Path) -> tokenizers.Tokenizer:
    """Piece i has id i + 1. That leaves `<unk>` no id of its own, so it takes that of [CLS], which is never used."""
    from google.protobuf.message import DecodeError

    try:
        proto = parsed((folder / "sentencepiece.bpe.model").read_bytes())
        specials = (folder / SPECIALS_FILE).read_text("utf-8-sig").split()
    except (OSError, ValueError, DecodeError) as error:
        raise ModelError(f"The YANMTT tokenizer in {folder} is incomplete or damaged: {error}") from None
    pieces, specials = [entry.piece for entry in proto.pieces[2:]], [t.replace("[CLS]", "<unk>") for t in specials]
    vocabulary = {piece: i for i, piece in enumerate(["<s>", "<pad>", "</s>", *pieces, *specials, "<mask>"])}
    merges = merges_of({piece: vocabulary[piece] for piece in pieces})
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True))
    backend.normalizer = normalizer_of(proto)
    backend.pre_tokenizer, backend.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    backend.add_tokens([tokenizers.AddedToken(token, lstrip=True, rstrip=True, normalized=False) for token in specials])
    add_special_tokens(backend, [token for token in ("[SEP]", "<mask>") if token in vocabulary])
    return backend


def free_extra_tokens(table: PieceTable, specials: set[str]) -> None:
    """All other added tokens are markers that users write in their text."""
    table.make_ordinary(table.added - specials - {"[CLS]", "[SEP]"})
