"""Pretrain BART and mBART by denoising, and fine-tune them for translation, summarization and paraphrase.

Names are imported on first use, so that `import nmt` and `nmt --help` do not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nmt.api import finetune as finetune
    from nmt.api import inspect as inspect
    from nmt.api import load as load
    from nmt.api import pretrain as pretrain
    from nmt.backtranslation.pipeline import backtranslate as backtranslate
    from nmt.checkpoint.info import info as info
    from nmt.cleaning.clean import clean as clean
    from nmt.config.schema import Config as Config
    from nmt.data.transforms.custom import MASK as MASK
    from nmt.data.transforms.custom import Example as Example
    from nmt.data.vocabulary import build_tokenizer as build_tokenizer
    from nmt.editing.adapt import adapt as adapt
    from nmt.editing.average import average as average
    from nmt.errors import NmtError as NmtError
    from nmt.errors import UserCodeError as UserCodeError
    from nmt.evaluation.diagnosis import diagnose as diagnose
    from nmt.evaluation.metrics import evaluate as evaluate
    from nmt.generation.model import Model as Model
    from nmt.interop.ctranslate2 import to_ctranslate2 as to_ctranslate2
    from nmt.interop.yanmtt.checkpoints import from_yanmtt as from_yanmtt
    from nmt.plots import plot_attention as plot_attention
    from nmt.plots import plot_curves as plot_curves
    from nmt.runtime.tuning import tune_process as tune_process
    from nmt.training.callbacks.base import Callback as Callback
    from nmt.training.callbacks.base import Run as Run

_MODULES = {
    "Callback": "training.callbacks.base",
    "Config": "config.schema",
    "Example": "data.transforms.custom",
    "MASK": "data.transforms.custom",
    "Model": "generation.model",
    "NmtError": "errors",
    "Run": "training.callbacks.base",
    "UserCodeError": "errors",
    "adapt": "editing.adapt",
    "average": "editing.average",
    "backtranslate": "backtranslation.pipeline",
    "build_tokenizer": "data.vocabulary",
    "clean": "cleaning.clean",
    "diagnose": "evaluation.diagnosis",
    "evaluate": "evaluation.metrics",
    "finetune": "api",
    "from_yanmtt": "interop.yanmtt.checkpoints",
    "info": "checkpoint.info",
    "inspect": "api",
    "load": "api",
    "plot_attention": "plots",
    "plot_curves": "plots",
    "pretrain": "api",
    "to_ctranslate2": "interop.ctranslate2",
    "tune_process": "runtime.tuning",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nmt' has no attribute '{name}'")
    return getattr(importlib.import_module(f"nmt.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
