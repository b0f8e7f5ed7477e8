"""Adding languages and subwords, and trimming, for the tokenizers and token tables of other families."""

import pytest
import torch

from nmt.config.search import SearchConfig
from nmt.editing import vocabulary
from nmt.editing.saved import Saved
from nmt.errors import ConfigError
from nmt.models.info import ModelInfo
from nmt.models.weights import OUTPUT_MATRIX, TABLE
from nmt.tokenizer.foreign import load_foreign_tokenizer
from tests.family_models import load_ours, save_stock_model
from tests.family_tokenizers import ARCHITECTURES, save_family_tokenizer
from tests.helpers import write_lines

MODEL_KINDS = {"nllb": "nllb", "m2m_100": "nllb", "marian_multi": "marian", "madlad": "madlad", "pegasus": "pegasus"}
TEXT = ["ŋaŋa the dog", "the ŋaŋa dog", "ŋaŋa"] * 2


def saved_model(folder, family):
    save_family_tokenizer(folder / "tokenizer", family)
    tokenizer = load_foreign_tokenizer(folder / "tokenizer", ARCHITECTURES[family])
    save_stock_model(folder / "model", MODEL_KINDS.get(family, "t5"), len(tokenizer))
    model = load_ours(folder / "model")
    return Saved(ModelInfo(model.config, tokenizer, [], 64, SearchConfig()), dict(model.state_dict()))


def rows(model, ids):
    return torch.cat([model.weights[name][ids] for name in (TABLE, OUTPUT_MATRIX) if name in model.weights], dim=-1)


@pytest.mark.parametrize(
    ("family", "tag"),
    [("nllb", "gsw_Latn"), ("m2m_100", "__gsw__"), ("marian_multi", ">>gsw<<"), ("madlad", "<2gsw>")],
)
def test_a_new_language_starts_as_its_relative(tmp_path, family, tag):
    before = saved_model(tmp_path, family)
    old, after = before.info.tokenizer, vocabulary.add_languages(before, {"gsw": "de"})
    assert after.info.tokenizer.pieces == [*old.pieces, tag]
    assert rows(after, -1).equal(rows(before, old.tag_id(old.language("de"))))
    with pytest.raises(ConfigError, match="already"):
        vocabulary.add_languages(before, {"ger": None})
    assert len(vocabulary.add_languages(before, {"de_CH": "de"}).info.tokenizer) == len(old) + 1


@pytest.mark.parametrize("family", MODEL_KINDS)
def test_new_subwords_shorten_the_text_and_trimming_keeps_its_rows(tmp_path, family):
    before, text = saved_model(tmp_path, family), write_lines(tmp_path / "a.en", TEXT)
    grown = vocabulary.add_subwords(before, [text], 8)
    old, new = before.info.tokenizer, grown.info.tokenizer
    assert new.pieces[: len(old)] == old.pieces
    assert new.decode(new.encode(TEXT)) == TEXT
    assert len(new.encode(TEXT).ids) < len(old.encode(TEXT).ids)
    trimmed = vocabulary.trim(grown, [text])
    assert len(trimmed.info.tokenizer) < len(new) - 50
    for small, large in ((trimmed.info.tokenizer, new), (trimmed.info.tokenizer.target_side, new.target_side)):
        assert rows(trimmed, small.encode(TEXT).ids).equal(rows(grown, large.encode(TEXT).ids))


@pytest.mark.parametrize(("family", "name"), [("byt5", "ByT5"), ("marian_separate", "separate source and target")])
def test_edits_that_cannot_hold_are_refused_by_name(tmp_path, family, name):
    model, text = saved_model(tmp_path, family), write_lines(tmp_path / "a.en", TEXT)
    with pytest.raises(ConfigError, match=name):
        vocabulary.add_subwords(model, [text], 8)
    with pytest.raises(ConfigError, match=name):
        vocabulary.trim(model, [text])
