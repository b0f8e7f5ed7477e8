"""A tokenizer on disk: the files of AutoTokenizer, and nmt.json for what they cannot say."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers

from nmt.errors import ModelError, path_suggestion
from nmt.runtime.formats import Format, Record
from nmt.tokenizer.stock_files import BACKEND, proto_names, write_stock_files
from nmt.tokenizer.template import GENERIC_CLASS, SpecialTokenTemplate
from nmt.tokenizer.wrapper import Tokenizer

__all__ = [
    "BACKEND",
    "MANIFEST",
    "MANIFEST_FORMAT",
    "TARGET_BACKEND",
    "load_tokenizer",
    "read_backend",
    "save_tokenizer",
]

MANIFEST, TARGET_BACKEND = "nmt.json", "target_tokenizer.json"


def _nest_model_record(record: Record) -> Record:
    """Version 1 kept the model's entries among the tokenizer's. Now they are a record with a version of its own."""
    model = {name: record.pop(name) for name in ("directions", "max_length", "imported") if name in record}
    return record | ({"model": model | {"format_version": 1}} if model else {})


def _add_family_entries(record: Record) -> Record:
    """Version 2 knew only the tokenizers of BART and mBART."""
    return {"pad_token": "<pad>", "clean_up_spaces": False, "stored_languages": None} | record


MANIFEST_FORMAT = Format((_nest_model_record, _add_family_entries))


def save_tokenizer(
    tokenizer: Tokenizer,
    folder: Path,
    source: str,
    target: str,
    max_length: int = 0,
    more: dict[str, Any] | None = None,
) -> None:
    """AutoTokenizer will mark its input as language `source`. `more` goes into nmt.json."""
    write_stock_files(tokenizer, folder, source, target, max_length)
    if tokenizer.target_backend:
        (folder / TARGET_BACKEND).write_text(tokenizer.target_backend.to_str(), encoding="utf-8")
    template = tokenizer.template
    record = {
        "layout": {
            "source": template.source,
            "target": template.target,
            "tag": template.tag,
            "stock_class": template.stock_class,
        },
        "languages": tokenizer.languages,
        "stored_languages": tokenizer.stored_languages,
        "mask_token": tokenizer.mask_token,
        "pad_token": tokenizer.pad_token,
        "clean_up_spaces": tokenizer.clean_up_spaces,
        "sha256": _hashes(tokenizer),
        "controls": tokenizer.special_tokens,
    }
    MANIFEST_FORMAT.write(folder / MANIFEST, record | (more or {}))


def load_tokenizer(folder: Path) -> Tokenizer:
    if not (folder / MANIFEST).is_file():
        raise ModelError(
            f"{folder / MANIFEST} does not exist. Give a folder that nmt wrote a tokenizer to.{path_suggestion(folder)}"
        )
    manifest = MANIFEST_FORMAT.read(folder / MANIFEST)
    layout, stored = manifest["layout"], manifest["stored_languages"]
    template = SpecialTokenTemplate(layout["source"], layout["target"], layout["tag"], layout["stock_class"])
    proto, target_proto = (
        _read_proto(folder / name, template) if name in manifest["sha256"] else None for name in proto_names(template)
    )
    tokenizer = Tokenizer(
        read_backend(folder / BACKEND),
        template,
        manifest["languages"],
        mask_token=manifest["mask_token"],
        proto=proto,
        stored_languages=(stored[0], stored[1]) if stored else None,
        pad_token=manifest["pad_token"],
        clean_up_spaces=manifest["clean_up_spaces"],
        target_proto=target_proto,
        target_backend=read_backend(folder / TARGET_BACKEND) if TARGET_BACKEND in manifest["sha256"] else None,
    )
    for name, found in _hashes(tokenizer).items():
        if found != (expected := manifest["sha256"][name]):
            raise ModelError(
                f"{folder / name} (hash {found[:12]}) is not the tokenizer that {folder / MANIFEST} names "
                f"(hash {expected[:12]}), so its ids would mean other subwords. Restore the original file."
            )
    if manifest.get("controls", tokenizer.special_tokens) != tokenizer.special_tokens:
        raise ModelError(
            f"{folder / BACKEND} has other language tags than {folder / MANIFEST} names, or has them in another order. "
            "Restore the original file."
        )
    return tokenizer


def _read_proto(path: Path, template: SpecialTokenTemplate) -> bytes | None:
    if path.is_file():
        return path.read_bytes()
    if template.stock_class == GENERIC_CLASS:  # it only makes encoding faster
        return None
    raise ModelError(f"{path} is missing. Restore it from a copy.")


def read_backend(path: Path) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise ModelError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None


def _hashes(tokenizer: Tokenizer) -> Mapping[str, str]:
    protos = zip(proto_names(tokenizer.template), (tokenizer.proto, tokenizer.target_proto), strict=True)
    hashes = {BACKEND: tokenizer.hash} | {name: hashlib.sha256(proto).hexdigest() for name, proto in protos if proto}
    return hashes | ({TARGET_BACKEND: tokenizer.target_side.hash} if tokenizer.target_backend else {})
