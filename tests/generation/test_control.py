"""Steering the search: a target prefix, terms, ensembles, minimum Bayes risk, diverse outputs and pruning."""

import itertools
import json
import re
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import CHRF
from safetensors.torch import load_file, save_file

import nmt
from nmt.errors import ConfigError, DataError, ModelError
from nmt.generation.chrf import pairwise_chrf
from nmt.generation.kv_cache import KVCache
from tests.foreign import save_family
from tests.helpers import as_one_line, lines_of, pair, stock_pair, write_lines

LINES = lines_of(pair("test")["source"])[:6]
DOG = ["The cook sees a dog.", "A dog sees the old cook today.", "The teacher sees a cat."]
TERMS = {"dog": "Wauwau", "cook": "Chef de Cuisine"}


@pytest.fixture(scope="module")
def model(trained):
    return nmt.load(trained, device="cpu")


@pytest.fixture(scope="module")
def other(trained, tmp_path_factory):
    """The folder of a model with the same tokenizer and other opinions."""
    folder = shutil.copytree(trained / "model", tmp_path_factory.mktemp("other") / "model")
    noise = torch.Generator().manual_seed(0)
    weights = load_file(folder / "model.safetensors")
    shaken = {name: x + 0.02 * torch.randn(x.shape, generator=noise) for name, x in weights.items()}
    save_file(shaken, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def texts(results):
    return [[output.text for output in best] for best in results]


def chrf(hypothesis, reference):
    return CHRF().sentence_score(hypothesis, [reference]).score


def has_words(text, words):
    return re.search(rf"(?<!\w){words}(?!\w)", text) is not None


@pytest.mark.parametrize("beam", [1, 3])
def test_a_target_prefix_is_continued_as_transformers_continues_decoder_input_ids(model, trained, beam):
    tokenizer, stock = stock_pair(trained / "model")
    prefixes, expected = ["Heute", "", "Der alte Koch sieht", "Xy"], []
    for line, prefix in zip(LINES, prefixes, strict=False):
        begun = [stock.config.decoder_start_token_id, *tokenizer(prefix, add_special_tokens=False).input_ids]
        inputs = tokenizer(line, return_tensors="pt")
        [ids] = stock.generate(**inputs, decoder_input_ids=torch.tensor([begun]), num_beams=beam)
        expected.append(as_one_line(tokenizer.decode(ids, skip_special_tokens=True)))
    assert model.generate(LINES[:4], target_prefix=prefixes, beam=beam) == expected


def test_a_target_prefix_leads_a_line_and_not_each_sentence(model):
    paragraph, [first, second] = " ".join(DOG[:2]), model.generate(DOG[:2], target_prefix=["Heute", None])
    led = model.generate([paragraph, "", "42"], target_prefix="Heute")
    assert led[:2] == [f"{first} {second}", ""]
    assert led[2].startswith("Heute")
    assert model.generate([paragraph], target_prefix=f"{first} Nie")[0].startswith(f"{first} Nie")


def test_a_target_prefix_past_the_length_limit_is_flagged(model):
    [[output]] = model.stream(DOG[:1], target_prefix="Der Koch " * 20, max_length=8)
    assert output.truncated
    assert ("Der Koch " * 20).startswith(output.text)


@pytest.mark.parametrize("count", [0, 2, 4])
def test_target_prefixes_must_be_as_many_as_the_lines(model, count):
    with pytest.raises(DataError, match=f"{count} target prefixes"):
        model.generate(DOG, target_prefix=["Der"] * count)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beam": 1, "no_repeat_ngram": 1},
        {"n_best": 3, "target_prefix": "Heute"},
        {"sample": True, "n_best": 2},
        {"mbr": 3},
        {"diverse": True, "n_best": 2},
    ],
    ids=str,
)
def test_every_output_has_its_terms_and_ends_at_any_batch_size(model, options):
    found = list(model.stream(DOG, terms=TERMS, **options))
    for output in [*found[0], *found[1]]:
        assert has_words(output.text, "Wauwau")
        assert has_words(output.text, "Chef de Cuisine")
        assert not output.truncated
        assert len(output.text.split()) < 20
    assert texts(found) == texts(model.stream(DOG, terms=TERMS, batch_size=1, **options))
    assert texts(found)[2] == texts(model.stream(DOG, **options))[2]


def test_a_term_goes_to_its_own_sentence_and_one_that_is_there_changes_nothing(model):
    with_term, plain = model.generate(DOG[:1], terms=TERMS)[0], model.generate(DOG[2:])[0]
    assert model.generate([f"{DOG[2]} {DOG[0]}"], terms=TERMS) == [f"{plain} {with_term}"]
    assert model.generate(DOG[2:], terms={"cat": ["Mieze", plain.split()[1]]}) == [plain]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Dog and DOG, but no dogs or hotdog.", {"Wauwau"}),
        ("They see us, not a hot-dog stand.", {"Wurst"}),
        ("The US has an Apple.", {"USA", "Firma"}),
        ("An apple.", {"Obst"}),
        ("这是狗吗", {"犬"}),
    ],
)
def test_a_term_applies_to_whole_words_with_its_capitals_and_the_longest_wins(model, line, expected):
    terms = {"dog": "Wauwau", "hot-dog": "Wurst", "US": "USA", "Apple": "Firma", "apple": "Obst", "狗": "犬"}
    [output] = model.generate([line], terms=terms)
    assert {target for target in terms.values() if target in output} == expected


def test_a_term_that_does_not_fit_is_reported(model, caplog):
    [_, [output]] = model.stream([DOG[2], DOG[0]], terms={"dog": "Donaudampfschifffahrt"}, max_length=5)
    assert output.truncated
    assert re.search(r"1 line with a term missing.*\(line 2\)", caplog.text)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("terms.txt", "\ufeffdog \t Wauwau\r\n\r\ncook\tChef de Cuisine\r\n"),
        ("terms.csv", 'Source;Target\ndog;Wauwau\ncook;"Chef de Cuisine"\n'),
        ("terms.tsv", "German\tfr\ten\nWauwau\tchien\tdog\nChef de Cuisine\tchef\tcook\n"),
    ],
)
def test_the_commands_read_a_glossary_as_people_save_it(model, trained, cli, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    lines, saved = [*DOG, "The source."], tmp_path / "out.de"
    source, expected = write_lines(tmp_path / "a.en", lines), model.generate(lines, terms=TERMS)
    cli("generate", trained, "--input", source, "--terms", tmp_path / name, "--output", write_lines(saved, []))
    assert lines_of(saved) == expected
    write_lines(saved, [])
    files = "--source", source, "--reference", write_lines(tmp_path / "a.de", expected), "--output", saved
    cli("evaluate", trained, *files, "--terms", tmp_path / name)
    assert lines_of(saved) == expected


@pytest.mark.parametrize(("rows", "cause"), [(["dog\tWauwau", "cook\t"], "Row 2 .* only 'cook'"), ([], "no terms")])
def test_half_a_term_and_an_empty_glossary_are_refused(model, tmp_path, rows, cause):
    with pytest.raises(DataError, match=cause):
        model.generate(DOG, terms=write_lines(tmp_path / "terms.tsv", rows))


def test_an_ensemble_follows_and_scores_by_the_mean_of_its_models_probabilities(model, trained, other):
    (tokenizer, first), (_, second) = stock_pair(trained / "model"), stock_pair(other)
    expected, sums = [], []
    for line in LINES[:3]:
        inputs, ids, total = tokenizer(line, return_tensors="pt"), [first.config.decoder_start_token_id], 0.0
        while ids[-1] != tokenizer.eos_token_id and len(ids) < 30:
            each = [stock(**inputs, decoder_input_ids=torch.tensor([ids])).logits[0, -1] for stock in (first, second)]
            best, token = torch.stack(each).softmax(-1).mean(0).max(0)
            ids, total = [*ids, int(token)], total + float(best.log())
        expected.append(tokenizer.decode(ids, skip_special_tokens=True))
        sums.append(total)
    ensemble = nmt.load(trained, ensemble=[other], device="cpu")
    found = [best[0] for best in ensemble.stream(LINES[:3], beam=1, length_penalty=0, max_length=30)]
    assert [output.text for output in found] == expected
    assert [output.score for output in found] == pytest.approx(sums, abs=1e-3)
    scores = ensemble.score(zip(LINES[:3], expected, strict=True))
    assert [score.log_probability for score in scores] == pytest.approx(sums, abs=1e-3)


def test_an_ensemble_of_other_tokenizers_is_refused(trained, cli, tmp_path):
    save_family(tmp_path / "bart", "bart")
    assert "another tokenizer" in cli("generate", trained, "--ensemble", tmp_path / "bart", fails=True)
    with pytest.raises(ModelError, match="another tokenizer"):
        nmt.load(tmp_path / "bart", ensemble=trained)


@given(st.lists(st.text("ab é𝄞", max_size=12), min_size=1, max_size=4))
def test_pairwise_chrf_is_sacrebleus(some):
    expected = [[chrf(hypothesis, reference) for reference in some] for hypothesis in some]
    np.testing.assert_allclose(pairwise_chrf(some), expected, atol=1e-4)


def test_mbr_takes_the_outputs_that_agree_best_with_the_samples(model):
    samples = texts(model.stream(LINES[:3], sample=True, epsilon=0.02, n_best=6))
    searched = texts(model.stream(LINES[:3], n_best=4))
    for best, own, beams in zip(model.stream(LINES[:3], mbr=6, n_best=2), samples, searched, strict=True):
        gains = {text: np.mean([chrf(text, sample) for sample in own]) for text in own + beams}
        assert [output.score for output in best] == pytest.approx(sorted(gains.values(), reverse=True)[:2])
        assert [output.score for output in best] == pytest.approx([gains[output.text] for output in best])


@pytest.mark.parametrize("epsilon", [0.005, 0.05])
def test_epsilon_sampling_draws_the_likely_tokens_alone(model, trained, epsilon):
    tokenizer, stock = stock_pair(trained / "model")
    start = torch.tensor([[stock.config.decoder_start_token_id]])
    likely = stock(**tokenizer("dog", return_tensors="pt"), decoder_input_ids=start).logits[0, 0].softmax(-1) >= epsilon
    drawn = texts(model.stream(["dog"] * 8, sample=True, n_best=250, max_length=2, epsilon=epsilon))
    expected = tokenizer.batch_decode(likely.nonzero(), skip_special_tokens=True)
    assert set(itertools.chain(*drawn)) == set(map(as_one_line, expected))


def test_diverse_outputs_differ_far_more_than_an_n_best_list(model, trained, cli):
    def likeness(lists):
        return [chrf(*both) for best in lists for both in itertools.combinations(best, 2)]

    rows = cli("generate", trained, "--n-best", 5, "--diverse", "--json", stdin="\n".join(LINES[:3]).encode())
    diverse = [[entry["text"] for entry in json.loads(row)["n_best"]] for row in rows.splitlines()]
    assert diverse == texts(model.stream(LINES[:3], n_best=5, diverse=True, batch_size=1))
    assert [len(set(best)) for best in diverse] == [5] * 3
    assert all(plain in best for plain, best in zip(model.generate(LINES[:3]), diverse, strict=True))
    assert np.mean(likeness(diverse)) < np.mean(likeness(texts(model.stream(LINES[:3], n_best=5)))) - 10


def test_fast_leaves_out_rows_but_keeps_an_n_best_list_whole(model, trained, monkeypatch):
    rows, step = [], KVCache.step
    monkeypatch.setattr(KVCache, "step", lambda cache, tokens: (rows.append(len(tokens)), step(cache, tokens)))
    lines, fast = lines_of(pair("test")["source"])[:30], nmt.load(trained, fast=True, precision="fp32", device="cpu")
    exact, all_rows = model.generate(lines), sum(rows)
    pruned = fast.generate(lines)
    assert sum(rows) - all_rows < 0.9 * all_rows
    assert sum(one == another for one, another in zip(exact, pruned, strict=True)) >= 27
    assert pruned[:6] == fast.generate(lines[:6], batch_size=1)
    assert texts(fast.stream(LINES, n_best=4)) == texts(model.stream(LINES, n_best=4))


@pytest.mark.parametrize(
    "options",
    [{"mbr": 1000}, {"mbr": 2, "n_best": 3}, {"mbr": 2, "sample": False}, {"diverse": True}, {"epsilon": 0.1}],
    ids=str,
)
def test_options_that_make_no_sense_together_are_refused(model, options):
    with pytest.raises(ConfigError):
        model.stream(LINES, **options)
