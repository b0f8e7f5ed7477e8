import pytest

import nmt
from nmt.errors import ConfigError, ModelError
from tests.helpers import lines_of, pair, rows, settings, transformers_outputs, write_lines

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


@pytest.mark.parametrize(("beam", "max_length"), [(1, 40), (2, 40), (4, 40), (7, 40), (1, 6), (4, 6), (4, 2)])
def test_search_writes_what_transformers_does(model, trained, beam, max_length):
    expected = transformers_outputs(trained / "model", LINES, num_beams=beam, max_length=max_length)
    assert model.generate(LINES, beam=beam, max_length=max_length) == expected


def test_batch_size_and_window_do_not_change_the_text(model):
    assert model.generate(LINES, batch_size=1) == model.generate(LINES) == list(model.stream(LINES, window=7))


def test_one_output_per_input_in_order_and_blank_for_blank(model, caplog):
    lines = [LINES[0] * 2, "", "dog " * 5000, "A cook.", " \t"]
    outputs = model.generate(lines)
    assert "1 line cut to the length limit before decoding (line 3)" in caplog.text
    assert [bool(output) for output in outputs] == [True, False, True, True, False]
    assert outputs == [model.generate([line])[0] for line in lines]


def test_the_saved_model_reproduces_its_validation_score(model, trained):
    sources, references = map(lines_of, pair("dev").values())
    best = max(row["dev_bleu"] for row in rows(trained, "dev_bleu"))
    assert nmt.evaluate(model.generate(sources), references, "de").values["bleu"] == best > 5


def test_the_tag_chooses_the_language_and_long_outputs_come_out_whole(two_targets):
    assert len(two_targets.info.tokenizer.encode([LONG_TARGET])[0]) >= 60
    assert two_targets.generate(["hello"], target="de") == ["hallo Welt"]
    assert two_targets.generate(["hello"], "en", "fr") == [LONG_TARGET]


def test_outputs_that_hit_the_limit_are_reported(two_targets, caplog):
    two_targets.generate(["hello"], target="fr", max_length=10)
    assert "1 line with output stopped by the length limit (line 1)" in caplog.text


def test_with_several_directions_decoding_refuses_to_guess(two_targets):
    with pytest.raises(ModelError, match=r"en -> de .* en -> fr .* --to"):
        two_targets.generate(["hello"])


def test_an_unknown_language_is_refused_with_the_known_ones(model):
    with pytest.raises(ModelError, match="no language 'trg'; it has en, de"):
        model.generate(LINES, target="trg")


@pytest.mark.parametrize("options", [{"beam": 0}, {"max_length": 1}, {"max_length": 5000}, {"batch_size": 0}])
def test_bad_options_are_refused(model, options):
    with pytest.raises(ConfigError):
        model.generate(LINES, **options)


def test_one_string_is_not_taken_for_a_list_of_characters(model):
    with pytest.raises(ConfigError, match="list of lines"):
        model.generate("A cook.")


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "bf16"), *(pytest.param("cuda", name, marks=pytest.mark.gpu) for name in ("fp32", "bf16", "fp16"))],
)
def test_other_precisions_and_devices_write_nearly_the_same(model, trained, device, precision):
    outputs = nmt.load(trained, device=device, precision=precision).generate(LINES)
    assert nmt.evaluate(outputs, model.generate(LINES), metrics=["chrf"]).values["chrf"] > 85
