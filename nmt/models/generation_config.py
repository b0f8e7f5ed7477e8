"""generation_config.json, in both directions. Each key is honoured as transformers does, or refused by name."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nmt.config.search import SearchConfig
from nmt.errors import ConfigError, ModelError
from nmt.models.info import ModelInfo, TokenRules
from nmt.tokenizer.template import Layout
from nmt.tokenizer.wrapper import Tokenizer

GENERATION = "generation_config.json"

SEARCH_KEYS = {
    "beam": "num_beams",
    "max_length": "max_length",
    "min_length": "min_length",
    "length_penalty": "length_penalty",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "no_source_ngram": "encoder_no_repeat_ngram_size",
    "early_stopping": "early_stopping",
}
# These are written only where they are in use.
_RARE_KEYS = {"sample": "do_sample", "n_best": "num_return_sequences", "renormalize": "renormalize_logits"}
_SAMPLING_DEFAULTS = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}  # transformers' own

START, FIRST, END, LAST = "decoder_start_token_id", "forced_bos_token_id", "eos_token_id", "forced_eos_token_id"
BAD_WORDS, SUPPRESSED, SUPPRESSED_FIRST = "bad_words_ids", "suppress_tokens", "begin_suppress_tokens"
BANS = (BAD_WORDS, SUPPRESSED, SUPPRESSED_FIRST)

# Keys that would change the text, each with the value at which it does nothing.
_UNSUPPORTED: dict[str, Any] = {
    **dict.fromkeys(["encoder_repetition_penalty", "guidance_scale", "num_beam_groups"], 1),
    **dict.fromkeys(["diversity_penalty", "penalty_alpha", "token_healing"], 0),
    **dict.fromkeys(["constraints", "force_words_ids", "sequence_bias", "stop_strings"], []),  # noqa: RUF024
    **dict.fromkeys(["dola_layers", "exponential_decay_length_penalty", "max_time", "watermarking_config"]),
}
_UNSUPPORTED_IN_SAMPLING = {"typical_p": 1, "min_p": 0, "top_h": None, "epsilon_cutoff": 0, "eta_cutoff": 0}


def with_generation_config(info: ModelInfo, generation: Mapping[str, Any], origin: Path) -> ModelInfo:
    """What is unstated has transformers' default, except that outputs are not cut off after 20 tokens."""
    stated = {key: value for key, value in generation.items() if value is not None}
    neutral = _UNSUPPORTED | (_UNSUPPORTED_IN_SAMPLING if stated.get("do_sample") else {})
    unsupported = {key: stated[key] for key in neutral if stated.get(key, neutral[key]) != neutral[key]}
    try:
        if stated.get("do_sample") and stated.get("num_beams", 1) > 1:  # beam sampling
            unsupported["do_sample"] = stated.pop("do_sample")
        search = _search(stated, info)
    except (ConfigError, TypeError) as error:
        raise ModelError(f"{origin} has a search setting that cannot be used: {error}") from None
    rules = _token_rules(stated, info, origin)
    return replace(info, search=search, token_rules=rules, unsupported=unsupported)


def _search(stated: Mapping[str, Any], info: ModelInfo) -> SearchConfig:
    options = {ours: stated[theirs] for ours, theirs in (SEARCH_KEYS | _RARE_KEYS).items() if theirs in stated}
    for ours, theirs in (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens")):
        if theirs in stated:
            options[ours] = stated[theirs] + 1  # the start token
    if options.get("sample"):
        options |= {key: stated.get(key, default) for key, default in _SAMPLING_DEFAULTS.items()}
    positions = info.config.positions
    options["max_length"] = min(options.get("max_length", positions), positions)
    forces = {"force_bos": info.tokenizer.template.tags_target or FIRST in stated, "force_eos": LAST in stated}
    return SearchConfig().with_options({"beam": 1} | options | forces)


def _token_rules(stated: Mapping[str, Any], info: ModelInfo, origin: Path) -> TokenRules:
    """Only what the template does not say already. A language's tag is chosen by each request."""
    tokenizer, rules = info.tokenizer.target_side, {}
    usual = _layout_ids(info.tokenizer.layout(*info.first_languages))
    tag_places = dict(zip((START, FIRST), tokenizer.template.target.split(), strict=False))
    for key in (START, FIRST, END, LAST, *BANS):
        if key not in stated or tag_places.get(key) == "L":
            continue
        entries = stated[key] if isinstance(stated[key], list) else [stated[key]]
        sequences = [entry if isinstance(entry, list) else [entry] for entry in entries]
        shaped = all(len(ids) == 1 or (ids and key == BAD_WORDS) for ids in sequences)
        shaped = shaped and (key in BANS or len(sequences) == 1 or (len(sequences) > 1 and key in (END, LAST)))
        highest = info.config.vocab_size if key in BANS else min(len(tokenizer), info.config.vocab_size)
        if not shaped or not all(type(i) is int and 0 <= i < highest for ids in sequences for i in ids):
            raise ModelError(f"{origin} has {key}: {stated[key]!r:.60}, which is no choice of this model's token ids.")
        if sequences != usual.get(key, []):  # rows that only pad the embedding table have no piece
            rules[key] = [[tokenizer.pieces[i] for i in ids] for ids in sequences if max(ids) < len(tokenizer)]
    return rules


def with_stated_start(tokenizer: Tokenizer, generation: Mapping[str, Any]) -> Tokenizer:
    """An imported model's first decoder tokens belong to its layout, which training and scoring then follow too."""
    names = {i: name for name, i in tokenizer.target_side.special_tokens.items()}
    start, first = (names.get(i) if isinstance(i, int) else None for i in map(generation.get, (START, FIRST)))
    template = tokenizer.template
    languages = {template.tag.format(language): language for language in tokenizer.languages}
    target = template.target.split()
    if first in languages and not start:
        start = "<s>"  # as in transformers
    if start and start not in languages:
        if target[0] != "L":
            target[0] = start
        elif first in languages:
            target = [start, *target[: target.index("Y") + 2]]
    tokenizer = replace(tokenizer, template=replace(template, target=" ".join(target)))
    if language := languages.get(first or "") or languages.get(start or ""):
        source = tokenizer.stored_languages[0] if tokenizer.stored_languages else tokenizer.find_language("en")
        return replace(tokenizer, stored_languages=(source or language, language))
    return tokenizer


def _layout_ids(layout: Layout) -> dict[str, list[list[int]]]:
    start, *first = layout.before_target.tolist()
    return {START: [[start]], FIRST: [first[:1]] if first else [], END: [[layout.end]], LAST: [[layout.end]]}


def token_ids(info: ModelInfo, layout: Layout, search: SearchConfig) -> dict[str, list[list[int]]]:
    """The sequences of ids for every key that names tokens. A key that is not in use has none."""
    ids = {key: list[list[int]]() for key in BANS} | _layout_ids(layout)
    id_of = info.tokenizer.target_side.backend.token_to_id
    for key, sequences in info.token_rules.items():
        found = [[i for i in map(id_of, pieces) if i is not None] for pieces in sequences]
        whole = [sequence for sequence, pieces in zip(found, sequences, strict=True) if len(sequence) == len(pieces)]
        ids[key] = whole or ids[key]  # trimming may have removed a piece
    if info.config.family.frozen_pad_row and [info.config.pad_id] not in ids[BAD_WORDS]:  # it only starts the decoder
        ids[BAD_WORDS] = [*ids[BAD_WORDS], [info.tokenizer.target_side.pad_id]]
    return ids | ({} if search.force_bos else {FIRST: []}) | ({} if search.force_eos else {LAST: []})


def require_supported(info: ModelInfo) -> None:
    if info.unsupported:
        entries = ", ".join(f"{key}: {value!r:.40}" for key, value in info.unsupported.items())
        raise ModelError(
            f"The model's generation config has {entries}{' with beams' * ('do_sample' in info.unsupported)}, which "
            f"nmt cannot follow. Remove that from {GENERATION} in a copy of the model, or decode with transformers."
        )


def generation_config(info: ModelInfo) -> dict[str, Any]:
    """For the first direction."""
    search, plain = info.search, SearchConfig()
    generation = {theirs: getattr(search, ours) for ours, theirs in SEARCH_KEYS.items()}
    if search.beam == 1:  # transformers objects to settings that greedy search has no use for
        del generation["early_stopping"], generation["length_penalty"]
    for ours, theirs in _RARE_KEYS.items():
        if getattr(search, ours) != getattr(plain, ours):
            generation[theirs] = getattr(search, ours)
    if search.sample:
        generation |= {key: getattr(search, key) for key in _SAMPLING_DEFAULTS}
    if info.tokenizer.bos_id is not None:
        generation["bos_token_id"] = info.tokenizer.bos_id
    generation["pad_token_id"] = info.tokenizer.target_side.pad_id
    for key, sequences in token_ids(info, info.tokenizer.layout(*info.first_languages), search).items():
        if singles := [ids[0] for ids in sequences]:
            generation[key] = sequences if key == BAD_WORDS else singles if key in BANS or singles[1:] else singles[0]
    return generation | dict(info.unsupported)
