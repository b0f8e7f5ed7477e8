"""The public calls that assemble parts into a job."""

from pathlib import Path

from nmt.config.schema import Device, Precision
from nmt.generation.model import Model
from nmt.models.factory import load_weights
from nmt.models.folder import read_info
from nmt.models.hub import find_model
from nmt.models.inference import optimize_for_inference
from nmt.runtime.devices import DTYPES, choose_precision, keep_freed_memory
from nmt.runtime.distributed import Cluster


def load(name: str | Path, *, device: Device = "auto", precision: Precision = "fp32", shared: bool = False) -> Model:
    """Loads a run folder, a model folder or a hub name. In fp32, outputs are those of transformers' `generate`.

    With `shared`, the processes of a torchrun launch divide the work of each call, whose input the first one reads.
    """
    cluster = Cluster(device, join=shared)
    keep_freed_memory()
    folder = find_model(name)
    info = read_info(folder)
    weights = load_weights(folder, info.config, DTYPES[choose_precision(precision, cluster.device)])
    weights = {name: tensor.to(cluster.device) for name, tensor in weights.items()}
    return Model(optimize_for_inference(info.config, weights), info, cluster)
