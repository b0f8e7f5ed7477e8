"""Conversion for CTranslate2, an inference engine with int8 and no need of Python."""

import shutil
import tempfile
from pathlib import Path

from nmt.editing.saved import Saved
from nmt.errors import needs_extra, require_choice
from nmt.runtime.files import new_folder
from nmt.tokenizer.storage import BACKEND


def to_ctranslate2(model: str | Path, output: str | Path, *, quantization: str | None = None) -> Path:
    """Writes the new folder `output`, with the tokenizer's files beside the model."""
    with needs_extra("ctranslate2", "Converting"):
        from ctranslate2.converters import TransformersConverter
        from ctranslate2.specs.model_spec import ACCEPTED_MODEL_TYPES
    from transformers.utils.logging import disable_progress_bar

    if quantization:
        require_choice("quantization", quantization, ACCEPTED_MODEL_TYPES)
    disable_progress_bar()
    with new_folder(output) as folder, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        saved = Saved.load(model)
        saved.save(Path(scratch))  # the converter needs entries that the configs of other models may lack
        converter = TransformersConverter(scratch)
        spec = converter._load()
        start = saved.info.tokenizer.template.target.split()[0]
        # Where a tag starts the decoder, the caller gives it as the target prefix, and nothing may come before it.
        spec.config.decoder_start_token = None if start == "L" else start
        spec.validate()
        spec.optimize(quantization=quantization)
        spec.save(str(folder))
        for name in (BACKEND, "tokenizer_config.json"):
            shutil.copy(Path(scratch, name), folder)
    return Path(output)
