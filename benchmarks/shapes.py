"""Models for timing alone: a tokenizer of any size, and untrained models in the shapes of published ones."""

from dataclasses import replace

import torch

import nmt
from nmt.config.search import SearchConfig
from nmt.editing.saved import Saved
from nmt.models.config import TransformerConfig
from nmt.models.factory import create_model
from nmt.models.hub import find_model
from nmt.models.info import ModelInfo
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.pieces import PieceTable
from nmt.tokenizer.storage import load_tokenizer, save_tokenizer

SHAPES = {
    "opus-mt": TransformerConfig(
        architecture="marian",
        vocab_size=58_101,
        d_model=512,
        heads=8,
        ffn_dim=2048,
        encoder_layers=6,
        decoder_layers=6,
        positions=512,
        activation="silu",
        scale_embedding=True,
        pad_id=1,
    ),
    # nllb-200-distilled-600M has 12+12 layers.
    "nllb": TransformerConfig(
        architecture="m2m_100",
        vocab_size=256_206,
        d_model=1024,
        heads=16,
        ffn_dim=4096,
        encoder_layers=3,
        decoder_layers=3,
        positions=1024,
        activation="relu",
        scale_embedding=True,
    ),
}


def filled_tokenizer(files, vocab_size, folder):
    """Where the text has too few subwords, the rest of the vocabulary is filled with unused ones."""
    tokenizer = nmt.build_tokenizer(list(files), folder / "learnt", vocab_size=min(vocab_size, 50_000))
    if len(tokenizer) == vocab_size:
        return folder / "learnt"
    table = PieceTable(tokenizer.backend)
    for number in range(vocab_size - len(tokenizer)):
        table.add([f"unused{number}"])
    (folder / "filled").mkdir()
    language = tokenizer.languages[0]
    save_tokenizer(replace(tokenizer, backend=table.backend()), folder / "filled", language, language)
    return folder / "filled"


def model_folder(name, corpora, folder):
    """That of a hub name or else, made in `folder`, of one of SHAPES with a tokenizer for Multi30k en-de."""
    if name not in SHAPES:
        return find_model(name)
    config, files = SHAPES[name], [str(corpora / f"multi30k/train.{code}.gz") for code in ("en", "de")]
    (folder / "model").mkdir(parents=True)
    tokenizer = load_tokenizer(filled_tokenizer(files, config.vocab_size, folder))
    torch.manual_seed(0)
    info = ModelInfo(config, tokenizer, [Direction("en", "de", "translate")], config.positions, SearchConfig())
    Saved(info, create_model(config).state_dict()).save(folder / "model")
    return folder / "model"
