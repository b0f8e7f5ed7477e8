"""Restates a SentencePiece model for `tokenizers`, so that AutoTokenizer gives the same ids.

transformers' own conversion is no substitute: in some versions it silently gives other ids.
"""

import re
from collections.abc import Mapping, Sequence

from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers

BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def lossless_backend(pieces: SentencePieceProcessor, algorithm: str, extra_tokens: Sequence[str]) -> Tokenizer:
    names = pieces.id_to_piece(list(range(len(pieces))))
    if algorithm == "unigram":
        scored = [(name, pieces.get_score(i)) for i, name in enumerate(names)]
        tokenizer = Tokenizer(models.Unigram(scored, pieces.unk_id(), byte_fallback=True))
    else:
        vocabulary = {name: i for i, name in enumerate(names)}
        ordinary = {name: i for name, i in vocabulary.items() if name not in SPECIAL_TOKENS and not pieces.is_byte(i)}
        model = models.BPE(vocabulary, merges_of(ordinary), unk_token="<unk>", byte_fallback=True, fuse_unk=True)
        tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    # An extra token is normalized too, so it matches with the space before it, and must give that space back.
    respaced = [decoders.Replace(Regex(rf"\A{re.escape(token)}\z"), f"▁{token}") for token in extra_tokens]
    tokenizer.decoder = decoders.Sequence(
        [*respaced, decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    )
    tokenizer.add_tokens([AddedToken(token, normalized=True) for token in extra_tokens])
    add_special_tokens(tokenizer, SPECIAL_TOKENS)
    return tokenizer


def merges_of(ranks: Mapping[str, int]) -> list[tuple[str, str]]:
    """SentencePiece joins whichever two neighbours make the earliest piece, so every split of a piece is a merge."""
    splits = ((piece[:cut], piece[cut:]) for piece in ranks for cut in range(1, len(piece)))
    return sorted(
        (split for split in splits if split[0] in ranks and split[1] in ranks),
        key=lambda split: (ranks[split[0] + split[1]], ranks[split[0]]),
    )


def add_special_tokens(tokenizer: Tokenizer, tokens: Sequence[str]) -> None:
    tokenizer.add_special_tokens([AddedToken(token, special=True, normalized=False) for token in tokens])
