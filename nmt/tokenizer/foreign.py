"""The tokenizers of models that nmt did not save, recognised by what their files hold."""

import re
from pathlib import Path
from typing import Any

import tokenizers

from nmt.errors import ModelError
from nmt.tokenizer.export import add_controls
from nmt.tokenizer.layout import BART, MBART_25, MBART_50, NATIVE, Family
from nmt.tokenizer.pieces import PieceTable
from nmt.tokenizer.storage import BACKEND, ROLES, read_backend
from nmt.tokenizer.wrapper import Tokenizer

_TAGS = {"<2{}>": re.compile(r"<2([\w-]+)>"), "{}": re.compile(r"([a-z]{2,3}_[A-Z]{2})")}


def load_foreign_tokenizer(folder: Path, architecture: str) -> Tokenizer:
    if architecture == "bart" and (folder / BACKEND).is_file():  # it is whole, so transformers need not be imported
        return adopt(read_backend(folder / BACKEND), BART, folder)
    stock = stock_tokenizer(folder)
    family = {f.stock_class: f for f in (MBART_25, MBART_50)}.get(type(stock).__name__, BART)
    return adopt(stock.backend_tokenizer, family, folder)


def stock_tokenizer(folder: Path, class_name: str = "AutoTokenizer") -> Any:
    import transformers

    patterns = (BACKEND, "*.model", "vocab.json")  # without any, transformers makes up an empty vocabulary
    try:
        if not any(any(folder.glob(pattern)) for pattern in patterns):
            raise ValueError(f"it has none of {', '.join(patterns)}")
        stock = getattr(transformers, class_name).from_pretrained(folder, trust_remote_code=False)
        if type(stock).__name__ == "AlbertTokenizer":  # IndicBART and YANMTT keep case and accents; Albert does not
            stock = type(stock).from_pretrained(folder, do_lower_case=False, keep_accents=True)
    except Exception as error:  # transformers and `tokenizers` raise errors of every type
        raise ModelError(f"The tokenizer in {folder} cannot be loaded: {' '.join(str(error).split())}") from None
    return stock


def adopt(backend: tokenizers.Tokenizer, family: Family, folder: Path) -> Tokenizer:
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
    add_controls(backend, [*ROLES.values(), mask, *(tag[0] for tag in tags)])
    if isinstance(backend.model, tokenizers.models.Unigram):
        backend = PieceTable(backend).backend()
    return Tokenizer(backend, family, [tag[1] for tag in tags], mask)
