import itertools
import math
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

import nmt
from nmt.errors import ConfigError, DataError, ModelError
from nmt.generation.choice import best_tokens
from nmt.generation.streaming import Pause
from tests.helpers import SEARCHES, lines_of, pair, rows, settings, stock_pair, transformers_outputs, write_lines

LINES = lines_of(pair("test")["source"])[:40]
LONG_TARGET = " ".join(f"w{number}" for number in range(30))


@pytest.fixture(scope="module")
def model(trained):
    return nmt.load(trained, device="cpu")


@pytest.fixture(scope="module")
def two_targets(tmp_path_factory):
    """A model that has memorized one source with a short German output and a long French one."""
    folder = tmp_path_factory.mktemp("two")
    source, outputs = write_lines(folder / "a.en", ["hello"]), {"de": "hallo Welt", "fr": LONG_TARGET}
    train = [{"source": source, "target": write_lines(folder / f"a.{code}", [text])} for code, text in outputs.items()]
    overrides = "train.steps=150", "train.lr=0.01", "model.dropout=0", "tokenizer.vocab_size=290"
    return nmt.load(nmt.finetune(settings(folder / "run", *overrides, train=train)), device="cpu")


@pytest.mark.parametrize(
    "options",
    [*SEARCHES, {"beam": 7}, {"beam": 1, "max_length": 6}, {"max_length": 2}, {"min_length": 90, "max_length": 99}],
    ids=str,
)
def test_search_writes_what_transformers_does(model, trained, options):
    assert model.generate(LINES, **options) == transformers_outputs(trained / "model", LINES, **options)


def test_n_best_lists_and_their_scores_are_those_of_transformers(model, trained):
    tokenizer, stock = stock_pair(trained / "model")
    inputs = tokenizer(LINES, return_tensors="pt", padding=True)
    theirs = stock.generate(**inputs, num_return_sequences=3, output_scores=True, return_dict_in_generate=True)
    ours = [output for best in model.stream(LINES, n_best=3) for output in best]
    assert [output.text for output in ours] == tokenizer.batch_decode(theirs.sequences, skip_special_tokens=True)
    assert [output.score for output in ours] == pytest.approx(theirs.sequences_scores.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"max_length_ratio": 0.6}, {"min_length_ratio": 1.5}, {"sample": True, "top_p": 0.9}], ids=str
)
def test_batches_and_pauses_do_not_change_the_text(model, options):
    paused = [best[0].text for best in model.stream([*LINES[:7], Pause.PAUSE, Pause.PAUSE, *LINES[7:]], **options)]
    assert model.generate(LINES, batch_size=1, **options) == model.generate(LINES, **options) == paused


def test_relative_limits_follow_each_inputs_own_length(model):
    for line, ids in zip(LINES[:8], model.info.tokenizer.encode(LINES), strict=False):
        assert model.generate([line], max_length_ratio=0.5) == model.generate(
            [line], max_length=math.ceil(len(ids) / 2 + 1)
        )
        assert model.generate([line], min_length_ratio=2) == model.generate([line], min_length=2 * len(ids) + 4)


@pytest.mark.parametrize("options", [{}, {"temperature": 2.0, "top_k": 4}, {"temperature": 1.5, "top_p": 0.7}], ids=str)
def test_samples_follow_the_distribution_that_transformers_draws_from(model, trained, options):
    tokenizer, stock = stock_pair(trained / "model")
    wanted = {"do_sample": True, "num_beams": 1, "top_k": 0, "max_length": 2, "output_scores": True} | options
    result = stock.generate(**tokenizer(["dog"], return_tensors="pt"), **wanted, return_dict_in_generate=True)
    expected = Counter()
    for token, probability in enumerate(result.scores[0][0].softmax(-1).tolist()):
        text = tokenizer.decode([token], skip_special_tokens=True).replace("\ufffd", "")
        expected[re.sub("[\r\n]", " ", text)] += probability
    drawn = Counter(
        o.text for best in model.stream(["dog"] * 40, sample=True, n_best=100, max_length=2, **options) for o in best
    )
    assert all(expected[text] > 0 for text in drawn)
    assert max(abs(drawn[text] / 4000 - share) for text, share in expected.items()) < 0.025


def test_a_seed_fixes_the_samples(model):
    first, again, other = (model.generate(LINES, sample=True, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert model.generate(LINES, sample=True, top_k=1) == model.generate(LINES, beam=1)


def test_the_shortcut_to_the_best_tokens_finds_what_topk_does():
    scores = torch.randn(8, 4, 9001, generator=torch.Generator().manual_seed(0))
    scores[0, 0, -3:], scores[1, 1, 130:138] = torch.tensor([7, 8, 9]), torch.arange(10, 18)
    torch.testing.assert_close(best_tokens(scores, 8), tuple(scores.topk(8)))


def test_scores_vectors_and_attention_are_those_of_transformers(model, trained):
    tokenizer, stock = stock_pair(trained / "model", attn_implementation="eager")
    sources, targets = LINES[:3], lines_of(pair("test")["target"])[:3]
    scores, vectors = list(model.score(zip(sources, targets, strict=True))), model.embed(sources)
    for source, target, score, vector in zip(sources, targets, scores, vectors, strict=True):
        ids = torch.tensor([[stock.config.decoder_start_token_id, *tokenizer(target).input_ids[:-1]]])
        inputs = tokenizer(source, return_tensors="pt")
        theirs = stock(**inputs, decoder_input_ids=ids[:, :-1], labels=ids[:, 1:], output_attentions=True)
        assert (score.log_probability, score.tokens) == pytest.approx(
            (-theirs.loss.item() * score.tokens, ids.numel() - 1), abs=1e-3
        )
        assert vector == pytest.approx(theirs.encoder_last_hidden_state[0].mean(0).numpy(), abs=1e-4)
        assert model.cross_attention(source, target).weights == pytest.approx(
            torch.cat(theirs.cross_attentions).numpy(), abs=1e-4
        )


def test_streaming_reads_only_a_window_ahead(model):
    lines = itertools.chain(["A cook."], itertools.repeat(""))
    assert next(model.stream(lines))[0].text


def test_nothing_in_gives_nothing_out(model):
    assert (model.generate([]), model.generate([""]), list(model.score([])), model.embed([]).shape) == (
        [],
        [""],
        [],
        (0, 64),
    )


def test_one_output_per_input_in_order_and_blank_for_blank(model, caplog):
    lines = [LINES[0] * 2, "", "dog " * 5000, "A cook.", " \t"]
    outputs = model.generate(lines)
    assert "1 line cut to the model's positions (line 3)" in caplog.text
    assert [bool(output) for output in outputs] == [True, False, True, True, False]
    assert outputs == [model.generate([line])[0] for line in lines]


def test_the_saved_model_reproduces_its_validation_score(model, trained):
    sources, references = map(lines_of, pair("dev").values())
    best = max(row["dev_bleu"] for row in rows(trained, "dev_bleu"))
    assert nmt.evaluate(model.generate(sources), references, "de").values["bleu"] == best > 5


def test_the_tag_chooses_the_language_and_long_outputs_come_out_whole(two_targets):
    assert len(two_targets.info.tokenizer.encode([LONG_TARGET]).ids) >= 60
    assert two_targets.generate(["hello"], target="de") == ["hallo Welt"]
    assert two_targets.generate(["hello"], "en", "fr") == [LONG_TARGET]


def test_outputs_that_hit_the_limit_are_reported(two_targets, caplog):
    two_targets.generate(["hello"], target="fr", max_length=10)
    assert "1 line with output stopped by the length limit, which --max-length sets (line 1)" in caplog.text


def test_with_several_directions_decoding_refuses_to_guess(two_targets):
    with pytest.raises(ModelError, match=r"en -> de .* en -> fr .* --to"):
        two_targets.generate(["hello"])


def test_an_unknown_language_is_refused_with_the_known_ones(model):
    with pytest.raises(ModelError, match="no language 'trg'; it has en, de"):
        model.generate(LINES, target="trg")


@pytest.mark.parametrize(
    "options",
    [
        {"beam": 0},
        {"max_length": 1},
        {"max_length": 5000},
        {"batch_size": 0},
        {"bean": 2},
        {"beam": "2"},
        {"top_k": 5},
        {"n_best": 2},
        {"min_length": 900},
        {"sample": True, "beam": 3},
    ],
)
def test_bad_options_are_refused(model, options):
    with pytest.raises(ConfigError):
        model.generate(LINES, **options)


def test_one_string_is_not_taken_for_a_list_of_characters(model):
    with pytest.raises(DataError, match="list of lines"):
        model.generate("A cook.")


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "bf16"), *(pytest.param("cuda", name, marks=pytest.mark.gpu) for name in ("fp32", "bf16", "fp16"))],
)
def test_other_precisions_and_devices_write_nearly_the_same(model, trained, device, precision):
    outputs = nmt.load(trained, device=device, precision=precision).generate(LINES)
    assert nmt.evaluate(outputs, model.generate(LINES), metrics=["chrf"]).values["chrf"] > 85


def test_scores_that_are_not_numbers_are_an_error_and_not_blank_lines(trained):
    broken = nmt.load(trained, device="cpu")
    broken.transformer.decoder.layer_norm.bias[0] = torch.nan
    with pytest.raises(ModelError, match="not numbers"):
        broken.generate(LINES)


@pytest.mark.parametrize("missing", [None, math.nan, pd.NA])
def test_a_missing_value_gets_a_blank_output_of_its_own(model, missing):
    first, second = model.generate(LINES[:2])
    assert model.generate([LINES[0], missing, LINES[1]]) == [first, "", second]
    assert list(model.score([(LINES[0], missing)])) == list(model.score([(LINES[0], "")]))


@pytest.mark.parametrize("column", [np.array, lambda lines: pd.Series(lines, index=[7, 3, 5])], ids=["array", "series"])
def test_arrays_and_series_are_read_row_by_row(model, column):
    lines = LINES[:3]
    assert model.generate(column(lines)) == model.generate(lines)
    assert (model.embed(column(lines)) == model.embed(lines)).all()
    assert list(model.score(np.array([lines, lines]).T)) == list(model.score(zip(column(lines), lines, strict=True)))


@pytest.mark.parametrize("table", [dict, pd.DataFrame])
def test_a_tables_column_names_are_never_taken_for_its_text(model, table):
    columns = table({"en": LINES[:2], "de": LINES[:2]})
    for call in (model.generate, model.stream, model.embed):
        with pytest.raises(DataError, match=r"one column.*table\['en'\]"):
            call(columns)
    with pytest.raises(DataError, match=r"zip\(sources, targets\)"):
        model.score(columns)


def test_a_row_that_is_not_text_is_named(model):
    with pytest.raises(DataError, match="Row 2 of the input is int"):
        model.generate(["A cook.", 7])
    with pytest.raises(DataError, match="Row 2 is no pair"):
        list(model.score([("a", "b"), {"en": "a", "de": "b"}]))
