"""Conversion for CTranslate2, an inference engine with int8 and no need of Python."""

import json
import tempfile
from pathlib import Path
from string import Template

from nmt.editing.saved import Saved
from nmt.errors import needs_extra, require_choice
from nmt.models.info import ModelInfo
from nmt.runtime.files import new_folder, read_json, write_json
from nmt.tokenizer.storage import BACKEND

_README = Template("""\
# A model for CTranslate2

$directions It needs `pip install ctranslate2 tokenizers`, and neither nmt nor torch.

```python
from pathlib import Path

import ctranslate2
import tokenizers

FOLDER = Path(".")  # where this file is
$tags
translator = ctranslate2.Translator(str(FOLDER))
tokenizer = tokenizers.Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
tokenizer.encode_special_tokens = True  # text that looks like </s> stays text
special = {token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special}$unknown


def subwords(line):
    tokens = map(tokenizer.id_to_token, tokenizer.encode(line, add_special_tokens=False).ids)
    return ["<unk>" if token in special else token for token in tokens]


def generate(lines$parameters):
    results = translator.translate_batch(
        [$source for line in lines],
        target_prefix=[$prefix] * len(lines),
        max_input_length=0,  # an input that is too long for the model raises an error, and is not cut
        $search,
    )
    outputs = [[token for token in result.hypotheses[0] if token not in special] for result in results]
    return [tokenizer.decode(list(map(tokenizer.token_to_id, tokens)), skip_special_tokens=False) for tokens in outputs]


print(generate(["Your text goes here."]$arguments))
```

Give text like that of training: nmt's splitting into sentences and cleaning of input are not part of this model.
With one beam and no quantization, the text is nmt's. Beam search ends by other rules, so some lines differ.
""")


def to_ctranslate2(model: str | Path, output: str | Path, *, quantization: str | None = None) -> Path:
    """Writes the new folder `output`: the model, its tokenizer, and a README with code that runs them."""
    with needs_extra("ctranslate2", "Converting"):
        from ctranslate2.converters import TransformersConverter
        from ctranslate2.specs.model_spec import ACCEPTED_MODEL_TYPES

    if quantization:
        require_choice("quantization", quantization, ACCEPTED_MODEL_TYPES)
    with new_folder(output) as folder, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        saved, stock = Saved.load(model), Path(scratch)
        saved.save(stock)  # the converter needs entries that the configs of other models may lack
        converter = TransformersConverter(scratch, copy_files=[BACKEND, "tokenizer_config.json"])
        converter.convert(str(stock / "converted"), quantization=quantization)
        for file in (stock / "converted").iterdir():
            file.rename(folder / file.name)
        start, _ = _decoder_start(saved.info)
        write_json(folder / "config.json", read_json(folder / "config.json") | {"decoder_start_token": start})
        (folder / "README.md").write_text(_readme(saved.info), encoding="utf-8")
    return Path(output)


def _decoder_start(info: ModelInfo) -> tuple[str | None, list[str]]:
    """The token that CTranslate2 starts with, and the part of the template that callers give as the target prefix."""
    first, *forced = info.tokenizer.template.target.partition("Y")[0].split()
    if first == "L":  # it differs by call, so it is in the prefix, and nothing may come before it
        return None, [first, *forced]
    return first, forced if info.search.force_bos else []


def _readme(info: ModelInfo) -> str:
    tokenizer, template, search = info.tokenizer, info.tokenizer.template, info.search
    prefix = _decoder_start(info)[1]
    languages = sorted({code for d in info.directions for code in (d.source, d.target)}) or tokenizer.languages
    tags = {code: template.tag.format(code) for code in languages}
    options = {
        "beam_size": search.beam,
        "length_penalty": search.length_penalty,
        "repetition_penalty": search.repetition_penalty,
        "no_repeat_ngram_size": search.no_repeat_ngram,
        # Our lengths count the start token.
        "min_decoding_length": max(search.min_length - 1, 0),
        "max_decoding_length": search.max_length - 1,
    }
    return _README.substitute(
        directions=f"It was trained for {', '.join(map(str, info.directions))}." if info.directions else "",
        tags=f"TAGS = {json.dumps(tags)}\n" if template.tag else "",
        unknown="" if tokenizer.lossless else ' - {"<unk>"}',
        parameters=", source, target" if template.tag else "",
        arguments=', source="{}", target="{}"'.format(*info.first_languages) if template.tag else "",
        source=_as_code(template.source.split()),
        prefix=_as_code(prefix),
        search=",\n        ".join(f"{name}={value}" for name, value in options.items()),
    )


def _as_code(parts: list[str]) -> str:
    """Parts of a template as a Python list: X </s> S becomes [*subwords(line), "</s>", TAGS[source]]."""
    variables = {"X": "*subwords(line)", "S": "TAGS[source]", "L": "TAGS[target]"}
    return f"[{', '.join(variables.get(part, json.dumps(part)) for part in parts)}]"
