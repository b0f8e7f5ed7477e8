"""The tokenizers of models that nmt did not save, recognised by what their files hold."""

import re
from pathlib import Path
from typing import Any

import tokenizers

from nmt.errors import ModelError
from nmt.tokenizer.export import add_special_tokens, merges_of
from nmt.tokenizer.pieces import PieceTable
from nmt.tokenizer.storage import BACKEND, ROLES, read_backend
from nmt.tokenizer.template import BART, MBART_25, MBART_50, NATIVE, SpecialTokenTemplate
from nmt.tokenizer.wrapper import Tokenizer

_TAGS = {"<2{}>": re.compile(r"<2([\w-]+)>"), "{}": re.compile(r"([a-z]{2,3}_[A-Z]{2})")}
_YANMTT_SPECIALS = "specially_added_tokens"


def load_foreign_tokenizer(folder: Path, architecture: str) -> Tokenizer:
    if (folder / _YANMTT_SPECIALS).is_file():
        return adopt(_yanmtt_bpe(folder), NATIVE, folder)
    if (folder / "spiece.model").is_file():
        return adopt(_stock(folder, albert=True).backend_tokenizer, NATIVE, folder)
    if architecture == "bart" and (folder / BACKEND).is_file():  # it is whole, so transformers need not be imported
        return adopt(read_backend(folder / BACKEND), BART, folder)
    stock = _stock(folder)
    family = {f.stock_class: f for f in (MBART_25, MBART_50)}.get(type(stock).__name__, BART)
    return adopt(stock.backend_tokenizer, family, folder)


def _stock(folder: Path, *, albert: bool = False) -> Any:
    import transformers

    patterns = (BACKEND, "*.model", "vocab.json")  # without any, transformers makes up an empty vocabulary
    try:
        if not any(any(folder.glob(pattern)) for pattern in patterns):
            raise ValueError(f"it has none of {', '.join(patterns)}")
        stock = None if albert else transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if albert or type(stock).__name__ == "AlbertTokenizer":  # IndicBART and YANMTT keep case and accents
            stock = transformers.AlbertTokenizer.from_pretrained(folder, do_lower_case=False, keep_accents=True)
    except Exception as error:  # transformers and `tokenizers` raise errors of every type
        raise ModelError(f"The tokenizer in {folder} cannot be loaded: {' '.join(str(error).split())}") from None
    return stock


def _yanmtt_bpe(folder: Path) -> tokenizers.Tokenizer:
    """YANMTT's `mbart` kind, which transformers loads without complaint and with other ids.

    Piece i has id i + 1. That leaves `<unk>` no id of its own, so it takes that of [CLS], which the model never uses.
    """
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    try:
        proto = ModelProto.FromString((folder / "sentencepiece.bpe.model").read_bytes())
        specials = (folder / _YANMTT_SPECIALS).read_text("utf-8-sig").split()
    except (OSError, ValueError, DecodeError) as error:
        raise ModelError(f"The YANMTT tokenizer in {folder} is incomplete or damaged: {error}") from None
    pieces, specials = [entry.piece for entry in proto.pieces[2:]], [t.replace("[CLS]", "<unk>") for t in specials]
    vocabulary = {piece: i for i, piece in enumerate(["<s>", "<pad>", "</s>", *pieces, *specials, "<mask>"])}
    merges = merges_of({piece: vocabulary[piece] for piece in pieces})
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True))
    normalizers, charsmap = tokenizers.normalizers, proto.normalizer_spec.precompiled_charsmap
    spaces = [normalizers.Strip(), normalizers.Replace(tokenizers.Regex(" {2,}"), " ")]
    backend.normalizer = normalizers.Sequence([normalizers.Precompiled(charsmap), *spaces] if charsmap else spaces)
    backend.pre_tokenizer, backend.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    backend.add_tokens([tokenizers.AddedToken(token, lstrip=True, rstrip=True, normalized=False) for token in specials])
    add_special_tokens(backend, [token for token in ("[SEP]", "<mask>") if token in vocabulary])
    return backend


def adopt(backend: tokenizers.Tokenizer, family: SpecialTokenTemplate, folder: Path) -> Tokenizer:
    """Tags of the form `<2xx>` overrule `family`, since they come with a layout of their own."""
    vocabulary = backend.get_vocab()
    added = [token.content for _, token in sorted(backend.get_added_tokens_decoder().items())]
    if family == BART and any(map(_TAGS[NATIVE.tag].fullmatch, added)):
        family = NATIVE
    tags = [tag for tag in map(_TAGS[family.tag].fullmatch, added) if tag] if family.tag else []
    mask = "[MASK]" if "[MASK]" in added or "<mask>" not in vocabulary else "<mask>"
    if missing := [token for token in (*ROLES.values(), mask) if token not in vocabulary]:
        raise ModelError(
            f"The tokenizer in {folder} lacks {', '.join(missing)}, so it is not one of BART, mBART or IndicBART."
        )
    add_special_tokens(backend, [*ROLES.values(), mask, *(tag[0] for tag in tags)])
    if isinstance(backend.model, tokenizers.models.Unigram):
        table = PieceTable(backend)
        if family == NATIVE:  # YANMTT's extra tokens are markers that users write in their text
            table.make_ordinary(table.added - {*ROLES.values(), mask, "[CLS]", "[SEP]", *(tag[0] for tag in tags)})
        backend = table.backend()
    return Tokenizer(backend, family, [tag[1] for tag in tags], mask)
