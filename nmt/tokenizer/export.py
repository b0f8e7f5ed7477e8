"""Restates a SentencePiece BPE model for `tokenizers`, so that AutoTokenizer gives the same ids.

transformers' own conversion is no substitute: in some versions it silently gives other ids.
"""

from collections.abc import Sequence
from typing import Any

from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors

SPECIAL_TOKENS = {
    "bos_token": "<s>",
    "pad_token": "<pad>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "mask_token": "<mask>",
}


def backend(pieces: SentencePieceProcessor, tags: Sequence[str]) -> Tokenizer:
    vocabulary = {piece: i for i, piece in enumerate([*pieces.id_to_piece(list(range(len(pieces)))), *tags])}
    specials = [*SPECIAL_TOKENS.values(), *tags]
    ordinary = {piece: i for piece, i in vocabulary.items() if piece not in specials and not pieces.is_byte(i)}
    # SentencePiece joins whichever two neighbours make the earliest piece, so every split of a piece is a merge.
    splits = ((piece[:cut], piece[cut:]) for piece in ordinary for cut in range(1, len(piece)))
    merges = sorted(
        (split for split in splits if split[0] in ordinary and split[1] in ordinary),
        key=lambda split: (ordinary[split[0] + split[1]], ordinary[split[0]]),
    )
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    )
    tokenizer.add_special_tokens([AddedToken(token, special=True, normalized=False) for token in specials])
    return tokenizer


def template(tokenizer: Tokenizer, source_tag: str) -> processors.TemplateProcessing:
    suffix = [SPECIAL_TOKENS["eos_token"], source_tag]
    return processors.TemplateProcessing(
        single=["$A", *suffix], special_tokens=[(token, tokenizer.token_to_id(token)) for token in suffix]
    )


def config(max_length: int | None) -> dict[str, Any]:
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **SPECIAL_TOKENS,
        "split_special_tokens": True,  # text that looks like a control token stays text
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        **({"model_max_length": max_length} if max_length else {}),
    }
