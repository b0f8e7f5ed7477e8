"""Whole tiny models of each published kind: transformers' own tokenizer and weights, in one folder."""

import contextlib
import json
import re

from tests.family_models import save_stock_model
from tests.family_tokenizers import save_family_tokenizer

# The kind of model that goes with each kind of tokenizer.
KINDS = {
    "nllb": "nllb",
    "nllb_legacy": "nllb",
    "m2m_100": "nllb",
    "marian": "marian",
    "marian_multi": "marian",
    "marian_separate": "marian-separate",
    "t5": "t5",
    "mt5": "mt5",
    "byt5": "flan-t5",
    "madlad": "madlad",
    "pegasus": "pegasus",
}
TO_GERMAN, TO_FRENCH, SUMMARIZE = "translate English to German: ", "translate English to French: ", "summarize: "
_T5_TASKS = {"summarization": SUMMARIZE, "translation_en_to_de": TO_GERMAN, "translation_en_to_fr": TO_FRENCH}
MAX_LENGTH = 12


def save_stock_folder(folder, kind, **entries):
    """As in the published ones, some tables have rows to spare, and `t5` names its tasks' prefixes."""
    tokenizer = save_family_tokenizer(folder, kind)
    ids = max(tokenizer.get_vocab().values()) + 1
    if kind == "m2m_100":
        ids = max(tokenizer.lang_token_to_id.values()) + 1 + tokenizer.num_madeup_words
    elif kind == "marian_separate":
        entries["source_vocab_size"] = ids
    elif kind in ("nllb", "t5", "mt5"):
        ids += 2
    if KINDS[kind] in ("t5", "mt5", "flan-t5", "madlad"):  # transformers' KV cache has as many layers as the encoder
        entries["num_decoder_layers"] = 2
    if kind == "t5":
        entries["task_specific_params"] = {task: {"prefix": prefix} for task, prefix in _T5_TASKS.items()}
    save_stock_model(folder, KINDS[kind], ids, **entries)
    generation = json.loads((folder / "generation_config.json").read_text()) | {"max_length": MAX_LENGTH}
    if kind.startswith("marian"):
        generation["bad_words_ids"] = [[ids - 1]]
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return folder


def run_readme(folder, monkeypatch):
    """Runs the code of a folder's README as it stands, and returns the names that it defines."""
    [code] = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.DOTALL)
    with monkeypatch.context() as patch, contextlib.redirect_stdout(None):
        patch.chdir(folder)
        exec(code, names := {})
    return names
