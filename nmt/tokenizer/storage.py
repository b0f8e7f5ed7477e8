"""A tokenizer on disk: the files of AutoTokenizer, and nmt.json for what they cannot say."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tokenizers

from nmt.errors import ModelError, path_suggestion
from nmt.runtime.files import write_json
from nmt.runtime.formats import Format, Record
from nmt.tokenizer.template import MBART_50, NATIVE, SpecialTokenTemplate
from nmt.tokenizer.wrapper import Tokenizer

MANIFEST, BACKEND, PROTO = "nmt.json", "tokenizer.json", "sentencepiece.model"
ROLES = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}


def _nest_model_record(record: Record) -> Record:
    """Version 1 kept the model's entries among the tokenizer's. Now they are a record with a version of its own."""
    model = {name: record.pop(name) for name in ("directions", "max_length", "imported") if name in record}
    return record | ({"model": model | {"format_version": 1}} if model else {})


MANIFEST_FORMAT = Format((_nest_model_record,))


def save_tokenizer(
    tokenizer: Tokenizer,
    folder: Path,
    source: str,
    target: str,
    max_length: int = 0,
    more: dict[str, Any] | None = None,
) -> None:
    """AutoTokenizer will mark its input as language `source`. `more` goes into nmt.json."""
    family, layout = tokenizer.template, tokenizer.layout(source, target)
    before, after = ([tokenizer.pieces[i] for i in ids] for ids in (layout.before_source, layout.after_source))
    tokenizer.backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=[*before, "$A", *after],
        special_tokens=[(name, tokenizer.special_tokens[name]) for name in before + after],
    )
    (folder / BACKEND).write_text(tokenizer.backend.to_str(), encoding="utf-8")
    # mBART-50's class fails on a source language that it was not born with; the generic one follows the template.
    with_codes = family.tag == "{}" and (family.stock_class != MBART_50.stock_class or source in _mbart_50_codes())
    config = {
        "tokenizer_class": family.stock_class if with_codes else NATIVE.stock_class,
        **ROLES,
        "mask_token": tokenizer.mask_token,
        "split_special_tokens": True,  # text that looks like a control token stays text
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        **({"model_max_length": max_length} if max_length else {}),
        **({"src_lang": source, "tgt_lang": target} if with_codes else {}),
    }
    write_json(folder / "tokenizer_config.json", config)
    if tokenizer.proto:
        (folder / PROTO).write_bytes(tokenizer.proto)
    described = {"layout": asdict(family), "languages": tokenizer.languages, "mask_token": tokenizer.mask_token}
    MANIFEST_FORMAT.write(
        folder / MANIFEST,
        described | {"sha256": _hashes(tokenizer), "controls": tokenizer.special_tokens} | (more or {}),
    )


def _mbart_50_codes() -> list[str]:
    from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES

    return FAIRSEQ_LANGUAGE_CODES


def load_tokenizer(folder: Path) -> Tokenizer:
    if not (folder / MANIFEST).is_file():
        raise ModelError(
            f"{folder / MANIFEST} does not exist. Give a folder that nmt wrote a tokenizer to.{path_suggestion(folder)}"
        )
    manifest = MANIFEST_FORMAT.read(folder / MANIFEST)
    proto = (folder / PROTO).read_bytes() if PROTO in manifest["sha256"] and (folder / PROTO).is_file() else None
    family, backend = SpecialTokenTemplate(**manifest["layout"]), read_backend(folder / BACKEND)
    tokenizer = Tokenizer(backend, family, manifest["languages"], manifest["mask_token"], proto)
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


def read_backend(path: Path) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise ModelError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None


def _hashes(tokenizer: Tokenizer) -> Mapping[str, str]:
    return {BACKEND: tokenizer.hash} | ({PROTO: hashlib.sha256(tokenizer.proto).hexdigest()} if tokenizer.proto else {})
