"""The tokenizers of models that nmt did not save. transformers reads the files, and each family is restated from it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, pre_tokenizers

from nmt.errors import ModelError
from nmt.runtime.files import read_json
from nmt.tokenizer import template as templates
from nmt.tokenizer import yanmtt
from nmt.tokenizer.export import add_special_tokens
from nmt.tokenizer.languages import UNNAMED, best_match, is_one_language
from nmt.tokenizer.lookup import lookup_backend
from nmt.tokenizer.pieces import PieceTable, pieces_of
from nmt.tokenizer.stock_files import BACKEND, TOKENIZER_CONFIG
from nmt.tokenizer.storage import read_backend
from nmt.tokenizer.template import BART, MBART_25, MBART_50, NATIVE, SpecialTokenTemplate
from nmt.tokenizer.wrapper import SENTINEL, Tokenizer

_ANY_CODE = r"[\w-]+"
_BARE_CODE = r"[a-z]{2,3}_(?:[A-Z]{2}|[A-Z][a-z]{3})"  # mBART's de_DE, NLLB's deu_Latn
_VOCABULARY_FILES = (BACKEND, "*.model", "vocab.json")  # without any, transformers makes up an empty vocabulary


def load_foreign_tokenizer(folder: Path, architecture: str) -> Tokenizer:
    """`architecture` is the `model_type` of the model's config."""
    if architecture in ("bart", "mbart"):
        return _bart(folder, architecture)
    stock = _stock(folder)
    restate = _BY_CLASS.get(type(stock).__name__) or (_nllb if architecture == "m2m_100" else _t5)
    return restate(stock, folder)


def _stock(folder: Path, *, albert: bool = False) -> Any:
    import transformers

    declared = _declared_class(folder)
    if declared.startswith("Bert") or (folder / "vocab.txt").is_file():
        raise _unsupported(folder, declared or "BertTokenizer")
    try:
        if declared != templates.BYT5.stock_class and not any(any(folder.glob(name)) for name in _VOCABULARY_FILES):
            raise ValueError(f"it has none of {', '.join(_VOCABULARY_FILES)}")
        stock = None if albert else transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        return yanmtt.albert_kind(folder) if albert or type(stock).__name__ == "AlbertTokenizer" else stock
    except Exception as error:  # transformers and `tokenizers` raise errors of every type
        cause = " ".join(str(error).split())
        raise ModelError(
            f"The tokenizer in {folder} ({declared or 'of no named class'}) cannot be loaded: {cause}"
        ) from None


def _declared_class(folder: Path) -> str:
    files = (folder / name for name in (TOKENIZER_CONFIG, "config.json"))
    names = (read_json(file).get("tokenizer_class") for file in files if file.is_file())
    return str(next(filter(None, names), "")).removesuffix("Fast")


def _unsupported(folder: Path, name: str) -> ModelError:
    return ModelError(
        f"The tokenizer in {folder} is a {name}, which nmt cannot use. It takes BPE and unigram tokenizers that have a "
        f"{BACKEND}, and those of Marian, M2M-100 and ByT5. Start from another model, such as mBART-50, NLLB or mT5."
    )


def _backend_of(stock: Any, folder: Path) -> tokenizers.Tokenizer:
    backend: tokenizers.Tokenizer | None = getattr(stock, "backend_tokenizer", None)
    if backend is None or not isinstance(backend.model, models.BPE | models.Unigram):
        raise _unsupported(folder, type(stock).__name__)
    return backend


def _codes(tokens: Iterable[str], tag: str, code: str = _ANY_CODE) -> list[str]:
    """The languages of those tokens that are tags."""
    pattern = re.compile(tag.format(f"({_BARE_CODE if tag == '{}' else code})"))
    return [match[1] for match in map(pattern.fullmatch, tokens) if match] if tag else []


def _added(backend: tokenizers.Tokenizer) -> list[str]:
    return [token.content for _, token in sorted(backend.get_added_tokens_decoder().items())]


def _source_template(backend: tokenizers.Tokenizer) -> str:
    """What the post-processor puts around a text, such as `<s> X </s>`."""
    backend.no_padding()
    encoding = backend.encode("a")
    tokens = [str(backend.id_to_token(i)) for i in encoding.ids]
    text = [place for place, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
    frame = [*tokens[: text[0]], "X", *tokens[text[-1] + 1 :]]
    return " ".join("S" if re.fullmatch(_BARE_CODE, token) else token for token in frame)


def _adopted(
    backend: tokenizers.Tokenizer,
    template: SpecialTokenTemplate,
    languages: list[str],
    folder: Path,
    *,
    masks: Sequence[str] = (),
    pad_token: str = "<pad>",
    more_specials: Sequence[str] = (),
) -> Tokenizer:
    """With the special tokens marked, and out of the reach of text. The first of `masks` that it has is its mask."""
    vocabulary = backend.get_vocab()
    if missing := [token for token in (pad_token, "</s>", "<unk>") if token not in vocabulary]:
        raise ModelError(f"The tokenizer in {folder} lacks {', '.join(missing)}, so nmt cannot use it.")
    mask = next((token for token in masks if token in vocabulary), None)
    roles = [token for token in ("<s>", pad_token, "</s>", "<unk>", mask) if token and token in vocabulary]
    specials = [*roles, *map(template.tag.format, languages), *more_specials]
    add_special_tokens(backend, specials)
    if isinstance(backend.model, models.Unigram):
        table = PieceTable(backend)
        if template == NATIVE:
            yanmtt.free_extra_tokens(table, set(specials))
        backend = table.backend()
    return Tokenizer(backend, template, languages, mask, pad_token=pad_token)


def _with_stored_languages(tokenizer: Tokenizer, stock: Any) -> Tokenizer:
    source, target = (stock.init_kwargs.get(key) for key in ("src_lang", "tgt_lang"))
    named = source in tokenizer.languages and target in tokenizer.languages
    return replace(tokenizer, stored_languages=(source, target)) if named else tokenizer


def _bart(folder: Path, architecture: str) -> Tokenizer:
    if (folder / yanmtt.SPECIALS_FILE).is_file():
        return _adopted_bart(yanmtt.mbart_kind(folder), NATIVE, folder)
    if (folder / yanmtt.ALBERT_FILE).is_file():
        return _adopted_bart(_stock(folder, albert=True).backend_tokenizer, NATIVE, folder)
    usual_class = _declared_class(folder) in ("", "BartTokenizer", "RobertaTokenizer")
    if architecture == "bart" and usual_class and (folder / BACKEND).is_file():
        backend = read_backend(folder / BACKEND)
        if _source_template(backend) == BART.source:  # nothing is in doubt, so transformers need not be imported
            return _adopted_bart(backend, BART, folder)
    stock = _stock(folder)
    backend = _backend_of(stock, folder)
    source = _source_template(backend)
    by_class = {t.stock_class: t for t in (MBART_25, MBART_50)}
    template = by_class.get(type(stock).__name__) or {t.source: t for t in by_class.values()}.get(source)
    if template is None:  # transformers frames labels as it frames sources, and starts the decoder from </s>
        template = SpecialTokenTemplate(source, " ".join(["</s>", *source.partition("X")[0].split(), "Y </s>"]))
    elif type(stock).__name__ != template.stock_class:
        template = replace(template, stock_class=templates.GENERIC_CLASS)
    return _with_stored_languages(_adopted_bart(backend, template, folder), stock)


def _adopted_bart(backend: tokenizers.Tokenizer, template: SpecialTokenTemplate, folder: Path) -> Tokenizer:
    """Tags of the form `<2xx>` come with a template of their own."""
    added = _added(backend)
    if not template.tag and _codes(added, NATIVE.tag):
        template = NATIVE
    masks = ("[MASK]",) if "[MASK]" in added else ("<mask>", "[MASK]")
    return _adopted(backend, template, _codes(added, template.tag), folder, masks=masks)


def _nllb(stock: Any, folder: Path) -> Tokenizer:
    backend = _backend_of(stock, folder)
    template = templates.NLLB_LEGACY if getattr(stock, "legacy_behaviour", False) else templates.NLLB
    if type(stock).__name__ != template.stock_class:
        tag = templates.M2M_100.tag if _codes(_added(backend), templates.M2M_100.tag) else template.tag
        template = replace(template, tag=tag, stock_class=templates.GENERIC_CLASS)
    if not (languages := _codes(_added(backend), template.tag)):
        raise ModelError(f"The tokenizer in {folder} has no language tags, as those of NLLB and M2M-100 have.")
    return _with_stored_languages(_adopted(backend, template, languages, folder, masks=["<mask>"]), stock)


def _t5(stock: Any, folder: Path) -> Tokenizer:
    """T5, mT5, MADLAD and Pegasus. Their decoders start from id 0, whichever token that is."""
    backend = _backend_of(stock, folder)
    pieces = pieces_of(backend)
    template = replace(templates.T5, target=f"{pieces[0]} Y </s>")
    if languages := _codes(pieces, NATIVE.tag, r"[a-z]{2,3}(?:[_-][\w-]+)?"):
        # MADLAD was trained on tags typed into the text, where a space becomes a token before them.
        *space, _ = backend.encode(NATIVE.tag.format(languages[0]), add_special_tokens=False).tokens
        template = replace(template, source="▁ L X </s>" if space == ["▁"] else "L X </s>", tag=NATIVE.tag)
    sentinels = list(filter(SENTINEL.fullmatch, pieces))
    tokenizer = _adopted(
        backend, template, languages, folder, masks=["<mask_2>"], pad_token=stock.pad_token, more_specials=sentinels
    )
    if "<" not in pieces:  # then even a special token's low score beats <unk>, so its spelling must be cut in two
        rests = "|".join(re.escape(name.partition("<")[2]) for name in tokenizer.special_tokens if "<" in name)
        cut = pre_tokenizers.Split(Regex(f"<(?={rests})"), "merged_with_previous")
        tokenizer.backend.pre_tokenizer = pre_tokenizers.Sequence([*filter(None, [backend.pre_tokenizer]), cut])
    return replace(tokenizer, clean_up_spaces=bool(stock.clean_up_tokenization_spaces))


def _byt5(stock: Any, folder: Path) -> Tokenizer:
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    spellings = bytes_to_unicode()
    specials = {token.content: i for i, token in _special_added_tokens(stock, folder).items()}
    backend = tokenizers.Tokenizer(models.BPE(specials | {spellings[byte]: byte + 3 for byte in range(256)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Replace("\ufffd", "")])  # ill-formed bytes
    tokenizer = _adopted(backend, templates.BYT5, [], folder, more_specials=list(specials))
    return replace(tokenizer, clean_up_spaces=bool(stock.clean_up_tokenization_spaces))


def _special_added_tokens(stock: Any, folder: Path) -> dict[int, Any]:
    """transformers' Python tokenizers match either all added tokens in text or none, so ordinary ones are refused."""
    added: dict[int, Any] = stock.added_tokens_decoder
    specials = {*stock.all_special_tokens, *(token.content for token in added.values() if token.special)}
    if ordinary := [t.content for t in added.values() if not (t.content in specials or _codes([t.content], "__{}__"))]:
        raise ModelError(
            f"The {type(stock).__name__} in {folder} has added tokens, such as {ordinary[0]}, which nmt cannot match "
            "in text. Start from the model that it was made from."
        )
    return added


def _table(ids: dict[str, int], added: dict[int, Any]) -> list[str]:
    """The pieces by id."""
    pieces = {i: piece for piece, i in ids.items()} | {i: token.content for i, token in added.items()}
    return [pieces.get(i, f"<unused_{i}>") for i in range(max(pieces) + 1)]


def _m2m_100(stock: Any, folder: Path) -> Tokenizer:
    added, proto = _special_added_tokens(stock, folder), stock.sp_model.serialized_model_proto()
    pieces = _table(stock.encoder | stock.lang_token_to_id, {i: t for i, t in added.items() if i >= stock.vocab_size})
    languages = _codes(pieces[stock.vocab_size :], templates.M2M_100.tag)
    specials = ["<s>", "<pad>", "</s>", "<unk>", *pieces[stock.vocab_size :]]
    tokenizer = Tokenizer(lookup_backend(pieces, specials, [proto]), templates.M2M_100, languages, None, proto)
    tokenizer = replace(tokenizer, clean_up_spaces=bool(stock.clean_up_tokenization_spaces))
    is_stock = len(pieces) == stock.vocab_size + len(stock.lang_token_to_id)
    return _with_stored_languages(tokenizer if is_stock else tokenizer.editable(), stock)


def _marian(stock: Any, folder: Path) -> Tokenizer:
    added = _special_added_tokens(stock, folder)
    protos = [model.serialized_model_proto() for model in (stock.spm_source, stock.spm_target)]
    pieces, tag = _table(stock.encoder, added), templates.MARIAN_MULTI_TARGET.tag
    languages = _codes(pieces, tag)
    specials = [*(token.content for token in added.values()), *map(tag.format, languages)]
    target_backend = None
    if stock.separate_vocabs:
        target_backend = lookup_backend(_table(stock.target_encoder, {}), ["</s>", "<unk>", "<pad>"], protos[1:])
    source, target = (
        code if is_one_language(str(code)) else UNNAMED for code in (stock.source_lang, stock.target_lang)
    )
    if languages:
        target = best_match(target, [code for code in languages if code.isalpha()]) or UNNAMED
    return Tokenizer(
        lookup_backend(pieces, specials, protos[:1] if target_backend else protos),
        templates.MARIAN_MULTI_TARGET if languages else templates.MARIAN,
        languages,
        mask_token=None,
        proto=protos[0],
        stored_languages=None if target == UNNAMED else (source, target),
        clean_up_spaces=bool(stock.clean_up_tokenization_spaces),
        target_proto=protos[1],
        target_backend=target_backend,
    )


_BY_CLASS: dict[str, Callable[[Any, Path], Tokenizer]] = {
    templates.BYT5.stock_class: _byt5,
    templates.M2M_100.stock_class: _m2m_100,
    templates.MARIAN.stock_class: _marian,
}
