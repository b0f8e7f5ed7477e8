"""Writes the files from which AutoTokenizer gives the same ids as nmt, in the family's own class where it can."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from nmt.runtime.files import write_json
from nmt.tokenizer.languages import UNNAMED
from nmt.tokenizer.template import (
    BYT5,
    GENERIC_CLASS,
    M2M_100,
    MARIAN,
    MBART_25,
    MBART_50,
    NLLB,
    NLLB_LEGACY,
    SpecialTokenTemplate,
)
from nmt.tokenizer.wrapper import SENTINEL, Tokenizer

BACKEND, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"


def proto_names(template: SpecialTokenTemplate) -> tuple[str, str]:
    """Of the SentencePiece models of the source and, if it has one of its own, of the target."""
    source = {MARIAN.stock_class: "source.spm", M2M_100.stock_class: "sentencepiece.bpe.model"}
    return source.get(template.stock_class, "sentencepiece.model"), "target.spm"


def write_stock_files(tokenizer: Tokenizer, folder: Path, source: str, target: str, max_length: int) -> None:
    layout = tokenizer.layout(source, target)
    before, after = ([tokenizer.pieces[i] for i in ids] for ids in (layout.before_source, layout.after_source))
    tokenizer.backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=[*before, "$A", *after],
        special_tokens=[(name, tokenizer.backend.token_to_id(name)) for name in before + after],
    )
    (folder / BACKEND).write_text(tokenizer.backend.to_str(), encoding="utf-8")
    for name, proto in zip(proto_names(tokenizer.template), (tokenizer.proto, tokenizer.target_proto), strict=True):
        if proto:
            (folder / name).write_bytes(proto)
    if tokenizer.looks_up_pieces:
        _write_vocabularies(tokenizer, folder)
    config = {
        "tokenizer_class": tokenizer.template.stock_class,
        **({"bos_token": "<s>"} if tokenizer.bos_id is not None else {}),
        "pad_token": tokenizer.pad_token,
        "eos_token": "</s>",
        "unk_token": "<unk>",
        **({"mask_token": tokenizer.mask_token} if tokenizer.mask_token else {}),
        "split_special_tokens": True,  # text that looks like a special token stays text
        "clean_up_tokenization_spaces": tokenizer.clean_up_spaces,
        "model_input_names": ["input_ids", "attention_mask"],
        **({"model_max_length": max_length} if max_length else {}),
    }
    write_json(folder / TOKENIZER_CONFIG, config | _class_entries(tokenizer, source, target))


def _write_vocabularies(tokenizer: Tokenizer, folder: Path) -> None:
    def write(name: str, pieces: Sequence[str]) -> None:
        write_json(folder / name, {piece: i for i, piece in enumerate(pieces)})

    tags_follow = tokenizer.template.stock_class == M2M_100.stock_class  # that class numbers them itself
    write("vocab.json", tokenizer.pieces[: -len(tokenizer.languages)] if tags_follow else tokenizer.pieces)
    if tokenizer.target_backend:
        write("target_vocab.json", tokenizer.target_side.pieces)


def _class_entries(tokenizer: Tokenizer, source: str, target: str) -> dict[str, Any]:
    template, languages = tokenizer.template, {"src_lang": source, "tgt_lang": target}
    tags = [template.tag.format(code) for code in tokenizer.languages]
    match template.stock_class:
        case MBART_25.stock_class:
            return languages
        case MBART_50.stock_class:
            from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES

            # This class fails on a source language that it was not born with; the generic one follows the template.
            return languages if source in FAIRSEQ_LANGUAGE_CODES else {"tokenizer_class": GENERIC_CLASS}
        case NLLB.stock_class:
            return languages | {"legacy_behaviour": template.source == NLLB_LEGACY.source, "extra_special_tokens": tags}
        case M2M_100.stock_class:
            codes = "m2m100" if len(tags) == 100 else "wmt21"
            return languages | {"language_codes": codes, "extra_special_tokens": tags}
        case MARIAN.stock_class:
            named = {"source_lang": source, "target_lang": target}
            return {
                **{key: code for key, code in named.items() if code != UNNAMED},
                "separate_vocabs": tokenizer.target_backend is not None,
            }
        case BYT5.stock_class:
            return {"extra_ids": sum(SENTINEL.fullmatch(name) is not None for name in tokenizer.special_tokens)}
    return {}
