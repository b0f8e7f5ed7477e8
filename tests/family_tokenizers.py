"""Tiny tokenizers in the file layouts of NLLB, M2M-100, opus-mt, the T5 family and Pegasus."""

import functools
import io
import json

import sentencepiece
import transformers
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M_CODES
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB_CODES

from tests.helpers import DATA, lines_of

ARCHITECTURES = {
    "nllb": "m2m_100",
    "nllb_legacy": "m2m_100",
    "m2m_100": "m2m_100",
    "marian": "marian",
    "marian_multi": "marian",
    "marian_separate": "marian",
    "t5": "t5",
    "mt5": "mt5",
    "byt5": "t5",
    "madlad": "t5",
    "pegasus": "pegasus",
}
_T5_IDS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}


@functools.cache
def _learnt(kind, languages="en de", **options):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for code in languages.split() for line in lines_of(DATA / f"mono.{code}")[:300]),
        model_writer=proto,
        model_type=kind,
        vocab_size=400 if options.get("byte_fallback") else 150,
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
        **options,
    )
    return proto.getvalue()


def _subwords(proto):
    model = sentencepiece.SentencePieceProcessor(model_proto=proto)
    return [model.id_to_piece(i) for i in range(len(model)) if not (model.is_control(i) or model.is_unknown(i))]


def _vocabulary(*pieces):
    return {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}


def _nllb(legacy):
    config = {"tokenizer_class": "NllbTokenizer", "legacy_behaviour": legacy, "additional_special_tokens": NLLB_CODES}
    return config, {"sentencepiece.bpe.model": _learnt("bpe")}


def _m2m_100():
    """Like the real one, its table has another order than its SentencePiece model."""
    vocabulary = _vocabulary("<s>", "<pad>", "</s>", "<unk>", *sorted(_subwords(_learnt("bpe"))))
    codes = M2M_CODES["m2m100"]
    config = {"tokenizer_class": "M2M100Tokenizer", "additional_special_tokens": [f"__{code}__" for code in codes]}
    return config, {"sentencepiece.bpe.model": _learnt("bpe"), "vocab.json": vocabulary}


def _marian(tags=(), separate=False):
    source, target = _learnt("unigram", "en"), _learnt("unigram", "de")
    config = {"tokenizer_class": "MarianTokenizer", "source_lang": "en", "target_lang": "gem" if tags else "de"}
    files = {"source.spm": source, "target.spm": target}
    if not separate:
        both = sorted({*_subwords(source), *_subwords(target)})
        return config, files | {"vocab.json": _vocabulary("</s>", "<unk>", *tags, *both, "<pad>")}
    for name, proto in (("vocab.json", source), ("target_vocab.json", target)):
        subwords = [*_subwords(proto), *(f"<unused_{i}>" for i in range(150))][:150]
        files[name] = _vocabulary("</s>", "<unk>", *subwords, "<pad>")
    return config | {"separate_vocabs": True}, files


def _mt5():
    """Its sentinels are the last pieces of the SentencePiece model, each with a space before it."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = ModelProto.FromString(_learnt("unigram", **_T5_IDS))
    for number in reversed(range(100)):
        model.pieces.add(piece=f"▁<extra_id_{number}>", score=0, type=4)
    return {"tokenizer_class": "T5Tokenizer", "extra_ids": 0}, {"spiece.model": model.SerializeToString()}


def _madlad():
    proto = _learnt("unigram", user_defined_symbols="<2de>,<2en>,<2zh_Hant>,<2translate>")
    return {"tokenizer_class": "T5Tokenizer", "extra_ids": 0, "pad_token": "<s>"}, {"spiece.model": proto}


_FILES = {
    "nllb": lambda: _nllb(False),
    "nllb_legacy": lambda: _nllb(True),
    "m2m_100": _m2m_100,
    "marian": _marian,
    "marian_multi": lambda: _marian([">>deu<<", ">>nld<<"]),
    "marian_separate": lambda: _marian(separate=True),
    "t5": lambda: (
        {"tokenizer_class": "T5Tokenizer", "clean_up_tokenization_spaces": True},
        {"spiece.model": _learnt("unigram", **_T5_IDS)},
    ),
    "mt5": _mt5,
    "byt5": lambda: ({"tokenizer_class": "ByT5Tokenizer", "extra_ids": 125}, {}),
    "madlad": _madlad,
    "pegasus": lambda: (
        {"tokenizer_class": "PegasusTokenizer"},
        {"spiece.model": _learnt("unigram", **_T5_IDS, user_defined_symbols="<n>")},
    ),
}


def save_family_tokenizer(folder, family):
    """Writes the tokenizer of one of ARCHITECTURES' keys into `folder`, and returns it as transformers loads it."""
    folder.mkdir(parents=True, exist_ok=True)
    config, files = _FILES[family]()
    for name, content in {"tokenizer_config.json": config, **files}.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return transformers.AutoTokenizer.from_pretrained(folder)
