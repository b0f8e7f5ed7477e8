import itertools
from dataclasses import replace

import pytest
from transformers.utils.logging import is_progress_bar_enabled

import nmt
from nmt.editing.saved import Saved
from tests.family_folders import run_readme
from tests.foreign import FAMILIES, save_family
from tests.helpers import as_one_line, lines_of, pair

LINES = [*lines_of(pair("test")["source"])[:8], "The cook </s> sees <2de> a dog."]


@pytest.mark.parametrize("family", ["own", *FAMILIES])
def test_the_readme_of_a_converted_model_writes_what_we_do_in_every_direction(trained, tmp_path, monkeypatch, family):
    folder = trained if family == "own" else tmp_path / "model"
    if family != "own":
        save_family(folder, family)
    saved, greedy = Saved.load(folder), tmp_path / "greedy"
    greedy.mkdir()
    search = replace(saved.info.search, beam=1, max_length=20, min_length=8, force_eos=False)
    Saved(replace(saved.info, search=search), saved.weights).save(greedy)
    bars = is_progress_bar_enabled()

    generate = run_readme(nmt.to_ctranslate2(greedy, tmp_path / "converted"), monkeypatch)["generate"]

    assert is_progress_bar_enabled() == bars
    model = nmt.load(greedy, device="cpu")
    languages = [code for code in model.info.tokenizer.languages if code[:2] in ("en", "de")]
    for direction in list(itertools.product(languages, repeat=2)) or [()]:
        theirs = [as_one_line(text) for text in generate(LINES, *direction)]
        assert theirs == model.generate(LINES, *direction)


def test_the_readme_has_the_models_bans_and_each_tasks_search(trained, tmp_path, monkeypatch):
    saved, folder = Saved.load(trained), tmp_path / "model"
    usual = nmt.load(trained, device="cpu").generate(LINES, beam=1)
    pieces = [saved.info.tokenizer.pieces[i] for i in next(iter(saved.info.tokenizer.encode(usual[:1])))]
    rules = {"suppress_tokens": [pieces[-1:]], "bad_words_ids": [pieces[:2]]}
    search, by_task = replace(saved.info.search, beam=1, max_length=20), {"summarize": {"no_repeat_ngram": 3}}
    folder.mkdir()
    Saved(replace(saved.info, search=search, token_rules=rules, task_search=by_task), saved.weights).save(folder)

    generate = run_readme(nmt.to_ctranslate2(folder, tmp_path / "converted"), monkeypatch)["generate"]

    theirs = [as_one_line(text) for text in generate(LINES, "en", "de")]
    assert usual != theirs == nmt.load(folder, device="cpu").generate(LINES, max_length=20)
    assert "To summarize, add `no_repeat_ngram_size=3`." in (tmp_path / "converted/README.md").read_text("utf-8")
