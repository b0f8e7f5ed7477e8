import json
import random
import re
import statistics
import subprocess
import sys
import unicodedata

import pytest
from rouge_score.rouge_scorer import RougeScorer

from nmt.errors import ConfigError, DataError
from nmt.evaluation.metrics import METRICS, evaluate
from tests.helpers import DATA, lines_of, write_lines

ROUGE = ("rouge1", "rouge2", "rougeL")
# A hypothesis and its reference, which differ in one word or character.
NEAR_MISSES = {
    "de": ("Der Bäcker hat gestern, wie immer, Brot gekauft.", "Der Bäcker hat gestern, wie immer, Öl gekauft."),
    "hi": ("मैं आज अपनी किताब घर पर पढ़ता हूँ।", "मैं कल अपनी किताब घर पर पढ़ता हूँ।"),
    "ru": ("Сегодня я читаю дома новую книгу.", "Сегодня я читаю дома старую книгу."),
    "th": ("วันนี้ฉันอ่านหนังสือที่บ้าน", "วันนี้เขาอ่านหนังสือที่บ้าน"),
    "zh": ("我今天在家里读一本新书。", "我今天在家里读一本旧书。"),
    "ja": ("私は今日コーヒーを飲みます。", "彼は今日コーヒーを飲みます。"),
}


def bleu_tokenizer(text, language):
    signature = evaluate([text], [text], language, ["bleu"]).signatures["bleu"]
    return dict(field.split(":") for field in signature.split("|"))["tok"]


def rouge1(hypothesis, reference, language=None):
    return evaluate([hypothesis], [reference], language, ["rouge1"]).values["rouge1"]


@pytest.mark.parametrize("language", ["de", "zh"])
def test_bleu_and_chrf_match_the_sacrebleu_command(language, tmp_path):
    hypothesis, reference = NEAR_MISSES[language]
    hypotheses, references = [hypothesis, "", reference[:-3]], [reference, hypothesis, reference]
    for name, lines in (("hyp", hypotheses), ("ref", references)):
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    options = f"ref -i hyp -l en-{language} -m bleu chrf -w 6 -f json".split()
    command = subprocess.run(
        [sys.executable, "-m", "sacrebleu", *options], cwd=tmp_path, check=True, capture_output=True
    )

    scores = evaluate(hypotheses, references, language, ["bleu", "chrf"])

    for name, expected in zip(("bleu", "chrf"), json.loads(command.stdout), strict=True):
        assert scores.values[name] == pytest.approx(expected["score"], abs=1e-6)
        assert scores.signatures[name] == expected["signature"]


@pytest.mark.parametrize("language", ["en", "en_XX", "xx", None])
def test_rouge_matches_rouge_score_on_english(language):
    hypotheses = ["The dogs were RUNNING, weren't they?", "snake_case costs $3.50 in the 1990s", "", "..."]
    references = ["They run; the dog was well-fed.", "In the 1990's a snake case cost 3,50", "Nothing came.", "!"]
    scorer = RougeScorer(ROUGE, use_stemmer=True)
    lines = [scorer.score(*pair) for pair in zip(references, hypotheses, strict=True)]

    assert evaluate(hypotheses, references, language, ROUGE).values == pytest.approx(
        {name: 100 * statistics.mean(line[name].fmeasure for line in lines) for name in ROUGE}
    )


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("language", NEAR_MISSES)
def test_every_script_gets_full_marks_when_right_and_partial_credit_when_close(language, named):
    hypothesis, reference = NEAR_MISSES[language]
    code = language if named else None

    assert evaluate([reference], [reference], code).values == pytest.approx(dict.fromkeys(METRICS, 100) | {"ter": 0})
    close = evaluate([hypothesis], [reference], code).values
    assert close.pop("ter") > 0
    assert all(30 < value < 100 for value in close.values())


@pytest.mark.parametrize(
    ("hypothesis", "reference", "expected"),
    [
        ("किताब घर", "कातिब घर", 50),  # the same consonants with other vowel signs
        ("من می\u200cروم", "من می\u200cخورم", 50),  # the same prefix before a non-joiner
        ("ดีมี", "ดูมี", 50),
        ("用GPU训练", "用CPU训练", 75),
        (unicodedata.normalize("NFD", "KÜCHE"), "Küche", 100),
    ],
)
def test_rouge_counts_whole_words_or_graphemes(hypothesis, reference, expected):
    assert rouge1(hypothesis, reference) == pytest.approx(expected)


def test_rouge_does_not_stem_other_languages_as_english():
    assert rouge1("Autos", "Auto", "en") == 100
    assert rouge1("Autos", "Auto", "de") == 0
    assert "stem:no" in evaluate(["Autos"], ["Auto"], "de").signatures["rougeL"]


@pytest.mark.parametrize(
    ("language", "expected"),
    [("zh_CN", "zh"), ("zh-Hans", "zh"), ("zho", "zh"), ("ZH", "zh"), ("km_KH", "char"), ("de_DE", "13a")],
)
def test_bleu_tokenizer_follows_the_language(language, expected):
    assert bleu_tokenizer("text", language) == expected


@pytest.mark.parametrize("language", [None, "xx", "lzh"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [("我用 Transformers 训练模型", "zh"), ("ฉันอ่านหนังสือ", "char"), ("The word 书 means book.", "13a"), ("", "13a")],
)
def test_bleu_tokenizer_follows_the_script_when_the_language_says_nothing(text, expected, language):
    assert bleu_tokenizer(text, language) == expected


@pytest.mark.parametrize("language", ["ja", "jpn", "ko_KR"])
def test_bleu_is_taken_on_characters_when_mecab_is_missing(language, monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ko_mecab.MeCab", None)

    assert bleu_tokenizer("text", language) == "char"


def test_tokenized_input_draws_no_warning(caplog):
    lines = ["this line looks tokenized ."] * 200

    evaluate(lines, lines, "en", ["bleu", "chrf"])

    assert not caplog.records


def test_only_the_metrics_asked_for_are_computed(monkeypatch):
    monkeypatch.setitem(sys.modules, "rouge_score.rouge_scorer", None)  # makes its import fail

    scores = evaluate(["a"], ["a"], metrics=["chrf", "bleu"])

    assert list(scores.values) == list(scores.signatures) == ["chrf", "bleu"]


@pytest.mark.parametrize(
    ("hypotheses", "references", "message"), [(["a", "b"], ["a"], "2 hypotheses against 1"), ([], [], "no lines")]
)
def test_misaligned_or_empty_input_is_refused(hypotheses, references, message):
    with pytest.raises(DataError, match=message):
        evaluate(hypotheses, references)


def test_unknown_metric_is_refused_with_the_nearest_name():
    with pytest.raises(ConfigError, match="Did you mean bleu"):
        evaluate(["a"], ["a"], metrics=["blue"])


def test_several_references_intervals_and_the_paired_test_match_the_sacrebleu_command(tmp_path):
    right, draw = lines_of(DATA / "translate.test.de"), random.Random(0).random
    texts = {
        name: [" ".join(word for word in line.split() if draw() < share) or "x" for line in right]
        for name, share in {"ref1": 1, "ref2": 0.9, "base": 0.78, "ours": 0.8}.items()
    }
    for name, lines in texts.items():
        write_lines(tmp_path / name, lines)
    options = "ref1 ref2 -i base ours -m bleu chrf ter --paired-bs -f text -w 4".split()  # noqa: SIM905
    table = subprocess.check_output([sys.executable, "-m", "sacrebleu", *options], cwd=tmp_path, encoding="utf-8")
    figures, p_values = re.findall(r"([\d.]+) \([\d.]+ ± ([\d.]+)\)", table)[3:], re.findall(r"\(p = ([\d.]+)\)", table)

    references = list(zip(texts["ref1"], texts["ref2"], strict=True))
    scores = evaluate(texts["ours"], references, "de", baseline=texts["base"])

    for name, (score, margin), p_value in zip(("bleu", "chrf", "ter"), figures, p_values, strict=True):
        low, high = scores.intervals[name]
        expected = [float(score), float(margin), float(p_value)]
        assert [scores.values[name], (high - low) / 2, scores.p_values[name]] == pytest.approx(expected, abs=1e-3)
    assert set(evaluate(texts["ours"], references, baseline=texts["ours"]).p_values.values()) == {1}


def test_rouge_lsum_works_by_sentence_and_takes_the_best_reference():
    hypothesis, references = ["The dog ran.", "A cook sang loudly!"], [["A cook sang.", "The dog ran home."], ["No."]]
    scorer = RougeScorer(["rougeL", "rougeLsum"], use_stemmer=True)
    expected = scorer.score_multi(["\n".join(text) for text in references], "\n".join(hypothesis))
    scores = evaluate([" ".join(hypothesis)], [[" ".join(text) for text in references]], "en", list(expected))
    assert scores.values == pytest.approx({name: 100 * score.fmeasure for name, score in expected.items()})
    assert scores.values["rougeL"] < scores.values["rougeLsum"]


def test_copying_shows_as_bleu_against_the_source():
    sources, references = (lines_of(DATA / f"paraphrase.test.{side}") for side in ("src", "tgt"))
    assert evaluate(sources, references, metrics=["bleu"], sources=sources).values["source_bleu"] == pytest.approx(100)
    assert evaluate(references, references, metrics=["bleu"], sources=sources).values["source_bleu"] < 70
