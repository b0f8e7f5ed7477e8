"""The public calls that assemble parts into a job. Each imports what it needs, so that none waits for another's."""

import atexit
from collections.abc import Iterable, Mapping
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmt.config.loading import ConfigSource, Overrides
from nmt.config.request import Request
from nmt.config.schema import Device
from nmt.config.search import InferencePrecision
from nmt.errors import ConfigError
from nmt.runtime.terminal import showing_logs

if TYPE_CHECKING:
    from rich.text import Text

    from nmt.data.transforms.custom import TextTransform
    from nmt.generation.model import Model
    from nmt.planning.recipe import Command
    from nmt.training.callbacks.base import Callback
    from nmt.training.run import Result
    from nmt.training.validation import Metric

MAX_EXAMPLES = 1000


def pretrain(
    config: ConfigSource | Request,
    overrides: Overrides = (),
    *,
    callbacks: Iterable["Callback"] = (),
    transforms: Iterable["TextTransform"] = (),
    metrics: Mapping[str, "Metric"] | None = None,
) -> "Result":
    """Like `finetune`, with the defaults for denoising."""
    return _train("pretrain", config, overrides, callbacks, transforms, metrics)


def finetune(
    config: ConfigSource | Request,
    overrides: Overrides = (),
    *,
    callbacks: Iterable["Callback"] = (),
    transforms: Iterable["TextTransform"] = (),
    metrics: Mapping[str, "Metric"] | None = None,
) -> "Result":
    """Trains a model on pairs, or resumes the run in the config's `output`.

    `config` is a YAML file, a mapping or a Config. `overrides` are `key=value` strings, or a mapping.
    A transform is `fn(example, rng) -> example`. A metric is `fn(hypotheses, references) -> float`; higher is better.
    """
    return _train("finetune", config, overrides, callbacks, transforms, metrics)


@showing_logs()
def _train(
    command: "Command",
    config: ConfigSource | Request,
    overrides: Overrides,
    callbacks: Iterable["Callback"],
    transforms: Iterable["TextTransform"],
    metrics: Mapping[str, "Metric"] | None,
) -> "Result":
    request = as_request(config, overrides)
    from nmt.training.run import Extensions, train

    return train(request, command, Extensions(_listed(callbacks, "callbacks"), _functions(transforms), metrics or {}))


@showing_logs()
def inspect(
    config: ConfigSource | Request,
    overrides: Overrides = (),
    *,
    examples: int = 3,
    transforms: Iterable["TextTransform"] = (),
) -> "Text":
    """The run's choices, each corpus's figures, and its first examples as the model will see them. Print the result."""
    if not (isinstance(examples, Integral) and 1 <= examples <= MAX_EXAMPLES):
        raise ConfigError(f"The number of examples must be from 1 to {MAX_EXAMPLES:,}, got {examples!r}.")
    request = as_request(config, overrides)
    from nmt.planning.budget import sustained_flops
    from nmt.planning.inspection import inspection
    from nmt.planning.plan import make_plan
    from nmt.runtime.devices import choose_device
    from nmt.runtime.seeding import restoring_torch_rng
    from nmt.runtime.tuning import many_open_files

    device = choose_device(request.config.device)
    command: Command = "pretrain" if all(corpus.text for corpus in request.config.data.train) else "finetune"
    with many_open_files(), restoring_torch_rng(device):
        flops = sustained_flops(request.config.train, device)
        plan = make_plan(request, command, device, None, flops, _functions(transforms))
        plan.check_transforms()
        return inspection(plan, device, examples)


@showing_logs()
def load(
    name: str | Path,
    *,
    device: Device = "auto",
    precision: InferencePrecision | None = None,
    fast: bool = False,
    ensemble: Iterable[str | Path] = (),
    shared: bool = False,
) -> "Model":
    """Loads a run folder, a model folder or a hub name. In fp32, the default, outputs are those of transformers.

    `fast` takes this machine's quickest precision, unless one is given, and drops beams that have fallen far behind.
    The models in `ensemble` decode together with the first, whose tokenizer they must share.
    With `shared`, the processes of a torchrun launch divide the work of each call, whose input the first one reads.
    """
    from nmt.generation.model import Model
    from nmt.models.ensemble import Ensemble, joint_info
    from nmt.models.folder import read_info
    from nmt.models.hub import find_model
    from nmt.models.inference import inference_precision, load_for_inference
    from nmt.runtime.distributed import Cluster

    cluster = Cluster(device, join=shared)
    if cluster.distributed:
        atexit.register(cluster.close)
    names = [name, *([ensemble] if isinstance(ensemble, str | PathLike) else _listed(ensemble, "ensemble"))]
    folders = list(map(find_model, names))
    infos = list(map(read_info, folders))
    info = infos[0]
    for other, other_name in zip(infos[1:], names[1:], strict=True):
        info = joint_info(info, name, other, other_name)
    allow_fp16 = not any(each.config.family.overflows_in_fp16 for each in infos)
    chosen = inference_precision(precision, cluster.device, fast=fast, allow_fp16=allow_fp16)
    members = [
        load_for_inference(folder, each.config, chosen, cluster.device)
        for folder, each in zip(folders, infos, strict=True)
    ]
    return Model(Ensemble(members) if members[1:] else members[0], info, cluster, precision=chosen, fast=fast)


def as_request(config: ConfigSource | Request, overrides: Overrides) -> Request:
    """The command line merges its own, from a file, options and overrides."""
    if not isinstance(config, Request):
        return Request.load(config, overrides=overrides)
    return Request.load(config.config, overrides=overrides) if overrides else config


def _listed(items: Any, name: str) -> list[Any]:
    if not isinstance(items, Iterable | None):
        raise ConfigError(f"Give the {name} as a list: {name}=[...].")
    return list(items or ())


def _functions(transforms: Iterable["TextTransform"]) -> list["TextTransform"]:
    listed = _listed(transforms, "transforms")
    if wrong := [transform for transform in listed if not callable(transform)]:
        raise ConfigError(f"The transform {wrong[0]!r} must be a function of an example and a random generator.")
    return listed
