"""From the flags of pretrain_nmt.py and train_nmt.py to settings."""

import json
import logging
from pathlib import Path
from typing import Any

from nmt.checkpoint.checkpoints import Checkpoints
from nmt.data.sampler import sampling_shares
from nmt.data.sources.text import read_lines
from nmt.errors import ConfigError
from nmt.interop.yanmtt.flags import Script, refuse
from nmt.interop.yanmtt.models import Flags, alike, language, model_for, own_model, search_settings, tokenizer_for
from nmt.models.folder import read_info
from nmt.models.hub import CONFIG, find_model
from nmt.runtime.files import read_json

log = logging.getLogger(__name__)

Settings = dict[str, Any]

# A flag, its setting, and its default in pretrain_nmt.py and in train_nmt.py.
_DIRECT = [
    ("dropout", "model.dropout", 0.1, 0.1),
    ("attention_dropout", "model.attention_dropout", 0.1, 0.1),
    ("activation_dropout", "model.activation_dropout", 0.1, 0.1),
    ("data_sampling_temperature", "data.temperature", 5, 5),
    ("token_masking_lambda", "noise.mean_span_words", 3.5, 3.5),
    ("num_batches", "train.steps", 2_000_000, 500_000),
    ("lr", "train.lr", 1e-3, 7e-4),
    ("lr_scheduler", "train.schedule", "linear", "linear"),
    ("warmup_steps", "train.warmup_steps", 16_000, 16_000),
    ("weight_decay", "train.weight_decay", 1e-5, 1e-4),
    ("adam_eps", "train.adam_epsilon", 1e-9, 1e-9),
    ("label_smoothing", "train.label_smoothing", 0.1, 0.1),
    ("max_gradient_clip_value", "train.clip_norm", 1.0, 1.0),
    ("gradient_checkpointing", "train.recompute", None, None),
    ("save_every", "train.save_every", 1000, None),
]
_SUBWORDS_PER_WORD = 2


def training_arguments(script: Script, flags: Flags, processes: int, on_gpu: bool) -> list[str]:
    pretraining = script == "pretrain"
    settings = {"output": flags.get("model_path", "ddpdefault" if pretraining else "pytorch.bin")}
    settings |= {setting: flags.get(flag, a if pretraining else b) for flag, setting, a, b in _DIRECT}
    settings |= _start(flags, pretraining, settings["output"])
    settings |= _distillation(flags)
    settings |= _sizes(flags, pretraining, processes, settings.get("model.init"))
    settings |= _data(flags, pretraining, settings["data.temperature"])
    settings |= _recipe(flags, settings, on_gpu)
    settings["data.dev_size"] = 0  # YANMTT trains on every line
    if not pretraining:
        settings |= {f"generate.{name}": value for name, value in search_settings(flags).items()}
    given = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items() if value is not None)
    return ["pretrain" if pretraining else "finetune", *given]


def _start(flags: Flags, pretraining: bool, output: str) -> Settings:
    name, official = flags.get("pretrained_model"), flags.get("use_official_pretrained")
    if name and Path(own_model(name)).resolve() == Path(output).resolve() and Path(output).is_dir():
        log.info("--pretrained_model is the run itself, which resumes without being told to.")
        if (newest := Checkpoints(Path(output)).newest_intact()) and newest.config.model.init:
            return {
                "model.init": newest.config.model.init,
                "train.reset_optimizer": newest.config.train.reset_optimizer,
            }
        name = None
    if not name:
        return _from_scratch(flags, pretraining)
    init = model_for(name, flags, 16 if pretraining else 8)
    carry = not (flags.get("no_reload_optimizer_ctr_and_scheduler") or official)
    if carry and not pretraining and not _fine_tuned(init):
        log.info("Fine-tuning starts with a fresh optimizer and step count, not with those of pretraining.")
        carry = False
    if carry and Path(own_model(name)).is_file():
        refuse(
            "pretrained_model",
            "YANMTT's optimizer cannot be carried over without --no_reload_optimizer_ctr_and_scheduler",
        )
    if carry and ".best_dev_bleu" in name and (newest := Checkpoints(Path(init)).newest_intact()):
        init = str(Checkpoints(Path(init)).path(newest.state.best_step or newest.state.step))
    settings: Settings = {"model.init": init, "train.reset_optimizer": not carry}
    if official:
        log.info("An official model brings its own shape and tokenizer, so those flags are not needed.")
        return settings | {"train.lr": flags.get("lr")}
    return settings | _shape(flags, {}) | _tokenizer(flags)


def _tokenizer(flags: Flags) -> Settings:
    name = flags.get("tokenizer_name_or_path")
    is_the_teachers = flags.get("distillation") and flags.get("use_official_parent_pretrained")
    return {"tokenizer.path": tokenizer_for(name) if name and not is_the_teachers else None}


def _distillation(flags: Flags) -> Settings:
    name = flags.get("parent_pretrained_model")
    if not flags.get("distillation"):
        if name:
            log.info("--parent_pretrained_model is not used, as in YANMTT, without --distillation.")
        return {}
    if not name:
        raise ConfigError("--distillation needs a teacher. Name it with --parent_pretrained_model.")
    shared = "tokenizer_name_or_path", "activation_function", "scale_embedding"
    parent = {flag: flags[flag] for flag in shared if flag in flags}
    parent |= {flag.removeprefix("parent_"): value for flag, value in flags.items() if flag.startswith("parent_")}
    parent["use_official_pretrained"] = flags.get("use_official_parent_pretrained")
    return {
        "model.teacher": model_for(name, parent, 8),
        "train.distillation_weight": flags.get("distillation_loss_weight", 0.7),
        "train.distillation_temperature": flags.get("distillation_temperature", 1.0),
    }


def _fine_tuned(model: str) -> bool:
    return any(direction.task != "denoise" for direction in read_info(find_model(model)).directions)


def _from_scratch(flags: Flags, pretraining: bool) -> Settings:
    if flags.get("positional_encodings"):
        refuse("positional_encodings", "positions start as sinusoids here, and are then trained")
    width = 1024 if pretraining else 512
    defaults = {"layers": 6, "d_model": width, "attention_heads": width // 64, "ffn_dim": 4 * width}
    return _shape(flags, defaults) | _tokenizer(flags)


def _shape(flags: Flags, defaults: dict[str, int]) -> Settings:
    return {
        "model.encoder_layers": flags.get("encoder_layers", defaults.get("layers")),
        "model.decoder_layers": flags.get("decoder_layers", defaults.get("layers")),
        "model.d_model": flags.get("d_model", defaults.get("d_model")),
        "model.heads": alike(flags, "attention_heads", defaults.get("attention_heads")),
        "model.ffn_dim": alike(flags, "ffn_dim", defaults.get("ffn_dim")),
        "model.activation": flags.get("activation_function"),
        "model.scale_embedding": flags.get("scale_embedding"),
    }


def _sizes(flags: Flags, pretraining: bool, processes: int, init: str | None) -> Settings:
    batch = (
        flags.get("batch_size", 4096 if pretraining else 2048) * flags.get("multistep_optimizer_steps", 1) * processes
    )
    unit = "examples" if flags.get("batch_size_indicates_lines") else "tokens"
    caps = [flags.get(name, 0 if pretraining else 256) for name in ("max_src_length", "max_tgt_length")]
    words = max(*caps, flags.get("max_length", 128 * pretraining))
    positions = read_json(find_model(init) / CONFIG).get("max_position_embeddings", 1024) if init else 1024
    limits = [_SUBWORDS_PER_WORD * words, flags.get("hard_truncate_length", 1024), positions]
    limit = min(*limits, batch) if unit == "tokens" else min(limits)
    if not pretraining and not flags.keys() & {"max_src_length", "max_tgt_length", "hard_truncate_length"}:
        return {f"train.batch_{unit}": batch}  # pairs over a cap are dropped, so none is set unasked
    log.info(f"The cap of {words:,} words becomes one of {limit:,} subwords, special tokens included.")
    return {f"train.batch_{unit}": batch, "data.max_length": limit}


def _lists(flags: Flags, *names: str) -> list[tuple[str, ...]]:
    lists = [str(flags.get(name, {"slang": "en", "tlang": "hi"}.get(name[-5:], ""))).split(",") for name in names]
    if len({len(values) for values in lists}) > 1 or not all(all(values) for values in lists):
        counts = ", ".join(f"--{name} has {sum(map(bool, values))}" for name, values in zip(names, lists, strict=True))
        raise ConfigError(f"These lists go together entry by entry, but {counts}.")
    return list(zip(*lists, strict=True))


def _pairs(flags: Flags, split: str) -> list[Settings]:
    corpora = []
    for *codes, source, target in _lists(flags, *(f"{split}_{name}" for name in ("slang", "tlang", "src", "tgt"))):
        first, second = map(language, codes)
        task = "summarize" if flags.get("is_summarization") else "translate" if first != second else "denoise"
        corpus: Settings = {"source": source, "target": target, "source_language": first, "target_language": second}
        masked = split == "train" and flags.get("source_masking_for_bilingual")
        corpora.append(corpus | {"task": task} | ({"noise": True} if masked else {}))
    return corpora


def _data(flags: Flags, pretraining: bool, temperature: float) -> Settings:
    if not pretraining:
        dev = _pairs(flags, "dev") if ("dev_src" in flags or "dev_tgt" in flags) and not flags.get("no_eval") else []
        scored = any(corpus["task"] != "denoise" for corpus in dev)
        watching = {
            "data.dev": dev,
            "train.validate_every": flags.get("eval_every", 1000),
            "train.patience": flags.get("early_stop_checkpoints", 10),
            "train.select_by": ("rougeL" if flags.get("use_rouge") else "bleu") if scored else None,
        }
        return {"data.train": _pairs(flags, "train")} | (
            watching if dev else {"train.save_every": flags.get("eval_every", 1000)}
        )
    texts: list[Settings] = [
        {"text": file, "language": language(code)} for code, file in _lists(flags, "langs", "mono_src")
    ]
    if not (share := flags.get("bilingual_train_frequency", 0)):
        if "train_src" in flags:
            log.info("--train_src is not trained on, as in YANMTT, unless --bilingual_train_frequency is above 0.")
        return {"data.train": texts}
    groups = [(texts, 1 - share), (_pairs(flags, "train"), share)]
    return {"data.train": [c for corpora, part in groups if part for c in _weighted(corpora, part, temperature)]}


def _weighted(corpora: list[Settings], total: float, temperature: float) -> list[Settings]:
    sizes = [max(sum(1 for _ in read_lines(corpus.get("text") or corpus["source"])), 1) for corpus in corpora]
    shares = sampling_shares(sizes, temperature)
    return [corpus | {"weight": float(f"{total * share:.4g}")} for corpus, share in zip(corpora, shares, strict=True)]


def _recipe(flags: Flags, settings: Settings, on_gpu: bool) -> Settings:
    ratios, steps = flags.get("token_masking_probs_range", [0.3]), settings["train.steps"]
    if len(set(ratios)) > 1:
        refuse("token_masking_probs_range", "give one ratio, such as the middle of the range")
    if settings["train.schedule"] not in ("linear", "cosine"):
        refuse("lr_scheduler", "choose linear or cosine")
    recipe: Settings = {
        "train.optimizer": "adamw",
        "train.r_drop": 0,
        "data.augment": [],
        "noise.mask_ratio": ratios[0],
        "noise.random_ratio": 0,
        "noise.permute_ratio": 0,
    }
    if settings["train.warmup_steps"] >= steps:
        log.info(
            f"A warm-up of {settings['train.warmup_steps']:,} steps would outlast the run, so it takes a tenth of it."
        )
        recipe["train.warmup_steps"] = -(-steps // 10)
    if flags.get("span_prediction"):
        log.info(
            "--span_prediction becomes T5's span corruption: numbered sentinels mark the spans, not [MASK] and <s>."
        )
        recipe["noise.objective"] = "span_corruption"
    if flags.get("use_fsdp"):
        recipe["train.sharding"] = "fsdp"
    if flags.get("fp16"):
        recipe["train.precision"] = "fp16" if on_gpu else None
        if not on_gpu:
            log.info("--fp16 is for GPUs. The CPU uses its own fastest precision.")
    if flags.get("save_intermediate_checkpoints"):
        every = flags.get("save_intermediate_checkpoints_every", 10_000)
        recipe["train.keep_every"] = every
    if exceptions := flags.get("freeze_exception_list"):
        recipe |= {"model.freeze": ["*"], "model.unfreeze": [f"*{part}*" for part in exceptions.split(",")]}
    return recipe | {"train.trackers": ["wandb"] if flags.get("wb") else None}
