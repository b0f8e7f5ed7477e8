"""What the routes answer."""

import re
from urllib.parse import quote, urlencode

import lxml.html
import numpy as np
import pytest
from libretranslatepy import LibreTranslateAPI

import nmt
from nmt.errors import ConfigError
from nmt.serving.access import Access
from nmt.serving.catalog import Catalog
from nmt.serving.languages import detect_language, language_name, public_codes
from nmt.serving.markup import Html
from nmt.tokenizer.languages import Direction
from tests.family_folders import SUMMARIZE, TO_FRENCH, save_stock_folder
from tests.serving.harness import SENTENCES, recast, serving

ONE, TWO, THREE = SENTENCES[:3]
GERMAN = "Gestern hat der nette Gast die Tasse gewählt."


def test_a_libretranslate_client_library_works(model, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving({"en-de": model}, Access("sesame")) as client:
        library = LibreTranslateAPI(client.url, api_key="sesame")
        assert library.languages() == [
            {"code": "en", "name": "English", "targets": ["de"]},
            {"code": "de", "name": "German", "targets": []},
        ]
        assert [library.translate(TWO, source, "de") for source in ("en", "auto")] == model.generate([TWO]) * 2
        assert [library.detect(text)[0]["language"] for text in (THREE, GERMAN)] == ["en", "de"]


def test_every_kind_of_body_gives_the_same_text(client):
    fields = {"q": "Größe 😀 ½", "source": "de", "target": "de"}  # within one language, the text comes back as it is
    parts = (f'--B\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{text}\r\n' for name, text in fields.items())
    replies = [
        client.send("/translate", fields),
        client.send("/translate", urlencode(fields)),
        client.send("/translate", f"q={fields['q']}&source=de&target=de".encode()),
        client.send(
            "/translate", f"{''.join(parts)}--B--".encode(), {"Content-Type": "multipart/form-data; boundary=B"}
        ),
        client.send(f"/translate?{urlencode(fields)}", b""),
    ]
    assert [reply.json for reply in replies] == [{"translatedText": fields["q"]}] * 5


def test_a_list_gets_lists(client, model):
    answer = client.translate([TWO, "", THREE], source="auto", alternatives=2).json
    best = [[output.text for output in outputs] for outputs in model.stream([TWO, "", THREE], n_best=3)]
    assert answer["translatedText"] == [texts[0] for texts in best]
    assert answer["alternatives"] == [texts[1:] for texts in best]
    assert [found["language"] for found in answer["detectedLanguage"]] == ["en"] * 3
    repeated = client.send("/translate", f"q={quote(TWO)}&q={quote(THREE)}&target=de").json
    assert repeated == {"translatedText": model.generate([TWO, THREE])}
    assert client.translate([]).json == {"translatedText": []}


def test_line_ends_blank_lines_and_indentation_are_kept(client, model):
    first, second = model.generate([f"{ONE} {TWO}", THREE])
    answer = client.translate(f"\ufeff{ONE} {TWO}\r\n\r\n\t{THREE} \n42\n", source="EN", target="de-DE").json
    assert answer == {"translatedText": f"{first}\r\n\r\n\t{second} \n42\n"}


def test_auto_chooses_among_sources_and_leaves_the_target_language_alone(client, models):
    answer = client.translate(GERMAN, source="auto", target="en").json
    assert answer["translatedText"] == models["de-en"].generate([GERMAN])[0]
    assert answer["detectedLanguage"]["language"] == "de" and 50 < answer["detectedLanguage"]["confidence"] <= 100
    assert client.translate(GERMAN, source="auto").json["translatedText"] == GERMAN
    assert detect_language(GERMAN, ["en", "fr", "de_CH"]).language == "de_CH"


def test_a_language_that_the_detector_lacks_is_not_mistaken_for_the_target():
    assert detect_language(GERMAN, ["pdc"], "de").language == "pdc"
    with pytest.raises(ConfigError, match="State the source"):
        detect_language(GERMAN, ["pdc", "shp"], "de")


def test_html_keeps_its_markup_and_its_code(client, model):
    page = '<p class="a">{}</p><!-- Note --><code>{}</code> {} <b translate="no">Ann</b><br>1 &lt; 2'
    first, second = model.generate([ONE, TWO])
    answer = client.translate(page.format(ONE.replace(" ", "\n  "), ONE, TWO), format="html").json
    assert answer["translatedText"] == page.format(first, ONE, second)
    whole = client.translate(f"<!DOCTYPE html><html><head><title>{ONE}</title></head></html>", format="html").json
    assert whole["translatedText"] == f"<!DOCTYPE html>\n<html><head><title>{first}</title></head></html>"


@pytest.mark.parametrize(
    ("page", "outputs", "written"),
    [
        (
            "A <b>dog</b> runs <a><i>home</i></a>.",
            ["Ein Hund rennt nach Hause.", "Ein.", "Hund.", "Rennt.", "Nach Hause", "."],
            "Ein <b>Hund</b> rennt <a><i>nach Hause</i></a>.",
        ),
        ("<b>Dog</b>house", ["Hütte für Hunde", "Hütte", "für Hunde"], "<b>Hütte</b> für Hunde"),
        ("<b>Dogs</b>, run", ["狗在跑", "狗", "在跑"], "<b>狗</b>在跑"),
        ("We <a>see</a> it", ["Wir es sehen", "Wir", "erblicken", "es sehen"], "Wir <a>es</a> sehen"),
        ("We <a>do</a> it", ["Wir es", "Wir", "tun", "es"], "Wir <a>tun</a> es"),  # or the link would be empty
    ],
)
def test_a_sentence_with_inline_tags_is_read_whole_and_gets_its_tags_back(page, outputs, written):
    document = Html(page)
    assert document.inputs[0] == lxml.html.fromstring(page).text_content()
    assert document.rebuilt(outputs) == written


@pytest.mark.parametrize("page", ["One</body>Two", "<html><body>One</body></html>Two", "<td>One</td>Two"])
def test_no_text_of_malformed_html_is_lost(page):
    document = Html(page)
    assert "".join(document.inputs) == "OneTwo"
    assert re.sub("<.*?>", "", document.rebuilt([text.upper() for text in document.inputs])) == "ONETWO"


def test_an_output_never_becomes_markup():
    written = Html("<p>Text</p>").rebuilt(["<script>x</script>\x01 & more"])
    assert lxml.html.fromstring(written).text == "<script>x</script> & more"


def test_what_was_cut_is_flagged_on_its_own_result(client):
    assert client.translate([ONE, "the old man and " * 30]).json["truncated"] == [False, True]


def test_a_summary_is_of_the_whole_text_and_a_paraphrase_of_each_line(client, models):
    text = f"{ONE}\n{TWO}"
    summary, paraphrase = (
        client.send("/generate", {"q": text, "task": task}).json for task in ("summarize", "paraphrase")
    )
    assert [summary["text"]] == models["short"].generate([text])
    assert paraphrase["text"].split("\n") == models["again"].generate([ONE, TWO])
    assert set(summary) == {"text", "alternatives", "truncated"}
    assert client.send("/generate", {"q": text, "model": "short"}).json == summary


def test_sentences_and_their_attention_are_the_models(client, model):
    fields = {"q": f"{ONE} {TWO}\n\n{THREE}", "target": "de"}
    answer = client.send("/sentences", fields).json
    assert answer["text"] == client.translate(fields["q"]).json["translatedText"]
    outputs = model.generate([ONE, TWO, THREE])
    assert [(row["source"], row["text"]) for row in answer["sentences"]] == list(zip(SENTENCES, outputs, strict=False))

    shown = client.send("/attention", {"q": TWO, "output": outputs[1], "target": "de"}).json
    expected = model.cross_attention(TWO, outputs[1])
    assert (shown["source"], shown["target"]) == (expected.source, expected.target)
    np.testing.assert_allclose(shown["weights"], expected.weights[0].mean(0), atol=1e-3)


def test_the_servers_search_settings_hold_for_every_request(model):
    with serving({"en-de": model}, beam=1, max_length=5) as client:
        answer = client.translate(TWO, alternatives=3).json
    assert answer == {
        "translatedText": model.generate([TWO], beam=1, max_length=5)[0],
        "alternatives": [],
        "truncated": True,
    }


def test_the_settings_that_clients_read(client):
    settings = client.send("/frontend/settings").json
    assert (settings["charLimit"], settings["keyRequired"], settings["filesTranslation"]) == (2000, False, False)
    assert settings["language"]["target"] == {"code": "de", "name": "German"}


JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "cause"),
    [
        ("/translate", {"target": "de"}, {}, 400, "q is missing"),
        ("/translate", '{"q": "Hello"}', {}, 400, "Content-Type: application/json"),
        ("/translate", '{"q": ', JSON, 400, "not valid application/json"),
        ("/translate", "[" * 20_000, JSON, 400, "not valid application/json"),
        ("/translate", "[]", JSON, 400, "JSON object"),
        ("/translate", "q=Gr%F6%DFe", {}, 400, "UTF-8"),
        ("/translate", "nonsense", {"Content-Type": "multipart/form-data; boundary=B"}, 400, "not valid multipart"),
        ("/translate", {"q": ["A", 1]}, {}, 400, "list of texts"),
        ("/translate", {"q": "\ud83d"}, {}, 400, "half a character"),
        ("/translate", {"q": "A", "target": "\ud83d"}, {}, 400, "half a character"),
        ("/translate", {"q": "A", "target": ["de"]}, {}, 400, "target must be one text"),
        ("/translate", {"q": "A", "source": "en", "target": "fr"}, {}, 400, "has en-de (translate, en -> de)"),
        ("/translate", {"q": "A", "source": "auto", "target": "fr"}, {}, 400, "any -> fr"),
        ("/translate", {"q": "A", "target": "d e"}, {}, 400, "not a language code"),
        ("/translate", {"q": "A"}, {}, 400, "Say which"),
        ("/translate", {"q": "A", "format": "pdf"}, {}, 400, "text, html"),
        ("/translate", {"q": "<b>" * 600, "format": "html"}, {}, 400, "nested too deeply"),
        ("/translate", {"q": "A", "alternatives": 11}, {}, 400, "from 0 to 10"),
        ("/generate", {"q": "A", "task": "summarise"}, {}, 400, "Did you mean summarize?"),
        ("/generate", {"q": "A", "model": "shrot"}, {}, 400, "Did you mean short?"),
        ("/attention", {"q": "A", "target": "de"}, {}, 400, "output is missing"),
        ("/attention", {"q": "A", "output": "x " * 300, "target": "de"}, {}, 400, "up to 256"),
        ("/translate", None, {}, 405, "POST"),
        ("/translate_file", b"", {}, 404, "/translate"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_request_is_told_its_fault(client, path, body, headers, status, cause):
    reply = client.send(path, body, headers)
    assert (reply.status, list(reply.json)) == (status, ["error"])
    assert cause in reply.json["error"]


def test_codes_are_the_shortest_that_stay_distinct():
    codes = public_codes(["deu_Latn", "zho_Hans", "zho_Hant", "en_XX", "eng", "pt_BR", "mylang"])
    assert list(codes) == ["de", "zh", "zh-Hant", "en", "en-Latn", "pt_BR", "mylang"]
    assert list(map(language_name, ["sw", "zh-Hant", "mylang"])) == ["Swahili", "Chinese (zh-Hant)", "mylang"]


def test_a_model_known_for_the_task_goes_before_one_that_records_none(model, tmp_path):
    unknown = nmt.load(save_stock_folder(tmp_path, "pegasus"))
    catalog = Catalog({"imported": unknown, "short": recast(model, ("en", "en", "summarize"))})
    assert catalog.choose(None, "summarize", None, None, None).model is not unknown
    assert catalog.choose(None, "paraphrase", None, None, None).model is unknown
    with pytest.raises(ConfigError, match="No model here can translate"):
        catalog.choose(None, "translate", "en", "de", None)


def test_of_several_prefixes_one_must_be_stated(model):
    prefixes = {Direction("en", "de", "translate"): ["news: ", "law: "]}
    with serving({"tagged": recast(model, ("en", "de", "translate"), prefixes=prefixes)}) as client:
        assert "in the field prefix" in client.translate(TWO).json["error"]
        assert [client.translate(TWO, prefix="law:").json["translatedText"]] == model.generate([TWO], prefix="law:")


@pytest.mark.parametrize(
    ("kind", "fields", "arguments"),
    [
        ("t5", {"source": "en", "target": "fr"}, {"prefix": TO_FRENCH}),
        ("t5", {"task": "summarize"}, {"prefix": SUMMARIZE}),
        ("nllb", {"source": "de", "target": "en"}, {"source": "deu_Latn", "target": "eng_Latn"}),
        ("marian_multi", {"source": "en", "target": "de"}, {"target": "de"}),
    ],
)
def test_imported_models_are_served_in_their_directions(tmp_path, kind, fields, arguments):
    imported = nmt.load(save_stock_folder(tmp_path, kind))
    choice = Catalog({kind: imported}).choose(*map(fields.get, ("model", "task", "source", "target", "prefix")))
    served = next(imported.stream([TWO], choice.source, choice.target, prefix=choice.prefix))
    assert served == next(imported.stream([TWO], **arguments))


def test_the_pages_route_repairs_its_sentences_as_translate_does(client):
    fields = {"q": f"3. {SENTENCES[0].upper()} 😀", "source": "en", "target": "de"}
    text = client.send("/translate", fields).json["translatedText"]
    assert text.isupper() and text.startswith("3. ") and text.endswith("😀")
    assert client.send("/sentences", fields).json["text"] == text
