"""Turns each of YANMTT's command lines into the `nmt` commands that mean the same."""

import argparse
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from nmt.errors import ConfigError
from nmt.interop.yanmtt.flags import NEEDLESS, Script, parse, refuse
from nmt.interop.yanmtt.models import Flags, language, model_for, own_model, search_settings
from nmt.interop.yanmtt.training import training_arguments
from nmt.models.folder import read_info
from nmt.models.hub import find_model
from nmt.runtime.devices import choose_device
from nmt.tokenizer.languages import extension_of

log = logging.getLogger(__name__)

Command = list[str]  # it starts with nmt or torchrun

_TAG = re.compile(r"<2([A-Za-z][\w-]*)>", re.ASCII)


def translated(script: Script, arguments: Sequence[str]) -> list[Command]:
    flags, on_gpu = parse(script, arguments), choose_device("auto").type == "cuda"
    for name in flags.keys() & NEEDLESS.keys():
        log.info(f"--{name} is not needed: {NEEDLESS[name]}.")
    nodes, each = flags.get("nodes", 1), flags.get("gpus", 8 if script == "pretrain" and on_gpu else 1)
    if not on_gpu:
        log.info(f"There is no GPU, so this runs in {each} CPU process{'es' * (each > 1)}.")
    meeting = [f"--master-addr={flags.get('ipaddr', 'localhost')}", f"--master-port={flags.get('port', 26023)}"]
    where = [f"--nnodes={nodes}", f"--node-rank={flags.get('nr', 0)}", *meeting] if nodes > 1 else ["--standalone"]
    launcher = ["torchrun", *where, f"--nproc-per-node={each}", "-m", "nmt"] if nodes * each > 1 else ["nmt"]
    if script == "decode":
        first, *rest = _decoding(flags, on_gpu)
        return [[*launcher, *first], *(["nmt", *command] for command in rest if not flags.get("nr"))]
    os.environ.update(
        {
            name: flags[flag]
            for flag, name in (("wb_project", "WANDB_PROJECT"), ("wb_run", "WANDB_NAME"))
            if flag in flags
        }
    )
    return [[*launcher, *training_arguments(script, flags, nodes * each, on_gpu)]]


def _decoding(flags: Flags, on_gpu: bool) -> list[Command]:
    if missing := [f"--{name}" for name in ("model_path", "test_src", "test_tgt") if name not in flags]:
        raise ConfigError(f"Decoding needs {' and '.join(missing)}.")
    if "test_ref" in flags and Path(flags["test_ref"]).resolve() == Path(flags["test_tgt"]).resolve():
        raise ConfigError("--test_tgt is the output, and would overwrite --test_ref. Name a new file for it.")
    if flags.keys() & {"max_src_length", "hard_truncate_length"}:
        log.info("The caps on input length are not needed: inputs are cut only at the model's own limit.")
    model, kind = model_for(flags["model_path"], flags, 8), flags.get("decode_type", "decode")
    if not Path(own_model(flags["model_path"])).is_file():
        log.info("The model brings its own shape and tokenizer, so those flags are not needed.")
    codes = {
        option: language(flags[name]) for name, option in (("slang", "--from"), ("tlang", "--to")) if name in flags
    }
    shared = [*(word for pair in codes.items() for word in pair), "--output", flags["test_tgt"]]
    shared += ["--precision", "fp16" if on_gpu else "auto"] if flags.get("fp16") else []
    if kind == "score" and "test_ref" in flags:
        return [["score", model, "--source", flags["test_src"], "--target", flags["test_ref"], *shared]]
    if kind != "decode":
        refuse("decode_type", "choose decode, or score with --test_ref; Model.embed and `nmt plot` serve the probes")

    beam = flags.get("beam_size", 4)
    options = {"beam": beam, **search_settings(flags), "batch_size": flags.get("batch_size")}
    options["n_best"] = beam if flags.get("return_all_sequences") else None
    given = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]
    given += ["--fill-masks"] * _fills_masks(model, codes)
    commands = [["generate", model, "--input", flags["test_src"], *shared, *given]]
    if "test_ref" in flags and not flags.get("return_all_sequences"):
        to = ["--to", codes["--to"]] if "--to" in codes else []
        commands.append(["evaluate", "--hypothesis", flags["test_tgt"], "--reference", flags["test_ref"], *to])
    return commands


def _fills_masks(model: str, codes: dict[str, str]) -> bool:
    """YANMTT's way to ask for it is to decode from a language into itself with a denoising model."""
    if len(codes) < 2 or codes["--from"] != codes["--to"]:
        return False
    info = read_info(find_model(model))
    mask = info.tokenizer.mask_id
    return mask is not None and mask < info.config.vocab_size and all(d.task == "denoise" for d in info.directions)


def tokenizer_commands(arguments: Sequence[str]) -> list[Command]:
    if not 4 <= len(arguments) <= 7 or arguments[3] not in ("albert", "mbart"):
        raise ConfigError("Give FILES VOCAB_SIZE OUT_DIR albert|mbart [EXTRA_TOKENS [N_SENTENCES [CHAR_COVERAGE]]].")
    files, size, output, kind, extras, sentences, coverage = [*arguments, "", "", ""][:7]
    if sentences:
        log.info("N_SENTENCES is not needed: the sample is bounded, and balanced across languages.")
    tokens = [token for token in extras.split(",") if token not in ("", ".")]
    tags = [tag[1] for tag in map(_TAG.fullmatch, tokens) if tag]  # <2alt> is the tag of a "language" alt
    languages = ",".join(dict.fromkeys([*map(extension_of, files.split(",")), *tags]))
    options = [f"--extra-token={token}" for token in tokens if not _TAG.fullmatch(token)]
    options += [f"--character-coverage={coverage}"] if coverage else []
    options += [
        f"--vocab-size={size}",
        f"--languages={languages}",
        f"--algorithm={'unigram' if kind == 'albert' else 'bpe'}",
    ]
    return [["nmt", "tokenizer", *files.split(","), "--output", output, *options]]


def average_commands(arguments: Sequence[str]) -> list[Command]:
    parser = argparse.ArgumentParser("average_checkpoints.py", description="YANMTT's command line, run by nmt.")
    parser.add_argument("--inputs", nargs="+", required=True)
    parser.add_argument("--output", required=True)
    given = parser.parse_args(arguments)
    if files := [name for name in given.inputs if Path(name).is_file()]:
        raise ConfigError(f"{files[0]} is a YANMTT checkpoint. Turn each into a model with `nmt convert` first.")
    return [["nmt", "average", *map(own_model, given.inputs), "--output", given.output]]
