"""Prefixes, from a corpus through the saved model to the encoder's input."""

import json
import logging
from dataclasses import replace

import pytest

import nmt
from nmt.config.loading import load_config
from nmt.editing.saved import Saved
from nmt.errors import ConfigError
from nmt.generation.generator import SequenceGenerator
from nmt.tokenizer.languages import Direction
from tests.family_folders import SUMMARIZE, TO_FRENCH, TO_GERMAN
from tests.helpers import lines_of, own_pair, settings

EN_DE, EN_FR = Direction("en", "de", "translate"), Direction("en", "fr", "translate")
LINE = "The cook sees a dog."


@pytest.fixture
def read(monkeypatch):
    """The texts that reach the search, which runs as usual."""
    texts, search = [], SequenceGenerator.__call__

    def recording(self, sources, *more):
        texts.extend(self.info.tokenizer.decode(sources))
        return search(self, sources, *more)

    monkeypatch.setattr(SequenceGenerator, "__call__", recording)
    return texts


@pytest.fixture(scope="module")
def with_prefixes(stock_folder, tmp_path_factory):
    """Makes the folder of a model that was trained in these directions, with these prefixes."""
    saved = Saved.load(stock_folder("byt5"))

    def save(prefixes):
        folder = tmp_path_factory.mktemp("model")
        Saved(replace(saved.info, directions=list(prefixes), prefixes=prefixes), saved.weights).save(folder)
        return folder

    return save


def tuning(init, output, train, dev=(), *overrides):
    config = settings(
        output, "train.steps=1", "generate.max_length=4", *overrides, train=train, dev=dev, model={}, tokenizer={}
    )
    return replace(config, model=replace(config.model, init=str(init)))


def test_the_prefix_leads_each_sentence_and_is_no_text_of_the_users(with_prefixes, read):
    model = nmt.load(with_prefixes({EN_DE: ["news: "]}))

    outputs = model.generate(["It rains. We stay.", "42", ""])

    assert read == ["news: It rains.", "news: We stay."]
    assert outputs[1:] == ["42", ""]
    assert "".join(model.cross_attention("Hi", "Ha").source) == "news: Hi</s>"
    assert list(model.score([(LINE, "Ha")])) == list(model.score([(f"news: {LINE}", "Ha")], prefix=""))


def test_length_ratios_go_by_the_text_alone(with_prefixes):
    model = nmt.load(with_prefixes({EN_DE: ["a prefix of some length: "]}))
    search = {"beam": 1, "max_length": 99, "max_length_ratio": 1.0, "min_length_ratio": 1.0}
    [[output]] = model.stream(["abcde"], **search)
    assert output.truncated
    assert len(output.text.encode()) <= 5


@pytest.mark.parametrize(
    ("prefixes", "request_", "expected"),
    [
        ({EN_DE: ["news: "]}, {"prefix": "chat:"}, "chat: "),
        ({EN_DE: ["news: "]}, {"prefix": ""}, ""),
        ({EN_DE: ["<bt> ", ""]}, {}, ""),
        ({EN_DE: ["news: ", "chat: "]}, {"prefix": "chat:"}, "chat: "),
        ({EN_DE: ["news: ", "chat: "]}, {}, None),
        ({EN_DE: [TO_GERMAN], EN_FR: [TO_FRENCH]}, {"target": "fr"}, TO_FRENCH),
        ({EN_DE: [TO_GERMAN], EN_FR: [TO_FRENCH]}, {"source": "en"}, None),
        ({EN_DE: [""], EN_FR: [TO_FRENCH]}, {}, None),
    ],
)
def test_a_prefix_is_chosen_or_asked_for(with_prefixes, read, prefixes, request_, expected):
    model = nmt.load(with_prefixes(prefixes))
    if expected is None:
        with pytest.raises(ConfigError, match="Say which is meant with --prefix"):
            model.generate([LINE], **request_)
    else:
        model.generate([LINE], **request_)
        assert read == [expected + LINE]


def test_a_prefix_brings_its_task(with_prefixes, read, cli):
    folder = with_prefixes(
        {Direction("en", "en", "paraphrase"): ["again: "], Direction("en", "en", "summarize"): [SUMMARIZE]}
    )
    for prefix in ("again:", "summarize:"):
        cli("generate", folder, "--prefix", prefix, stdin=b"It rains. We stay.")
    assert read == ["again: It rains.", "again: We stay.", "summarize: It rains. We stay."]


def test_an_imported_t5_uses_its_own_where_the_languages_match(stock_folder, caplog):
    model, pairs = nmt.load(stock_folder("t5")), [(LINE, "Der Koch")]

    def score(*languages, **prefix):
        return list(model.score(pairs, *languages, **prefix))

    with caplog.at_level(logging.INFO, "nmt"):
        assert score("eng", "de") == score(None, "de") == score(prefix=TO_GERMAN) != score(prefix="")
    assert "Putting the model's prefix 'translate English to German:'" in caplog.text
    assert score("en", "en") == score(prefix=SUMMARIZE)
    assert score() == score("en") == score("en", "es", prefix="") == score(prefix="")
    for languages in (("en", "es"), ("de", "en"), ("fr", "de")):
        with pytest.raises(ConfigError, match="has no prefix for"):
            score(*languages)


def test_file_names_choose_an_imported_t5s_prefix_only_if_they_name_a_target(stock_folder, cli, read, tmp_path):
    files = own_pair(tmp_path, ["The cook runs. The dog runs."], ["Der Koch."])
    for prefix in ([], ["--prefix", "summarize:"]):
        cli("generate", stock_folder("t5"), "--input", files["source"], *prefix)
    cli("evaluate", stock_folder("t5"), "--source", files["source"], "--reference", files["target"])

    whole, summarized, *translated = read
    assert whole == "The cook runs. The dog runs."
    assert summarized.endswith(f" {whole}")
    assert [text.startswith("translate ") for text in translated] == [True, True]


@pytest.mark.parametrize(
    ("described", "expected"),
    [({}, TO_GERMAN), ({"task": "summarize", "target_language": "en"}, SUMMARIZE), ({"prefix": ""}, None)],
)
def test_fine_tuning_a_t5_starts_from_its_prefix(stock_folder, corpus, tmp_path, described, expected):
    shown = nmt.inspect(tuning(stock_folder("t5"), tmp_path, [corpus["train"] | described])).plain
    assert f"after '{expected.strip()}'" in shown if expected else " after '" not in shown


def test_a_prefix_outlives_resuming_editing_and_further_training(stock_folder, corpus, read, tmp_path):
    prefix = "Read this. Then that: "  # two sentences, which must not pass for a paragraph of the user's
    train, dev = corpus["train"], own_pair(tmp_path, [LINE], ["Der Koch."])
    seen = []

    def transform(example, rng):
        seen.append(example.source)
        return example

    config = tuning(stock_folder("byt5"), tmp_path / "a", [train | {"prefix": prefix}], [dev, dev | {"prefix": "own:"}])
    first = nmt.finetune(config, transforms=[transform]).folder
    assert set(read) == {prefix + LINE, f"own: {LINE}"}
    assert set(seen) <= set(lines_of(train["source"]))

    shorter = nmt.adapt(first, tmp_path / "shorter", decoder_layers=[0])
    config = tuning(shorter, tmp_path / "b", [train, corpus["dev"] | {"prefix": "<bt>"}])
    nmt.finetune(config)
    second = nmt.finetune(config, ["train.steps=2"]).folder
    mean = nmt.average([shorter, second], tmp_path / "mean")

    assert nmt.info(shorter).prefixes == {str(EN_DE): [prefix]}
    assert nmt.info(second).prefixes == nmt.info(mean).prefixes == {str(EN_DE): [prefix, "<bt> "]}
    text = json.loads((mean / "nmt.json").read_text())["model"]["training_text"][0]["text"]
    assert text["single_sentences"]
    assert text["long_line"] <= max(map(len, lines_of(train["source"])))
    with pytest.raises(ConfigError, match="Say which is meant with --prefix or `prefix`"):
        nmt.inspect(tuning(mean, tmp_path / "c", [train]))
    with pytest.raises(ConfigError, match=r"For the dev set .* Say which is meant in its `prefix`"):
        nmt.inspect(tuning(shorter, tmp_path / "c", [train, corpus["dev"] | {"prefix": "<bt>"}], [dev]))


def test_an_empty_prefix_declines_the_models_for_good(stock_folder, corpus, cli, read, tmp_path):
    files = "--source", corpus["train"]["source"], "--target", corpus["train"]["target"]
    brief = "train.steps=1", "train.batch_tokens=256", "generate.max_length=4"
    cli("finetune", "--init", stock_folder("t5"), *files, "--prefix", "", "--output", tmp_path, *brief)

    nmt.load(tmp_path).generate([LINE])

    assert read == [LINE]
    assert load_config(tmp_path / "config.yaml").data.train[0].prefix == ""
