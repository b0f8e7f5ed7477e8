"""What YANMTT's names for models and tokenizers mean here. Its own files are converted once, into the cache."""

import logging
import re
from pathlib import Path
from typing import Any

from nmt.checkpoint.checkpoints import Checkpoints
from nmt.data.cache import Cache
from nmt.errors import ConfigError
from nmt.interop.yanmtt.checkpoints import deploy_folder_of, from_yanmtt, needs_converting
from nmt.interop.yanmtt.flags import refuse
from nmt.paths import user_path
from nmt.runtime.files import file_hash
from nmt.tokenizer.foreign import load_foreign_tokenizer
from nmt.tokenizer.storage import MANIFEST, save_tokenizer

log = logging.getLogger(__name__)

Flags = dict[str, Any]


def alike(flags: Flags, name: str, default: int | None) -> Any:
    """The value of a size that YANMTT sets for the encoder and the decoder apart."""
    encoder, decoder = (flags.get(f"{side}_{name}", default) for side in ("encoder", "decoder"))
    if encoder and decoder and encoder != decoder:
        refuse(f"decoder_{name}", f"it is {decoder}, and must equal --encoder_{name} ({encoder})")
    return encoder or decoder


def own_model(name: str) -> str:
    """YANMTT's M.pure_model, M.best_dev_bleu.global, M_deploy and M.1000 all lie in the run folder M."""
    parts = re.fullmatch(r"(.+?)(?:_deploy/?|\.best_dev_bleu\..+|(?:\.(\d+))?(?:\.pure_model)?)", name)
    if Path(name).exists() or not parts or not Path(parts[1]).is_dir():
        return name
    if re.search(r"\.best_dev_bleu\.(?!global)", name):
        log.info(f"A run keeps one best model, over all its dev sets. That stands in for {name}.")
    return str(Checkpoints(Path(parts[1])).path(int(parts[2]))) if parts[2] else parts[1]


def model_for(name: str, flags: Flags, default_heads: int) -> str:
    official = name if flags.get("use_official_pretrained") else None
    name = own_model(flags.get("locally_fine_tuned_model_path", name) if official else name)
    if not needs_converting(name):
        return name
    described = {
        "official": official,
        "tokenizer": None if official else flags.get("tokenizer_name_or_path"),
        "heads": alike(flags, "attention_heads", default_heads),
        "activation": flags.get("activation_function", "gelu"),
        "scale_embedding": flags.get("scale_embedding", False),
    }
    path = user_path(name)
    contents = [file_hash(path)] if path.is_file() else []
    inputs = [contents, described, _hashes(described["tokenizer"]), _hashes(deploy_folder_of(path))]
    entry = Cache().entry("yanmtt", inputs, lambda folder: from_yanmtt(name, folder / "model", **described))
    log.info(f"Converted the YANMTT checkpoint {name}. To keep the result, use `nmt convert`.")
    return str(entry / "model")


def tokenizer_for(name: str) -> str:
    if (Path(name) / MANIFEST).is_file():
        return name
    if not Path(name).is_dir():
        raise ConfigError(f"The tokenizer folder {name} does not exist. Make it with create_autotokenizer.sh.")

    def convert(folder: Path) -> None:
        tokenizer = load_foreign_tokenizer(Path(name), "mbart")
        tokenizer = tokenizer if tokenizer.languages else tokenizer.with_languages(["xx"])
        save_tokenizer(tokenizer, folder, tokenizer.languages[0], tokenizer.languages[0])

    return str(Cache().entry("yanmtt", _hashes(name), convert))


def _hashes(folder: str | Path | None) -> list[str]:
    return [file_hash(path) for path in sorted(Path(folder).glob("*")) if path.is_file()] if folder else []


def search_settings(flags: Flags) -> dict[str, float]:
    """The fields of SearchConfig that the flags of train_nmt.py and decode_nmt.py set, or whose defaults differ."""
    settings = {
        "length_penalty": flags.get("length_penalty", 1.0),
        "repetition_penalty": flags.get("repetition_penalty", 1.0),
        "no_repeat_ngram": flags.get("no_repeat_ngram_size", 0),
        "no_source_ngram": flags.get("encoder_no_repeat_ngram_size", 0),
    }
    for end in ("max", "min"):
        if (factor := flags.get(f"{end}_decode_length_multiplier")) is not None:
            settings |= {f"{end}_length": round(-factor)} if factor < 0 else {f"{end}_length_ratio": factor}
    return settings


def language(code: str) -> str:
    """With official models, YANMTT takes the tag itself."""
    return code.strip().removeprefix("<2").removesuffix(">")
