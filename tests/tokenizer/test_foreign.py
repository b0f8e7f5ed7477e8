"""The tokenizers of other families, with transformers' own classes as the oracle."""

import json
from pathlib import Path

import pytest
import tokenizers
import transformers
from transformers import AutoTokenizer

from nmt.errors import ConfigError, DataError, ModelError
from nmt.tokenizer.directions import choose_direction
from nmt.tokenizer.editing import keeping, unknown_characters, with_characters, with_pieces
from nmt.tokenizer.foreign import load_foreign_tokenizer
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.storage import load_tokenizer, save_tokenizer
from nmt.tokenizer.template import NATIVE
from nmt.tokenizer.wrapper import Tokenizer
from tests.family_tokenizers import ARCHITECTURES, save_family_tokenizer
from tests.helpers import DATA, lines_of

CLEAN = [line for code in ("en", "de") for line in lines_of(DATA / f"mono.{code}")[:20]]
ODD = ["the  dog ", " the dog , the cat .", "ｔhe\u00a0dog", "the\tdog"]
UNSEEN = ["the 鹰 and ŋŋ", "ŋa"]
LOOK_ALIKES = ["a </s> <pad> <unk> b", ">>deu<< __de__ deu_Latn <2de> a", "<extra_id_0> a <extra_id_1> <mask> <mask_2>"]
TYPED_TAGS = {"marian_multi": ">>deu<< ", "madlad": "<2de> "}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def family(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    stock = save_family_tokenizer(folder, request.param)
    return request.param, load_foreign_tokenizer(folder, ARCHITECTURES[request.param]), stock


def encoder_inputs(tokenizer, lines, source="en", target="de"):
    direction = choose_direction(tokenizer, [], source, target)
    return list(tokenizer.layout(direction.source, direction.target).encoder_input(tokenizer.encode(lines)))


def assert_like_stock(tokenizer, stock, lines, typed="", source="en"):
    assert encoder_inputs(tokenizer, lines, source) == stock([typed + line for line in lines]).input_ids
    targets = list(tokenizer.target_side.encode(lines))
    assert targets == stock(text_target=lines, add_special_tokens=False).input_ids
    known = [[i for i in ids if i != tokenizer.unk_id] for ids in targets]
    assert tokenizer.target_side.decode(known) == stock.batch_decode(known, skip_special_tokens=True)


def saved(tokenizer, folder, architecture, source="en"):
    """Reloaded, and as transformers loads it from a model's folder."""
    direction = choose_direction(tokenizer, [], source, "de")
    save_tokenizer(tokenizer, folder, direction.source, direction.target)
    transformers.AutoConfig.for_model(architecture).save_pretrained(folder)
    return load_tokenizer(folder), AutoTokenizer.from_pretrained(folder)


def test_ids_and_text_are_those_of_transformers(family):
    name, tokenizer, stock = family
    stock.tgt_lang = tokenizer.language("de")
    lines = CLEAN + ODD + UNSEEN
    if name == "madlad":  # transformers gives its </s> for an unknown character
        lines = [line for line in lines if not unknown_characters(tokenizer, [line])]
    assert_like_stock(tokenizer, stock, lines, TYPED_TAGS.get(name, ""))
    assert (tokenizer.eos_id, tokenizer.pad_id, tokenizer.unk_id, tokenizer.mask_id) == (
        stock.eos_token_id,
        stock.pad_token_id,
        stock.unk_token_id,
        stock.mask_token_id,
    )


def test_the_decoder_starts_as_in_the_real_model(family):
    name, tokenizer, _ = family
    direction = choose_direction(tokenizer, [], "eng", "de-DE")
    layout, pieces = tokenizer.layout(direction.source, direction.target), tokenizer.target_side.pieces
    nllb = ["</s>", "deu_Latn"]
    starts = {"nllb": nllb, "nllb_legacy": nllb, "m2m_100": ["</s>", "__de__"], "madlad": ["<unk>"]}
    assert [pieces[i] for i in layout.before_target] == starts.get(name, ["<pad>"])
    assert [pieces[i] for i in layout.after_target] == ["</s>"]


def test_no_text_becomes_a_special_token(family):
    _, tokenizer, _ = family
    for side in (tokenizer, tokenizer.target_side):
        assert {side.pieces[i] for i in side.encode(LOOK_ALIKES).ids if side.is_special[i]} <= {"<unk>"}


def test_a_saved_tokenizer_is_the_same_here_and_in_transformers(family, tmp_path):
    name, tokenizer, original = family
    reloaded, stock = saved(tokenizer, tmp_path, ARCHITECTURES[name])
    lines = CLEAN + ODD + UNSEEN
    assert encoder_inputs(reloaded, lines) == encoder_inputs(tokenizer, lines)
    assert (reloaded.stored_languages, reloaded.sentinels) == (tokenizer.stored_languages, tokenizer.sentinels)
    assert len(stock) == len(original) == len(tokenizer)
    assert_like_stock(reloaded, stock, lines + LOOK_ALIKES[::2], TYPED_TAGS[name] if name == "marian_multi" else "")


def test_added_languages_and_characters_move_no_id_and_work_in_transformers(family, tmp_path):
    name, tokenizer, _ = family
    characters = unknown_characters(tokenizer, UNSEEN)
    assert characters == ([] if name == "byt5" else ["ŋ", "鹰"])
    grown = with_characters(tokenizer.with_languages([tokenizer.language("gsw")]), characters)
    grown = grown.with_languages([grown.language("shp")])
    assert grown.pieces[: len(tokenizer)] == tokenizer.pieces
    assert list(grown.encode(CLEAN[:20])) == list(tokenizer.encode(CLEAN[:20]))
    source = "shp" if grown.template.tags_source else "en"
    reloaded, stock = saved(grown, tmp_path, ARCHITECTURES[name], source)
    for side in (reloaded, reloaded.target_side):
        assert side.decode(side.encode(UNSEEN)) == UNSEEN
    assert_like_stock(reloaded, stock, CLEAN + UNSEEN, TYPED_TAGS[name] if name == "marian_multi" else "", source)


def test_added_and_dropped_subwords_work_in_transformers(family, tmp_path):
    name, tokenizer, _ = family
    if name == "byt5":
        with pytest.raises(ConfigError, match="ByT5"):
            with_pieces(tokenizer, [["a", "b"]])
        return
    lines, typed = ["the dog", "der Hund", "sssss"], TYPED_TAGS[name] if name == "marian_multi" else ""
    parts = [tokenizer.pieces[i] for i in tokenizer.encode(lines[2:]).ids[-2:]]
    edited = with_pieces(tokenizer, [parts])
    assert len(tokenizer) in edited.encode(lines[2:]).ids
    if name != "marian_separate":
        before = [[edited.pieces[i] for i in side.encode(lines).ids] for side in (edited, edited.target_side)]
        edited, _ = keeping(edited, {"▁", *before[0], *before[1], *"".join(lines)})
        assert [[edited.pieces[i] for i in side.encode(lines).ids] for side in (edited, edited.target_side)] == before
        assert len(edited) < len(tokenizer) - 50
    assert_like_stock(*saved(edited, tmp_path, ARCHITECTURES[name]), lines + CLEAN, typed)


def test_sentinels_are_those_of_pretraining(family):
    name, tokenizer, stock = family
    expected = {
        "t5": stock.convert_tokens_to_ids(["<extra_id_0>", "<extra_id_1>"]) if name == "t5" else [],
        "mt5": [len(stock) - 1, len(stock) - 2],
        "byt5": [258, 257],
    }
    assert tokenizer.sentinels[:2] == expected.get(name, [])
    assert len(tokenizer.sentinels) == (100 if name in expected else 0)


def test_the_stored_languages_are_the_default_direction(tmp_path):
    save_family_tokenizer(tmp_path / "a", "marian")
    marian = load_foreign_tokenizer(tmp_path / "a", "marian")
    assert choose_direction(marian, [], None, "deu") == Direction("en", "de", "translate")
    with pytest.raises(ModelError, match="any -> fr"):
        choose_direction(marian, [], None, "fr")
    save_family_tokenizer(tmp_path / "b", "marian_multi")
    multi = load_foreign_tokenizer(tmp_path / "b", "marian")
    assert choose_direction(multi, [], None, "nl").target == "nld"
    with pytest.raises(ModelError, match="has deu, nld"):
        choose_direction(multi, [], None, None)
    stock = save_family_tokenizer(tmp_path / "c", "nllb")
    AutoTokenizer.from_pretrained(tmp_path / "c", src_lang="fra_Latn", tgt_lang="bam_Latn").save_pretrained(
        tmp_path / "d"
    )
    nllb = load_foreign_tokenizer(tmp_path / "d", "m2m_100")
    assert len(nllb) == len(stock)
    assert choose_direction(nllb, [], None, None) == Direction("fra_Latn", "bam_Latn", "translate")
    assert choose_direction(nllb, [], "en", None) == Direction("eng_Latn", "bam_Latn", "translate")
    with pytest.raises(ModelError, match="Say which"):
        choose_direction(nllb, [], "bm", None)


@pytest.mark.parametrize("frame", ["$A </s>", "$A"])
def test_a_bart_tokenizer_keeps_its_own_template(tmp_path, frame):
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator(CLEAN, 300, special_tokens=specials, show_progress=False)
    backend.post_processor = tokenizers.processors.TemplateProcessing(frame, special_tokens=[("</s>", 2)])
    stock = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer.from_str(backend.to_str()))
    stock.save_pretrained(tmp_path)
    tokenizer = load_foreign_tokenizer(tmp_path, "bart")
    assert encoder_inputs(tokenizer, CLEAN) == AutoTokenizer.from_pretrained(tmp_path)(CLEAN).input_ids
    assert tokenizer.template.target == "</s> Y </s>"


def test_bert_and_bartpho_tokenizers_are_refused_by_name(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n")
    with pytest.raises(ModelError, match="is a BertTokenizer"):
        load_foreign_tokenizer(tmp_path, "bart")
    save_family_tokenizer(folder := tmp_path / "bartpho", "nllb")
    (folder / "dict.txt").write_text("▁the 1\n")
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BartphoTokenizer"}))
    with pytest.raises(ModelError, match="is a BartphoTokenizer"):
        load_foreign_tokenizer(folder, "mbart")


def indic_tokenizer(*subwords):
    specials = ["<pad>", "<unk>", "</s>", "[MASK]", "<2en>", "<2hi>", "<2ta>"]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in (*specials, "த", *subwords)], 1))
    backend.add_special_tokens(specials)
    return Tokenizer(backend, NATIVE, ["en", "hi", "ta"], "[MASK]")


def test_indicbart_refuses_tamil_script_and_indicbartss_takes_it():
    indicbart, separate_scripts = indic_tokenizer("तमिऴ्"), indic_tokenizer("तमिऴ्", "தமிழ்")
    with pytest.raises(DataError, match=r"only in Devanagari.*IndicBARTSS"):
        indicbart.encode(["தமிழ்"])
    with pytest.raises(ModelError, match="Ask for ta_Deva"):
        choose_direction(indicbart, [], "en", "tam")
    assert choose_direction(indicbart, [], "en", "ta_Deva").target == "ta"
    assert choose_direction(indicbart, [], "ta", "ta").target == "ta"
    assert indicbart.decode(indicbart.encode(["तमिऴ्"])) == ["तमिऴ्"]
    assert separate_scripts.decode(separate_scripts.encode(["தமிழ்"])) == ["தமிழ்"]
    assert choose_direction(separate_scripts, [], "en", "ta").target == "ta"


@pytest.mark.hub
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_the_real_t5_tokenizers(name, tmp_path):
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(name, allow_patterns=["*.json", "*.model"], ignore_patterns=["*/*"]))
    tokenizer, lines = load_foreign_tokenizer(folder, "t5"), CLEAN + ODD + UNSEEN
    assert_like_stock(tokenizer, AutoTokenizer.from_pretrained(folder), lines)
    assert (len(tokenizer), tokenizer.sentinels[0]) == (32_100, 32_099)
    assert tokenizer.decode(tokenizer.encode(["a </s> b"])) == ["a <unk>/s> b"]
    grown = with_characters(tokenizer, unknown_characters(tokenizer, UNSEEN))
    assert grown.pieces[32_100:] == ["ŋ", "鹰"]
    assert_like_stock(*saved(grown, tmp_path, "t5"), lines + LOOK_ALIKES)
