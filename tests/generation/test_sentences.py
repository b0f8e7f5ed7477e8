import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.data.sources.text import read_lines
from nmt.generation.sentences import join_sentences, split_sentences, without_marker
from tests.helpers import CORPORA


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("en", "Dr. Smith left on Jan. 5 at 3.5 knots. |Did he? |Yes!"),
        ("en", 'He said "I ran. |I fell." |"Why?" she asked... and left.'),
        ("en", 'He is 5" tall. |She is 6" tall.'),
        ("en", "1. Use ASP.NET or a.com/x?Y=1; it works. 😀"),
        ("en", "Do this: |1. Buy milk |2. Read page 7. |3. Go."),
        ("de", "1. Milch kaufen. |2. Brot kaufen. |3. Am 3. Mai oder 4. Juni gehen."),
        ("de", "Er kam im 19. Jahrhundert und ging im 20. Jahrhundert."),
        ("en", "a man sits . |a dog runs ."),
        ("en", "A title\n|A sentence that\nis wrapped.\n|Another."),
        ("deu_Latn", "Am 3. Mai kam z. B. Hr. Müller. |„Er ging.“ |Gut."),
        ("fr", "« Il part. » |Elle reste."),
        ("el", "Τι κάνεις; |Καλά."),
        ("hi", "यह घर है। |वह पेड़ है।"),
        ("ur", "یہ ہے۔ |وہ ہے؟ |ہاں۔"),
        ("am", "ሰላም ነው፡፡ |እንዴት ነህ። |ደህና"),
        ("km", "ខ្ញុំទៅ។ |គាត់មក។"),
        ("bo", "ང་འགྲོ། |ཁོ་ཡོང་།"),
        ("zh", "他来了。|“她走了？”|“好!|对。”"),
        ("ja", "晴れだ。|「はい。」と言った。|雨だ！"),
        ("en", "A man walks… |A dog runs.[1] |A cat sits.😀 |It naps.* |It wakes.|A hen runs!|It stops."),
        ("en", "A man in approx. 5 feet of water reads java.util.List and St.Louis... I think. |2 men watch."),
        ("de", "Im 19. Jahrhundert gab es den 1. FC Köln nicht. |Er kam 1948. |Gut."),
        ("fr", "Elle voit M. Dupont. |Il part."),
        ("ru", "Это 37 млрд. долл. в год. |Много."),
        ("vi", "Tôi ở TP. Hồ Chí Minh. |Anh ở đâu?"),
        ("ar", "جاء د. أحمد اليوم. |ذهب علي."),
        ("ta", "திரு. மு. கருணாநிதி வந்தார். |அவர் சென்றார்."),
        ("th", "ดร. สมชายเกิด พ.ศ. 2500"),
        ("my", "သူလာသည်၊ ငါသွားသည်။ |ကောင်းသည်။"),
        ("hy", "Նա եկավ: |Նա գնաց։ |Լավ"),
        ("am", "ሰላም ነው:: |ደህና"),
        ("zh", "我看了《你好！李焕英》。|很好。"),
        ("ja", "３．５ドルでＵ．Ｓ．Ａ．に行く。|（すごい！）を見た。"),
        ("xx", "Mr. Smith left. |他来了。|好。"),
    ],
)
def test_sentences_end_where_a_reader_would_end_them(language, marked):
    assert split_sentences(marked.replace("|", ""), language) == [part.strip() for part in marked.split("|")]


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        *(("en", text) for text in ("3. |go home.", "2.1. |Go.", "(a) |Go.", "4) |Go.", "• |Go.", "— |Yes.")),
        *(("en", text) for text in ("|1.5 million came.", "|1984. A year.", "|- 5 degrees.", "|3 men sit.", "|1. 😀")),
        *(("de", text) for text in ("3. |Milch kaufen.", "|3. Oktober: ein Feiertag.")),
        ("cs", "|3. října přišel."),
    ],
)
def test_a_lists_marker_is_told_from_a_number_that_belongs_to_the_sentence(language, marked):
    assert without_marker(marked.replace("|", ""), language) == tuple(marked.split("|"))


def test_a_bar_ends_a_hindi_sentence_and_a_title_does_not():
    assert split_sentences("डॉ. राम आया| वह गया|", "hi") == ["डॉ. राम आया|", "वह गया|"]


def test_thai_is_divided_at_its_spaces_only_when_it_is_longer_than_training_lines():
    sentence = "ผมไปตลาดเมื่อวานนี้ และซื้อปลา"
    assert split_sentences(sentence, "th", long_line=64) == [sentence]
    assert split_sentences(" ".join([sentence] * 4), "th", long_line=64) == [sentence] * 4


@given(st.text("Ab1 .!?;\n\"'()«»。あ他」ก।", max_size=30))
def test_splitting_loses_nothing_but_spaces(text):
    assert "".join("".join(split_sentences(text, "en", long_line=8)).split()) == "".join(text.split())


@pytest.mark.parametrize(
    "marked", ["Er kam. |Gut.", "他来了。|“好。”|对。", "晴れだ。|雨だ。", "왔다. |갔다.", "ผมไป |เขามา"]
)
def test_sentences_are_joined_as_their_script_does(marked):
    assert join_sentences([part.strip() for part in marked.split("|")]) == marked.replace("|", "")


@pytest.mark.corpora
@pytest.mark.parametrize("language", ["am", "ar", "en", "fa", "he", "hi", "ja", "ko", "ru", "si", "ta", "zh"])
def test_joined_news_sentences_come_apart_again(language):
    lines = [line.strip() for line in read_lines(CORPORA / "ntrex" / f"test.{language}.gz")]
    sentences = [line for line in lines if line.endswith((".", "。", "।", "።", "፡፡"))][:400]
    groups = [sentences[start : start + 4] for start in range(0, len(sentences), 4)]
    parts = [part for line in sentences for part in split_sentences(line, language)]
    again = {part for group in groups for part in split_sentences(join_sentences(group), language)}
    assert sum(part in again for part in parts) > 0.95 * len(parts)
