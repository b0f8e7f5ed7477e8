"""From what a user calls MODEL to a folder: a model's, a run's, or the download of one on the Hugging Face hub."""

import fnmatch
import re
import sys
from collections.abc import Collection
from contextlib import nullcontext
from pathlib import Path

from nmt.errors import ModelError, path_suggestion
from nmt.models.stock_config import family_of
from nmt.models.weights import WEIGHT_SETS
from nmt.paths import user_path
from nmt.runtime.files import read_json

CONFIG = "config.json"

_HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/[\w.-]+)(@\S+)?")
_SMALL_FILES = [
    *(CONFIG, "generation_config.json", "nmt.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("*.model", "*.spm", "*vocab.json", "vocab.txt", "merges.txt", "dict.txt", "bpe.codes", "specially_added_tokens"),
]
_OTHER_FORMATS = {"tf_model*.h5": "TensorFlow", "flax_model*.msgpack": "Flax", "*.onnx": "ONNX", "*.gguf": "GGUF"}


def find_model(name: str | Path) -> Path:
    path = user_path(name)
    folder = next((folder for folder in (path, path / "model") if (folder / CONFIG).is_file()), path)
    _refuse_other_weights(folder, [file.name for file in folder.glob("*")])
    if (folder / CONFIG).is_file():
        return folder
    if path.exists():
        raise ModelError(f"{path} holds no model. Give a model folder, or a run folder that has saved one.")
    if repository := hub_name(name):
        return _download(repository, str(name).partition("@")[2] or None)
    raise ModelError(f"The model {path} does not exist." + path_suggestion(path))


def hub_name(name: str | Path) -> str | None:
    """The repository that `name` would be fetched from, without any @REVISION. None for a local path."""
    parts = _HUB_NAME.fullmatch(name) if isinstance(name, str) else None
    # Where the first part is a folder here, the rest is a slip in a local path, and is not sent to the hub.
    return parts["repository"] if parts and not Path(parts["owner"]).exists() else None


def _refuse_other_weights(name: object, files: Collection[str]) -> None:
    """Says what a folder or a repository has in place of a whole model's PyTorch weights, if it has something."""
    if any(fnmatch.filter(files, pattern) for pattern in WEIGHT_SETS):
        return
    if "adapter_config.json" in files:
        raise ModelError(
            f"{name} holds only an adapter, for the base model that its adapter_config.json names. Merge the two with "
            "peft's merge_and_unload, save the model and its tokenizer in a folder, and give that folder."
        )
    if formats := [format_name for pattern, format_name in _OTHER_FORMATS.items() if fnmatch.filter(files, pattern)]:
        raise ModelError(
            f"{name} has weights only for {' and '.join(formats)}, and nmt reads PyTorch's. Give a PyTorch copy of the "
            "model. transformers 4 can make one from TensorFlow's or Flax's, with from_tf=True or from_flax=True."
        )


def _download(repository: str, revision: str | None) -> Path:
    from huggingface_hub import HfApi

    try:
        if folder := _fetch(repository, revision):
            return folder
        files = HfApi().list_repo_files(repository, revision=revision)
    except ModelError:
        raise
    except Exception as error:  # the hub's client raises errors of many types
        raise ModelError(_explained(error, repository, revision)) from None
    _refuse_other_weights(repository, files)
    raise ModelError(
        f"{repository} has no {CONFIG} with PyTorch weights beside it. If its model is in a subfolder, "
        f"fetch that with `hf download {repository} --include 'SUBFOLDER/*' --local-dir DIR`, and give the folder."
    )


def _fetch(repository: str, revision: str | None) -> Path | None:
    """None if there is no config or there are no weights. Without a network, the cache serves."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import RemoteEntryNotFoundError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        folder = Path(hf_hub_download(repository, CONFIG, revision=revision)).parent
    except RemoteEntryNotFoundError:
        return None
    family_of(read_json(folder / CONFIG), repository)  # before any weights are fetched in vain
    cached = [pattern for pattern in WEIGHT_SETS if any(folder.glob(pattern))]
    quiet = cached or not sys.stderr.isatty()  # a bar only where there is a wait to watch
    for pattern in cached or WEIGHT_SETS:
        with disable_progress_bars() if quiet else nullcontext():
            # The folder's name is the commit, so all files come from one. A pattern's * would match subfolders too.
            snapshot_download(
                repository, revision=folder.name, allow_patterns=[*_SMALL_FILES, pattern], ignore_patterns="*/*"
            )
        if any(folder.glob(pattern)):
            return folder
    return None


def _explained(error: Exception, repository: str, revision: str | None) -> str:
    from huggingface_hub import errors

    log_in = "log in with `hf auth login` or set HF_TOKEN"
    slip = path_suggestion(Path(repository))
    if isinstance(error, errors.GatedRepoError):
        return f"{repository} is gated. Ask for access on its page on the Hugging Face hub, then {log_in}."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repository} has no branch, tag or commit {revision}. Mend what follows the @, or leave it out."
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            f"{repository} is no folder here, and no model on the Hugging Face hub.{slip} If it is private, {log_in}."
        )
    cause = " ".join(str(error.__cause__ or error).split())
    return (
        f"{repository} is no folder here, it is not whole in the cache, and the Hugging Face hub did not give it "
        f"({cause}).{slip} Try again with a connection, or give a folder that holds the model."
    )
