"""Every key of a model's generation config is honoured as in transformers, or refused by name."""

import json
import shutil
from collections import Counter

import pytest
import transformers

import nmt
from nmt.errors import ModelError
from nmt.models.folder import read_info
from tests.foreign import save_family
from tests.helpers import ROOT, lines_of, own_pair, pair, settings, stock_outputs, stock_pair

LINES = lines_of(pair("test")["source"])[:4]


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    """A random model's folder, and the ids that it writes for the first line."""
    folder = tmp_path_factory.mktemp("bart")
    save_family(folder, "bart")
    tokenizer, stock = stock_pair(changed(folder, folder, max_length=12))
    return folder, stock.generate(**tokenizer(LINES[:1], return_tensors="pt"))[0].tolist()


def changed(folder, copy, **entries):
    if copy != folder:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
    file = copy / "generation_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"_from_model_config": False} | entries))
    return copy


def theirs(folder, **options):
    return [text.replace("\ufffd", "") for text in stock_outputs(*stock_pair(folder), LINES, **options)]


ENTRIES = {
    "special start": lambda ids: {"decoder_start_token_id": 1},
    "ordinary start": lambda ids: {"decoder_start_token_id": 300},
    "own first token": lambda ids: {"forced_bos_token_id": 300},
    "own last token": lambda ids: {"forced_eos_token_id": 300},
    "end tokens": lambda ids: {"eos_token_id": [2, ids[2], ids[-2]], "min_new_tokens": 3},
    "bad words": lambda ids: {"bad_words_ids": [ids[1:3], [ids[-2]], [2]], "renormalize_logits": True},
    "suppressed": lambda ids: {"suppress_tokens": ids[2:4]},
    "suppressed first": lambda ids: {"begin_suppress_tokens": [ids[2]]},
    "new tokens": lambda ids: {"max_new_tokens": 5},
}


@pytest.mark.parametrize("entries", ENTRIES.values(), ids=ENTRIES)
def test_a_key_gives_the_text_of_transformers_and_survives_saving(bart, tmp_path, entries):
    folder = changed(bart[0], tmp_path / "model", **entries(bart[1]))
    model, expected = nmt.load(folder, device="cpu"), theirs(folder)
    assert model.generate(LINES) == expected != nmt.load(bart[0], device="cpu").generate(LINES)
    assert model.generate(LINES, beam=3) == theirs(folder, beam=3)
    saved = nmt.adapt(folder, tmp_path / "saved", positions=128)
    assert nmt.load(saved, device="cpu").generate(LINES) == theirs(saved) == expected


def test_a_model_that_samples_does_so_unless_a_beam_is_asked_for(bart, tmp_path):
    folder = changed(bart[0], tmp_path, do_sample=True, temperature=0.7, num_return_sequences=2)
    model, plain = nmt.load(folder, device="cpu"), nmt.load(bart[0], device="cpu")
    assert list(model.stream(LINES)) == list(plain.stream(LINES, sample=True, temperature=0.7, top_k=50, n_best=2))
    assert model.generate(LINES, beam=1) == plain.generate(LINES)


@pytest.mark.parametrize(
    "entries",
    [
        {"do_sample": True, "num_beams": 2},
        {"typical_p": 0.5, "do_sample": True},
        {"sequence_bias": [[[5], 2.0]]},
        {"suppress_tokens": [10**6]},
        {"decoder_start_token_id": [1, 2]},
    ],
    ids=str,
)
def test_what_cannot_be_followed_is_refused_by_name(bart, tmp_path, entries):
    with pytest.raises(ModelError, match=next(iter(entries))):
        nmt.load(changed(bart[0], tmp_path, **entries), device="cpu").generate(LINES)


def test_no_key_of_transformers_goes_unconsidered():
    source = (ROOT / "nmt" / "models" / "generation_config.py").read_text("utf-8")
    # These change how fast the text comes, or what comes with it.
    harmless = "transformers_ output_ return_ cache assistant lookbehind lookup ngram compile prefill_ batching"
    harmless += " low_memory remove_invalid_values use_mtp speculation_type"
    unnamed = [key for key in vars(transformers.GenerationConfig()) if f'"{key}"' not in source]
    assert [key for key in unnamed if key[0] != "_" and not any(part in key for part in harmless.split())] == []


def test_a_forced_language_tag_is_the_default_target_and_no_more(tmp_path):
    save_family(tmp_path, "mbart50")
    plain, tags = nmt.load(tmp_path, device="cpu"), read_info(tmp_path).tokenizer
    changed(tmp_path, tmp_path, decoder_start_token_id=2, forced_bos_token_id=tags.tag_id("de_DE"), max_length=9)
    model = nmt.load(tmp_path, device="cpu")
    assert model.generate(LINES) == theirs(tmp_path) == plain.generate(LINES, "en", "de", max_length=9)
    assert model.generate(LINES, "en", "fr") == plain.generate(LINES, "en", "fr", max_length=9) != theirs(tmp_path)


def test_fine_tuning_keeps_the_start_and_the_bans_that_its_targets_allow(bart, tmp_path):
    [(frequent, _)] = Counter(read_info(bart[0]).tokenizer.encode(LINES).ids.tolist()).most_common(1)
    entries = {"decoder_start_token_id": 1, "bad_words_ids": [[1], [frequent]], "no_repeat_ngram_size": 3}
    start = changed(bart[0], tmp_path / "start", **entries, forced_bos_token_id=300, guidance_scale=2.0)
    train = [own_pair(tmp_path, LINES, LINES[::-1])]
    result = nmt.finetune(settings(tmp_path / "run", f"model.init={start}", train=train, model={}, tokenizer={}))
    saved = json.loads((result.folder / "model" / "generation_config.json").read_text())
    assert [saved.get(key) for key in (*entries, "forced_bos_token_id", "guidance_scale")] == [1, [[1]], 0, 0, None]


def test_an_earlier_releases_trigram_ban_stays_with_its_summaries(tmp_path):
    folder = changed(ROOT / "tests" / "released" / "0.2.0" / "run" / "model", tmp_path, no_repeat_ngram_size=3)
    record = json.loads((folder / "nmt.json").read_text())
    record["directions"].insert(0, {"source": "en", "target": "en", "task": "summarize"})
    (folder / "nmt.json").write_text(json.dumps(record))
    assert [read_info(folder).search_for(task).no_repeat_ngram for task in ("summarize", "translate")] == [3, 0]
