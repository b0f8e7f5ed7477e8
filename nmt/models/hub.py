"""From what a user calls MODEL to a folder: a model's, a run's, or the download of one on the Hugging Face hub."""

import re
import sys
from contextlib import nullcontext
from pathlib import Path

from nmt.errors import ModelError, path_suggestion
from nmt.models.weights import PATTERNS
from nmt.runtime.files import read_json

CONFIG = "config.json"

_HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/[\w.-]+)")


def find_model(name: str | Path) -> Path:
    path = Path(name).expanduser()
    for folder in (path, path / "model"):
        if (folder / CONFIG).is_file():
            return folder
    if path.exists():
        raise ModelError(f"{path} holds no model. Give a model folder, or a run folder that has saved one.")
    if repository := hub_name(name):
        return _download(repository)
    raise ModelError(f"The model {path} does not exist." + path_suggestion(path))


def hub_name(name: str | Path) -> str | None:
    """The repository that `name` would be fetched from, without any @REVISION. None for a local path."""
    parts = _HUB_NAME.fullmatch(name) if isinstance(name, str) else None
    # Where the first part is a folder here, the rest is a slip in a local path, and is not sent to the hub.
    return parts["repository"] if parts and not Path(parts["owner"]).exists() else None


def require_bart_family(folder: Path, name: object = None) -> None:
    if (kind := read_json(folder / CONFIG).get("model_type")) not in ("bart", "mbart"):
        raise ModelError(f"{name or folder} is a model of type {kind}. nmt runs BART and mBART models only.")


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    small = ["*.json", "*.txt", "*.model"]
    try:
        folder = Path(hf_hub_download(name, CONFIG)).parent
        require_bart_family(folder, name)
        for pattern in PATTERNS:
            quiet = any(folder.glob(pattern)) or not sys.stderr.isatty()  # a bar only where there is a wait to watch
            with disable_progress_bars() if quiet else nullcontext():
                snapshot_download(name, revision=folder.name, allow_patterns=[*small, pattern])
            if any(folder.glob(pattern)):
                break
    except ModelError:
        raise
    except Exception as error:  # the hub's client raises errors of many types
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{name} is no folder here, and the Hugging Face hub did not give it: {cause}{path_suggestion(Path(name))}"
        ) from None
    return folder
