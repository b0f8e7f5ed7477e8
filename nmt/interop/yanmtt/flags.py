"""YANMTT's flags. Only those given appear in the result, so that a default can be told from a request."""

import argparse
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

from nmt.errors import ConfigError, suggestion

Script = Literal["pretrain", "train", "decode"]

_SHORT = {"nodes": "-n", "gpus": "-g", "nr": "-nr", "ipaddr": "-a", "port": "-p", "model_path": "-m"}
_SHAPE = "encoder_layers decoder_layers encoder_attention_heads decoder_attention_heads encoder_ffn_dim decoder_ffn_dim"
_PARENT_SHAPE = " ".join(f"parent_{name}" for name in (*_SHAPE.split(), "d_model"))
_PARENT_DROPOUTS = "parent_dropout parent_attention_dropout parent_activation_dropout"

# By type; bool is a switch.
_SHARED: dict[Any, str] = {
    int: f"nodes gpus nr port {_SHAPE} d_model batch_size hard_truncate_length",
    float: "dropout attention_dropout activation_dropout init_std layerdrop",
    str: "ipaddr model_path tokenizer_name_or_path locally_fine_tuned_model_path activation_function",
    bool: "use_official_pretrained scale_embedding fp16 positional_encodings",
}
_TRAINING: dict[Any, str] = {
    int: "multistep_optimizer_steps num_batches warmup_steps save_intermediate_checkpoints_every max_masking_retries "
    f"max_src_length max_tgt_length {_PARENT_SHAPE}",
    float: "lr weight_decay adam_eps label_smoothing max_gradient_clip_value token_masking_lambda "
    f"data_sampling_temperature distillation_loss_weight distillation_temperature {_PARENT_DROPOUTS}",
    str: "pretrained_model train_slang train_tlang train_src train_tgt lr_scheduler freeze_exception_list "
    "wb_project wb_run parent_pretrained_model distillation_styles distillation_layer_mapping",
    bool: "shard_files no_reload_optimizer_ctr_and_scheduler batch_size_indicates_lines gradient_checkpointing "
    "save_intermediate_checkpoints is_summarization source_masking_for_bilingual span_prediction wb use_fsdp "
    "distillation use_official_parent_pretrained",
    list: "token_masking_probs_range",
}
_SEARCH: dict[Any, str] = {
    int: "no_repeat_ngram_size encoder_no_repeat_ngram_size",
    float: "length_penalty repetition_penalty max_decode_length_multiplier min_decode_length_multiplier",
}
_OWN: dict[Script, dict[Any, str]] = {
    "pretrain": {int: "max_length save_every", float: "bilingual_train_frequency", str: "langs mono_src"},
    "train": {
        int: "eval_every dev_batch_size max_eval_batches early_stop_checkpoints max_annealing_attempts",
        str: "dev_slang dev_tlang dev_src dev_tgt",
        bool: "use_rouge no_eval",
    },
    "decode": {
        int: "beam_size max_src_length",
        str: "slang tlang test_src test_tgt test_ref decode_type",
        bool: "return_all_sequences",
    },
}

NEEDLESS = {
    "shard_files": "all processes read one shared store of tokens",
    "dev_batch_size": "validation sizes its own batches",
    "max_eval_batches": "validation is quick enough to score whole dev sets",
    "max_masking_retries": "spans are placed without retries",
    "distillation_layer_mapping": "only the output distributions are matched",
    **dict.fromkeys(_PARENT_DROPOUTS.split(), "the teacher runs without dropout"),
}
_ONLY_AT = {"init_std": 0.02, "layerdrop": 0, "max_annealing_attempts": 0, "distillation_styles": "cross_entropy"}
_INSTEAD = {
    "is_document document_level_sentence_delimiter": "put one sentence per line, and use `nmt pretrain --documents`",
    "remap_encoder remap_decoder": "keep chosen layers with `nmt adapt`",
    "pretrained_tokenizer_name_or_path": "change a model's vocabulary with `nmt adapt`",
    "lora_adaptors lora_adaptor_rank": "model.lora_rank trains adapters on a frozen model",
    "max_annealing_attempts learning_rate_scaling additional_early_stop_checkpoints_per_anneal_step": (
        "train.schedule=plateau halves the rate when the dev score stalls"
    ),
    "distillation_styles": "only cross_entropy is built, not the matching of hidden states or attention",
    "cross_distillation": "train the student on the teacher's `nmt generate` output",
    "sliding_window_shard": "long monolingual lines are always split",
    "layer_id att_head_id": "see `nmt plot --attention`, and Model.embed in Python",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[0].upper()}{message[1:]}.")


def parse(script: Script, arguments: Sequence[str]) -> dict[str, Any]:
    """Abbreviations work as they did. A flag that nmt cannot honour is refused by name."""
    parser = _Parser(
        f"{script}_nmt.py", description="YANMTT's command line, run by nmt.", argument_default=argparse.SUPPRESS
    )
    common = {"pretrain": [_TRAINING], "train": [_TRAINING, _SEARCH], "decode": [_SEARCH]}
    for table in (_SHARED, *common[script], _OWN[script]):
        for kind, names in table.items():
            special: dict[Any, Any] = {bool: {"action": "store_true"}, list: {"type": float, "nargs": "+"}}
            for name in names.split():
                parser.add_argument(*_SHORT.get(name, "").split(), f"--{name}", **special.get(kind, {"type": kind}))
    known, others = parser.parse_known_args(arguments)
    if others:
        flag = next((word for word in others if word.startswith("-")), others[0]).partition("=")[0]
        refuse(flag.lstrip("-"), hint=suggestion(flag, parser._option_string_actions))
    for name, value in _ONLY_AT.items():
        if getattr(known, name, value) != value:
            refuse(name)
    return vars(known)


def refuse(name: str, reason: str = "", hint: str = "") -> NoReturn:
    reason = reason or next((way for names, way in _INSTEAD.items() if name in names.split()), "")
    raise ConfigError(
        f"nmt cannot honour --{name}{f': {reason}' if reason else ''}. Leave the flag out.{'' if reason else hint}"
    )
