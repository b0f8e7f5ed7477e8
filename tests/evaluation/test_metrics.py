import json
import random
import re
import statistics
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from nmt.errors import ConfigError, DataError
from nmt.evaluation.metrics import METRICS, evaluate
from nmt.evaluation.texts import Texts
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


@pytest.mark.parametrize("language", ["en", "en_XX", "eng_Latn", "xx", None])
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

    right = evaluate([reference], [reference], code, METRICS).values
    assert right == pytest.approx(dict.fromkeys(METRICS, 100) | {"ter": 0})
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
    [
        ("zh_CN", "zh"),
        ("zh-Hans", "zh"),
        ("zho", "zh"),
        ("ZH", "zh"),
        ("km_KH", "char"),
        ("de_DE", "13a"),
        ("zho_Hans", "zh"),
        ("zh-CN", "zh"),
        ("cmn", "zh"),
        ("yue_Hant", "zh"),
        ("khm_Khmr", "char"),
        ("bur", "char"),
    ],
)
def test_bleu_tokenizer_follows_the_language(language, expected):
    assert bleu_tokenizer("text", language) == expected


@pytest.mark.parametrize("language", [None, "xx", "lzh"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [("我用 Transformers 训练模型", "zh"), ("ฉันอ่านหนังสือ", "char"), ("The word 书 means book.", "13a"), ("42", "13a")],
)
def test_bleu_tokenizer_follows_the_script_when_the_language_says_nothing(text, expected, language):
    assert bleu_tokenizer(text, language) == expected


@pytest.mark.parametrize("language", ["ja", "jpn", "jpn_Jpan", "ko_KR", "kor_Hang"])
def test_bleu_is_taken_on_characters_when_mecab_is_missing(language, monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ko_mecab.MeCab", None)

    assert bleu_tokenizer("text", language) == "char"


@pytest.mark.parametrize("tokenized", ["The dog runs , and barks .", "The dog ru@@ ns", "▁The ▁dog ▁run s"])
def test_the_side_that_is_tokenized_is_pointed_out_once(tokenized, caplog):
    raw = ["The dog runs, and barks."] * 200

    [note] = evaluate([tokenized] * 200, raw, "en", ["bleu", "chrf"]).notes

    assert note.startswith("The hypotheses look tokenized")
    assert caplog.messages == [note]
    assert evaluate(raw, [tokenized] * 200, "en", "bleu").notes[0].startswith("The references look tokenized")


def test_ordinary_spacing_is_not_taken_for_tokenization():
    lines = ["Vraiment ? Oui : il vient !", "It costs .5 euros.", "Well ... no.", "वह आया ।", "One slip , only."]
    assert not evaluate(lines, lines, metrics="bleu").notes
    assert not evaluate([" ".join(lines)], [" ".join(lines)], metrics="bleu").notes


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


RIGHT = [f"The old baker number {n} sells fresh bread at the market every day." for n in range(8)]
STUMPS = [" ".join(line.split()[:4]) for line in RIGHT]


@pytest.mark.parametrize("blank", ["", " \t", "\u200b\ufeff", None, float("nan")])
def test_a_blank_alternative_is_no_reference(blank):
    scores = evaluate(STUMPS, [[blank, line] for line in RIGHT], "en")

    assert scores.values["bleu"] == pytest.approx(sacrebleu.corpus_bleu(STUMPS, [RIGHT]).score)
    assert scores == evaluate(STUMPS, RIGHT, "en")


def test_a_line_without_any_reference_is_not_scored():
    scores = evaluate(["Invented words.", *STUMPS], [["", " "], *RIGHT], "en", baseline=["", *RIGHT])

    alone = evaluate(STUMPS, RIGHT, "en", baseline=RIGHT)
    assert (scores.values, scores.intervals, scores.p_values) == (alone.values, alone.intervals, alone.p_values)
    assert scores.signatures == {name: f"{signature}|unreferenced:1" for name, signature in alone.signatures.items()}
    with pytest.raises(DataError, match="not blank"):
        evaluate(["a"], [""])


def test_the_command_takes_a_second_file_that_is_blank_where_there_is_no_alternative(tmp_path, cli):
    second = [*[""] * 7, "Bread is sold."]
    hypothesis, *references = (
        write_lines(tmp_path / f"{n}.en", lines) for n, lines in enumerate([STUMPS, RIGHT, second])
    )

    printed = cli("evaluate", "--hypothesis", hypothesis, "--json", *(f"--reference={file}" for file in references))

    oracle = sacrebleu.BLEU()
    expected = oracle.corpus_score(STUMPS, [RIGHT, [line or None for line in second]]).score
    assert json.loads(printed)["bleu"] == pytest.approx(expected)
    assert json.loads(printed)["signatures"]["bleu"] == str(oracle.get_signature())


def test_sides_in_different_unicode_forms_agree_and_sides_in_one_form_stay():
    composed = ["Tôi đã đọc một quyển sách ở thư viện.", "Hôm nay trời rất đẹp và ấm."]
    decomposed = [unicodedata.normalize("NFD", line) for line in composed]

    for outputs, references in [
        (decomposed, composed),
        (composed, decomposed),
        ([composed[0], decomposed[1]], composed),
    ]:
        scores = evaluate(outputs, references, "vi", ["bleu", "chrf", "ter"], sources=references)
        assert scores.values == pytest.approx({"bleu": 100, "chrf": 100, "ter": 0, "source_bleu": 100})
        assert all(signature.endswith("|unicode:nfc") for signature in scores.signatures.values())
    assert evaluate(composed, composed, "vi", "bleu", baseline=decomposed).baseline["bleu"] == pytest.approx(100)

    cut, oracle = [line[:20] for line in decomposed], sacrebleu.CHRF()
    scores = evaluate(cut, decomposed, "vi", "chrf")
    assert scores.values["chrf"] == oracle.corpus_score(cut, [decomposed]).score
    assert scores.signatures["chrf"] == str(oracle.get_signature())


def test_the_defaults_on_a_long_line_are_those_that_take_linear_time():
    words = [f"w{number}" for number in range(20_000)]

    scores = evaluate([" ".join(words[::2])], [" ".join(words)], "de")

    assert list(scores.values) == ["bleu", "chrf", "rouge1", "rouge2", "rougeL"]
    assert scores.values["rougeL"] == pytest.approx(100 * 2 / 3)  # precision 1, recall 1/2
    assert "ter" not in evaluate(["书" * 101], ["书"]).values
    assert evaluate(["a " * 101], ["a " * 101], metrics="ter").values == {"ter": 0}


LINE = st.lists(st.sampled_from(["a", "b", "ab", "(ab)", "ba,", "-b", ".", "abcabca"]), max_size=6).map(" ".join)


@given(st.lists(st.tuples(LINE, LINE.filter(bool), LINE.filter(bool)), min_size=1, max_size=4), st.randoms())
def test_a_resample_scores_what_sacrebleu_gives_for_those_lines(rows, draw):
    texts = Texts([row[0] for row in rows], [list(row[1:]) for row in rows], "de")
    sample = [draw.randrange(len(rows)) for _ in rows]
    outputs, *references = zip(*(rows[line] for line in sample), strict=True)
    oracles = {
        "bleu": sacrebleu.BLEU(),
        "chrf": sacrebleu.CHRF(),
        "chrf++": sacrebleu.CHRF(word_order=2),
        "ter": sacrebleu.TER(),
    }

    for name, oracle in oracles.items():
        expected = oracle.corpus_score(outputs, references).score
        assert METRICS[name].measure(texts).score_of_sample(np.array(sample)) == pytest.approx(expected)


@pytest.mark.parametrize("column", [np.array, iter, lambda lines: pd.Series(lines, index=range(len(lines), 0, -1))])
def test_series_arrays_and_iterators_score_as_lists_do(column):
    more = {"sources": RIGHT[::-1], "baseline": RIGHT}
    columns = {role: column(lines) for role, lines in more.items()}

    assert evaluate(column(STUMPS), column(RIGHT), None, "bleu", **columns) == evaluate(
        STUMPS, RIGHT, None, "bleu", **more
    )
    several = list(zip(RIGHT, STUMPS[::-1], strict=True))
    assert evaluate(STUMPS, column(several)) == evaluate(STUMPS, several)


def test_a_missing_hypothesis_is_an_empty_output():
    outputs = pd.Series([None, float("nan"), pd.NA, *RIGHT[3:]])
    assert evaluate(outputs, RIGHT, metrics="rouge1").values == {"rouge1": pytest.approx(100 * 5 / 8)}


@pytest.mark.parametrize(
    ("hypotheses", "references", "message"),
    [
        (pd.DataFrame({"output": ["a"]}), ["a"], "hypotheses as one column"),
        (["a"], {"reference": ["a"]}, "references as one column"),
        (["a"], [{"de": "a"}], "references of row 1"),
        (["a", "b"], ["a", 7], "Row 2 of the references"),
        ("a", "a", "not as one string"),
    ],
)
def test_what_is_no_column_of_text_is_refused(hypotheses, references, message):
    with pytest.raises(DataError, match=message):
        evaluate(hypotheses, references)


def test_a_function_is_a_metric_with_an_interval_and_a_paired_test():
    def exact_match(hypotheses, references):
        return statistics.mean(100 * (output == text) for output, text in zip(hypotheses, references, strict=True))

    outputs, references = list("abcdefxxxx"), list("abcdefghij")  # with one word a line, ROUGE-1 is exact match
    scores = evaluate(outputs, references, "de", ["rouge1", {"exact": exact_match}], baseline=list("abcxxxxxxx"))

    assert scores.values == {"rouge1": 60, "exact": 60}
    assert scores.intervals["exact"] == pytest.approx(scores.intervals["rouge1"])
    assert scores.p_values["exact"] == pytest.approx(scores.p_values["rouge1"])
    counted = evaluate(["a", "b"], [["a", "c"], "b"], metrics={"count": lambda _, texts: sum(map(len, texts))})
    assert counted.values == {"count": 3}


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ({"bleu": max}, "another name"),
        ({"mine": 3}, "must be a function"),
        ([len], "name"),
        ({"mine": lambda *_: {"score": 1}}, "mine must return one finite number"),
        ({"mine": lambda *_: float("nan")}, "mine must return one finite number"),
    ],
)
def test_a_function_that_cannot_serve_as_a_metric_is_refused(metrics, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(["a"], ["a"], metrics=metrics)
