"""Tokenizers in which SentencePiece only segments, and a table of its own gives the ids: Marian's and M2M-100's."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from nmt.tokenizer.export import add_special_tokens, merges_of
from nmt.tokenizer.pieces import NEVER, joined_score

_BPE, _NORMAL, _USER_DEFINED = 2, 1, 4  # in SentencePiece's protobuf schema


def parsed(proto: bytes) -> Any:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    return ModelProto.FromString(proto)


def scores_of(model: Any) -> dict[str, float]:
    """Of the pieces that text can become."""
    return {entry.piece: entry.score for entry in model.pieces if entry.type in (_NORMAL, _USER_DEFINED)}


def normalizer_of(model: Any) -> normalizers.Normalizer:
    spec = model.normalizer_spec
    steps = [normalizers.Precompiled(spec.precompiled_charsmap)] if spec.precompiled_charsmap else []
    spaces = [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")] if spec.remove_extra_whitespaces else []
    return normalizers.Sequence([*steps, *spaces])


def lookup_backend(pieces: Sequence[str], specials: Sequence[str], protos: Sequence[bytes]) -> tokenizers.Tokenizer:
    """A backend with the ids of `pieces`, which decodes as the stock class does and segments as `protos` do."""
    parsed_models = list(map(parsed, protos))
    first, ids = parsed_models[0], {piece: i for i, piece in enumerate(pieces)}
    scores = {piece: score for model in reversed(parsed_models) for piece, score in scores_of(model).items()}
    scores = {piece: score for piece, score in scores.items() if piece in ids and piece not in specials}
    fallback = first.trainer_spec.byte_fallback
    if first.trainer_spec.model_type == _BPE:
        ranks = {piece: rank for rank, piece in enumerate(sorted(scores, key=lambda piece: -scores[piece]))}
        bpe = models.BPE(ids, merges_of(ranks), unk_token="<unk>", fuse_unk=True, byte_fallback=fallback)
        backend = tokenizers.Tokenizer(bpe)
    else:
        scored = [(piece, scores.get(piece, NEVER)) for piece in pieces]
        backend = tokenizers.Tokenizer(models.Unigram(scored, ids["<unk>"], byte_fallback=fallback))
    backend.normalizer, backend.pre_tokenizer = normalizer_of(first), pre_tokenizers.Metaspace()
    stripped = decoders.Replace(Regex(r"\A\s+|\s+\z"), "")
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), stripped]
    )
    add_special_tokens(backend, specials)
    return backend


def proto_with(proto: bytes, new: Iterable[Sequence[str]]) -> bytes:
    """With a piece for each of `new`, which is one character or the two pieces that it joins."""
    model = parsed(proto)
    scores, taken = scores_of(model), {entry.piece for entry in model.pieces}
    lowest = min(scores.values())
    for parts in new:
        if (piece := "".join(parts)) not in taken:
            lowest -= 1  # BPE merges in the order of the scores
            scores[piece] = lowest if model.trainer_spec.model_type == _BPE else joined_score(parts, scores)
            model.pieces.add(piece=piece, score=scores[piece], type=_NORMAL)
            taken.add(piece)
    return bytes(model.SerializeToString())


def proto_keeping(proto: bytes, pieces: Collection[str]) -> bytes:
    model = parsed(proto)
    dropped = scores_of(model).keys() - pieces
    kept = [entry for entry in parsed(proto).pieces if entry.piece not in dropped]
    del model.pieces[:]
    model.pieces.extend(kept)
    return bytes(model.SerializeToString())
