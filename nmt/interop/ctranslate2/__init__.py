"""Conversion for CTranslate2, an inference engine with int8 and no need of Python."""

from pathlib import Path

from nmt.editing.saved import Saved
from nmt.errors import needs_extra, require_choice
from nmt.interop.ctranslate2.readme import decoder_start, readme
from nmt.models.factory import create_model
from nmt.runtime.files import new_folder
from nmt.tokenizer.storage import save_tokenizer


def to_ctranslate2(model: str | Path, output: str | Path, *, quantization: str | None = None) -> Path:
    """Writes the new folder `output`: the model, its tokenizer, and a README with code that runs them."""
    with needs_extra("ctranslate2", "Converting"):
        from ctranslate2.specs.model_spec import ACCEPTED_MODEL_TYPES

        from nmt.interop.ctranslate2.spec import model_spec

    if quantization:
        require_choice("quantization", quantization, ACCEPTED_MODEL_TYPES)
    with new_folder(output) as folder:
        saved = Saved.load(model)
        info = saved.info
        spec = model_spec(create_model(info.config, state_dict=saved.weights).requires_grad_(False), info.tokenizer)
        spec.config.decoder_start_token = decoder_start(info)[0]
        spec.validate()
        spec.optimize(quantization)
        spec.save(str(folder))
        save_tokenizer(info.tokenizer, folder, *info.first_languages, info.config.positions)
        (folder / "README.md").write_text(readme(info), encoding="utf-8")
    return Path(output)
