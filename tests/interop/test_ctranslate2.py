import ctranslate2
import pytest
from transformers import AutoTokenizer

import nmt
from tests.foreign import FAMILIES, save_family
from tests.helpers import lines_of, pair

LINES = lines_of(pair("test")["source"])[:20]


@pytest.mark.parametrize("family", ["own", *FAMILIES])
def test_a_converted_model_writes_what_we_do(trained, tmp_path, family):
    folder = trained if family == "own" else tmp_path / "model"
    if family != "own":
        save_family(folder, family)
    converted = nmt.to_ctranslate2(folder, tmp_path / "converted")
    tokenizer, prefix = (
        AutoTokenizer.from_pretrained(converted),
        {"bart": "<s>", "mbart25": "de_DE", "mbart50": "de_DE"},
    )
    results = ctranslate2.Translator(str(converted)).translate_batch(
        [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(LINES).input_ids],
        [[prefix.get(family, "<2de>")]] * len(LINES),
        beam_size=1,
        max_decoding_length=30,
        min_decoding_length=0,
    )
    model = nmt.load(folder, device="cpu")
    theirs = model.info.tokenizer.decode(tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results)
    ours = model.generate(LINES, "en", "de", beam=1, max_length=31, force_eos=False)  # ours counts the start token
    assert ours == [text.replace("\n", " ").replace("\r", " ") for text in theirs]
