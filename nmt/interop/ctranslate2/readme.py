"""The README of a converted model, whose code frames, searches and decodes as nmt does."""

import json
from string import Template
from typing import Any

from nmt.config.search import SearchConfig
from nmt.generation.constraints import TokenChoice
from nmt.generation.description import first_prefix, prefix_list
from nmt.models.generation_config import token_ids
from nmt.models.info import ModelInfo
from nmt.tokenizer.stock_files import BACKEND, proto_names
from nmt.tokenizer.storage import TARGET_BACKEND
from nmt.tokenizer.wrapper import CLEAN_UPS, Tokenizer

_README = Template("""\
# A model for CTranslate2

${directions}It needs `pip install ctranslate2 $libraries`, and neither nmt nor torch.

```python
from pathlib import Path

$imports

FOLDER = Path(".")  # where this file is
${tags}SEARCH = {
    $search,
}

translator = ctranslate2.Translator(str(FOLDER))
tokenizer = tokenizers.Tokenizer.from_file(str(FOLDER / "$backend"))
$setup
special = {token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special}$unknown


def subwords(line):
    tokens = $segmenting
    return ["<unk>" if token in special else token for token in tokens]


def text_of(tokens):
    ids = [tokenizer.token_to_id(token) for token in tokens if token not in special]
    text = tokenizer.decode(ids, skip_special_tokens=False)$clean_up
    return text


def generate(lines$parameters, **search):
    results = translator.translate_batch(
        [$source for line in lines],
        target_prefix=[$target_prefix] * len(lines),
        max_input_length=0,  # no input is cut
        **SEARCH | search,
    )
    return [text_of(result.hypotheses[0]) for result in results]


print(generate(["Your text goes here."]$arguments))
```

${notes}Give text like that of training: nmt's sentence splitting and cleaning of input are not part of this model.
With one beam and no quantization, the text is nmt's. Beam search ends by other rules, so some lines differ.
""")


def _search_of(info: ModelInfo) -> SearchConfig:
    return info.search_for(info.directions[0].task) if info.directions else info.search


def _token_choice(info: ModelInfo, search: SearchConfig) -> TokenChoice:
    return TokenChoice.of(token_ids(info, info.tokenizer.layout(*info.first_languages), search))


def decoder_start(info: ModelInfo) -> tuple[str | None, list[str]]:
    """The token that CTranslate2 starts with, and what callers give as the target prefix. L is the target's tag."""
    first, *forced = info.tokenizer.template.target.partition("Y")[0].split()
    if first == "L":  # it differs by call, so it is in the prefix, and nothing may come before it
        return None, [first, *forced]
    choice, pieces = _token_choice(info, _search_of(info)), info.tokenizer.target_side.pieces
    if choice.first is None:
        return pieces[choice.start], []
    return pieces[choice.start], ["L" if forced == ["L"] else pieces[choice.first]]


def readme(info: ModelInfo) -> str:
    tokenizer, template = info.tokenizer, info.tokenizer.template
    trained = {code for d in info.directions for code in (d.source, d.target)}
    tags = {code: template.tag.format(code) for code in tokenizer.languages if code in trained or not trained}
    source, target = info.first_languages
    arguments = {"source": source} if template.tags_source else {}
    arguments |= {"target": target} if template.tags_target else {}
    arguments |= {"prefix": first_prefix(info)} if info.prefixes_in_use else {}
    variables = {
        "X": "*subwords(prefix + line)" if info.prefixes_in_use else "*subwords(line)",
        "S": "TAGS[source]",
        "L": "TAGS[target]",
    }

    def as_code(parts: list[str]) -> str:
        """X </s> S becomes [*subwords(line), "</s>", TAGS[source]]."""
        return f"[{', '.join(variables.get(part, _literal(part)) for part in parts)}]"

    search = _options(info, _search_of(info))
    return _README.substitute(
        _tokenizing(tokenizer),
        directions=f"It was trained for {', '.join(map(str, info.directions))}. " if info.directions else "",
        tags=f"TAGS = {_literal(tags)}\n" if template.tag else "",
        search=",\n    ".join(f'"{name}": {_literal(value)}' for name, value in search.items()),
        parameters="".join(f", {name}" for name in arguments),
        arguments="".join(f", {name}={_literal(value)}" for name, value in arguments.items()),
        source=as_code(template.source.split()),
        target_prefix=as_code(decoder_start(info)[1]),
        notes="".join(f"{note}\n\n" for note in _notes(info, search)),
    )


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _tokenizing(tokenizer: Tokenizer) -> dict[str, str]:
    """For Marian and M2M-100, SentencePiece segments, and tokenizer.json only decodes."""
    libraries = ["tokenizers"]
    setup = "tokenizer.encode_special_tokens = True  # text that looks like </s> stays text"
    segmenting = "map(tokenizer.id_to_token, tokenizer.encode(line, add_special_tokens=False).ids)"
    if tokenizer.looks_up_pieces:
        libraries.insert(0, "sentencepiece")
        setup = (
            f'segmenter = sentencepiece.SentencePieceProcessor(str(FOLDER / "{proto_names(tokenizer.template)[0]}"))'
        )
        segmenting = "segmenter.encode(line, out_type=str)"
    clean_up = f"\n    for spaced, tight in {_literal(CLEAN_UPS)}:\n        text = text.replace(spaced, tight)"
    return {
        "libraries": " ".join(libraries),
        "imports": "\n".join(f"import {name}" for name in ["ctranslate2", *libraries]),
        "backend": TARGET_BACKEND if tokenizer.target_backend else BACKEND,
        "setup": setup,
        "segmenting": segmenting,
        "unknown": "" if tokenizer.lossless else ' - {"<unk>"}',
        "clean_up": clean_up if tokenizer.clean_up_spaces else "",
    }


def _options(info: ModelInfo, search: SearchConfig) -> dict[str, Any]:
    """For `translate_batch`."""
    choice, pieces = _token_choice(info, search), info.tokenizer.target_side.pieces
    options: dict[str, Any] = {
        "beam_size": 1 if search.sample else search.beam,
        "length_penalty": search.length_penalty,
        "repetition_penalty": search.repetition_penalty,
        "no_repeat_ngram_size": search.no_repeat_ngram,
        # Our lengths count the start token.
        "min_decoding_length": max(search.min_length - 1, 0),
        "max_decoding_length": search.max_length - 1,
    }
    if search.sample:
        options |= {"sampling_temperature": search.temperature, "sampling_topk": search.top_k}
        options["sampling_topp"] = search.top_p
    if banned := [*([token] for token in choice.banned), *choice.banned_sequences]:
        options["suppress_sequences"] = [[pieces[token] for token in sequence] for sequence in banned]
    if choice.ends != [info.tokenizer.target_side.eos_id]:
        options["end_token"] = [pieces[token] for token in choice.ends]
    return options


def _notes(info: ModelInfo, first: dict[str, Any]) -> list[str]:
    notes = []
    if prefixes := prefix_list(info):
        notes.append(f"`prefix` is one of these, followed by a space:\n\n{prefixes}")
    for task in info.task_search:
        options = _options(info, info.search_for(task))
        if changes := [f"{name}={_literal(value)}" for name, value in options.items() if value != first.get(name)]:
            notes.append(f"To {task}, add `{', '.join(changes)}`.")
    searches = [info.search, *map(info.search_for, info.task_search)]
    lacking = {
        "the ban on copying n-grams from the input": any(search.no_source_ngram for search in searches),
        "length limits that follow the input's": any(s.max_length_ratio or s.min_length_ratio for s in searches),
        "the ban on certain first tokens": bool(_token_choice(info, info.search).banned_first),
        "the second try for an output that loops": any(search.retry_loops for search in searches),
    }
    if lacks := [setting for setting, is_used in lacking.items() if is_used]:
        notes.append(f"Of this model's search, CTranslate2 lacks {' and '.join(lacks)}.")
    return notes
