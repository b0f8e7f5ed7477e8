"""Tiny random models of every family, made and saved by transformers' own classes, with the real kinds of config."""

import json

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from nmt.models.batch import Batch
from nmt.models.factory import create_model, load_weights
from nmt.models.stock_config import read_config
from nmt.ragged import Ragged

VOCAB_SIZE = 50
_BART_LIKE = {
    "d_model": 16,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 24,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "max_position_embeddings": 160,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "encoder_layerdrop": 0.0,
    "decoder_layerdrop": 0.0,
}
_MARIAN = _BART_LIKE | {"model_type": "marian", "activation_function": "swish", "scale_embedding": True}
_T5 = {
    "model_type": "t5",
    "d_model": 16,
    "num_heads": 4,
    "d_kv": 4,
    "d_ff": 24,
    "num_layers": 2,
    "num_decoder_layers": 3,
    "dropout_rate": 0.0,
    "decoder_start_token_id": 0,
}
_T5_V1_1 = _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_heads": 3, "d_kv": 8}
KINDS = {
    "bart": _BART_LIKE | {"model_type": "bart"},
    "mbart": _BART_LIKE | {"model_type": "mbart", "scale_embedding": True, "decoder_start_token_id": 2},
    "nllb": _BART_LIKE | {"model_type": "m2m_100"},
    "marian": _MARIAN,
    "marian-separate": _MARIAN | {"share_encoder_decoder_embeddings": False},
    "pegasus": _BART_LIKE | {"model_type": "pegasus", "activation_function": "relu", "scale_embedding": True},
    "t5": _T5,
    "flan-t5": _T5_V1_1,
    "mt5": _T5_V1_1 | {"model_type": "mt5"},
    "madlad": _T5_V1_1 | {"pad_token_id": 1, "eos_token_id": 2},
}


def stock_model(kind, vocab_size=VOCAB_SIZE, **entries):
    """transformers' model, with random values in every tensor that a real one has trained. `entries` are config's."""
    entries = KINDS[kind] | {"vocab_size": vocab_size} | entries
    if entries["model_type"] == "marian":
        entries = {"pad_token_id": vocab_size - 1, "decoder_start_token_id": vocab_size - 1} | entries
    if kind == "marian-separate":
        source_size = entries.pop("source_vocab_size", vocab_size + 7)
        entries = {"decoder_vocab_size": vocab_size} | entries | {"vocab_size": source_size}
    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(**entries))
    if entries.get("tie_word_embeddings") is False:  # transformers unties them only on loading such a checkpoint
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight))
    with torch.no_grad():
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        for tensor in [*trained, getattr(model, "final_logits_bias", torch.empty(0))]:
            tensor.add_(0.2 * torch.randn_like(tensor))
        if entries["model_type"] == "marian":
            model.lm_head.weight[model.config.pad_token_id] = 0
    return model.eval()


def save_stock_model(folder, kind, vocab_size=VOCAB_SIZE, **entries):
    """Writes config.json and the weights, as the kind's published folders have them, and returns the model."""
    model = stock_model(kind, vocab_size, **entries)
    model.save_pretrained(folder)
    if kind == "madlad":
        tensors = load_file(folder / "model.safetensors")
        tensors["decoder.embed_tokens.weight"] = tensors.pop("shared.weight")
        save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    if kind in ("flan-t5", "madlad"):  # as transformers 4 wrote it
        config = json.loads((folder / "config.json").read_text()) | {"tie_word_embeddings": False}
        for key in ("scale_decoder_outputs", "dense_act_fn", "is_gated_act"):
            del config[key]
        (folder / "config.json").write_text(json.dumps(config))
    return model


def load_ours(folder):
    config = read_config(json.loads((folder / "config.json").read_text()), folder)
    return create_model(config, state_dict=load_weights(folder, config))


def random_sides(lengths, start=None):
    """Lists of ids for the sources, the decoder's inputs and the labels. No family's `<pad>` is among them."""
    draw = np.random.default_rng(0).integers
    sources, targets, labels = (
        [draw(3, VOCAB_SIZE - 1, pair[side]).tolist() for pair in lengths] for side in (0, 1, 1)
    )
    return sources, targets if start is None else [[start, *ids[1:]] for ids in targets], labels


def batch_of(sides, device="cpu", twice=False):
    return Batch.build(*map(Ragged.from_lists, sides), torch.device(device), twice)


def own_logits(model, sides):
    """[target tokens, vocabulary]"""
    return model.logits(model.hidden_states(batch_of(sides, model.device)))[: sum(map(len, sides[1]))]


def stock_logits(model, sides):
    """[target tokens, vocabulary], from a padded batch."""
    source, target = (pad_sequence([torch.tensor(ids) for ids in side], True, -1) for side in sides[:2])
    pad = model.config.pad_token_id
    inputs = {"input_ids": source.where(source >= 0, pad), "decoder_input_ids": target.where(target >= 0, pad)}
    return model(**inputs, attention_mask=source >= 0, use_cache=False).logits[target >= 0]
