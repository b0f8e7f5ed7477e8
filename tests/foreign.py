"""Tiny models of other families, made with transformers' own classes, and YANMTT's files as it lays them out."""

import io
import json

import sentencepiece
import tokenizers
import torch
import transformers
from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES as CODES_25

from tests.helpers import DATA, lines_of

TEXT = [line for code in ("en", "de") for line in lines_of(DATA / f"mono.{code}")[:500]]
FAMILIES = ["bart", "mbart25", "mbart50", "indicbart"]


def pieces(kind, **ids):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT),
        model_writer=proto,
        model_type=kind,
        vocab_size=200,
        character_coverage=1,
        minloglevel=2,
        **ids,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())


def stock_model(vocab_size, architecture="mbart", **options):
    """Random, but with weights large enough for its output to depend on its input."""
    sizes = {"d_model": 32, "max_position_embeddings": 64, "init_std": 0.3} | options
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 48}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, vocab_size=vocab_size, **sizes)
    return transformers.AutoModelForSeq2SeqLM.from_config(config).requires_grad_(False).eval()


def yanmtt_tokenizer(folder, kind):
    """Returns what YANMTT makes of a line, and the ids of the special tokens."""
    folder.mkdir(exist_ok=True)
    added = (
        ["<s>", "</s>", "<formal>", "<2en>", "<2de>"]
        if kind == "albert"
        else ["<formal>", "<2en>", "<2de>", "[MASK]", "[CLS]", "[SEP]"]
    )
    controls = {"control_symbols": ["[CLS]", "[SEP]", "[MASK]"]} if kind == "albert" else {}
    model = pieces("unigram" if kind == "albert" else "bpe", pad_id=0, unk_id=1, bos_id=-1, eos_id=-1, **controls)
    if kind == "albert":
        ids = {token: len(model) + index for index, token in enumerate(added)}
        (folder / "spiece.model").write_bytes(model.serialized_model_proto())
        (folder / "added_tokens.json").write_text(json.dumps(ids))
        (folder / "special_tokens_map.json").write_text(
            json.dumps({"eos_token": "[SEP]", "additional_special_tokens": added})
        )
        (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False, "keep_accents": True}))
        return model.encode, ids
    (folder / "sentencepiece.bpe.model").write_bytes(model.serialized_model_proto())
    (folder / "specially_added_tokens").write_text("".join(f"{token}\n" for token in added))
    ids = {"</s>": 2} | {token: len(model) + 1 + index for index, token in enumerate([*added, "<mask>"])}
    return lambda line: [piece + 1 for piece in model.encode(line)], ids


def save_family(folder, family):
    """Returns the model, a function from a line to its encoder input, and what `generate` needs for German."""
    if family == "indicbart":
        encode, ids = yanmtt_tokenizer(folder, "albert")
        model = stock_model(max(ids.values()) + 1, pad_token_id=0, eos_token_id=ids["</s>"], forced_eos_token_id=None)
        model.config.save_pretrained(folder)
        torch.save(model.state_dict() | {"encoder.version": torch.ones(1)}, folder / "pytorch_model.bin")
        return model, lambda line: [*encode(line), ids["</s>"], ids["<2en>"]], {"decoder_start_token_id": ids["<2de>"]}
    if family == "bart":
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(
            TEXT, 400, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"], show_progress=False
        )
        spec = json.loads(trained.to_str())["model"]
        tokenizer = transformers.BartTokenizer(vocab=spec["vocab"], merges=list(map(tuple, spec["merges"])))
        model, options = stock_model(len(tokenizer), "bart"), {}
        model.generation_config.forced_bos_token_id = 0
    else:
        learnt = pieces("unigram")
        scored = [(learnt.id_to_piece(i), learnt.get_score(i)) for i in range(len(learnt))]
        fairseq = (
            [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
            + scored[3:]
            + [(t, 0.0) for t in (*CODES_25, "<mask>")]
        )
        tokenizer = (
            transformers.MBartTokenizer(vocab=fairseq)
            if family == "mbart25"
            else transformers.MBart50Tokenizer(vocab=scored)
        )
        model, german = stock_model(len(tokenizer), scale_embedding=True), tokenizer.convert_tokens_to_ids("de_DE")
        options = (
            {"decoder_start_token_id": german}
            if family == "mbart25"
            else {"decoder_start_token_id": 2, "forced_bos_token_id": german}
        )
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return model, lambda line: tokenizer(line).input_ids, options
