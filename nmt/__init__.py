"""Pretrain BART and mBART by denoising, and fine-tune them for translation, summarization and paraphrase.

Names are imported on first use, so that `import nmt` and `nmt --help` do not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nmt.config import Config
    from nmt.data.vocabulary import build_tokenizer
    from nmt.decoding.model import Model, load
    from nmt.errors import NmtError
    from nmt.evaluation.metrics import evaluate
    from nmt.training.inspection import inspect
    from nmt.training.run import finetune, pretrain

_MODULES = {
    "Config": "config",
    "Model": "decoding.model",
    "NmtError": "errors",
    "build_tokenizer": "data.vocabulary",
    "evaluate": "evaluation.metrics",
    "finetune": "training.run",
    "inspect": "training.inspection",
    "load": "decoding.model",
    "pretrain": "training.run",
}
__all__ = ["Config", "Model", "NmtError", "build_tokenizer", "evaluate", "finetune", "inspect", "load", "pretrain"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nmt' has no attribute '{name}'")
    return getattr(importlib.import_module(f"nmt.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
