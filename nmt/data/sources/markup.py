"""The segments of a TMX translation memory, and of a test set in WMT's SGML."""

import functools
import html
import itertools
import re
from collections.abc import Iterator
from typing import Any

from nmt.data.sources.columns import listed
from nmt.data.sources.lines import MAX_LINE_BYTES, line_blocks, utf8_blocks
from nmt.data.sources.streams import OpenFile
from nmt.errors import DataError
from nmt.tokenizer.languages import same_language, script_of, variety_of

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_INLINE_CODES = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut")  # they hold the original's formatting, not text
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});")
_SGML_TAG = re.compile(r"(?i)<(/?seg|doc)((?:\s[^<>]*)?)>")


def read_tmx(file: OpenFile, language: str) -> Iterator[str]:
    """One string for each unit, blank where it lacks the language, so that all languages stay aligned."""
    fits = functools.cache(lambda code: same_language(language, code))
    codes: dict[str, None] = {}  # all that were met, in order
    first_code, lacking = None, 0
    for unit in _units(file):
        variants = [(variant.get(_XML_LANG) or variant.get("lang", ""), variant) for variant in unit.iter("{*}tuv")]
        codes.update((code.lower(), None) for code, _ in variants)
        fitting = [(code, _segment(variant)) for code, variant in variants if code and fits(code)]
        if not fitting:
            lacking += 1  # held back, so that a language which no unit has is refused before any output
            continue
        code, text = _closest(language, fitting, file.name)
        first_code = first_code or code
        if code != first_code and script_of(code) != script_of(first_code):
            raise _ambiguous(language, [first_code, code], file.name)
        yield from itertools.repeat("", lacking)
        yield text
        lacking = 0
    if first_code is None:
        raise DataError(f"{file.name} has no unit in the language '{language}'. It has {listed(codes) or 'none'}.")
    yield from itertools.repeat("", lacking)


def _closest(language: str, fitting: list[tuple[str, str]], name: str) -> tuple[str, str]:
    """Of a unit's codes and texts. The code as it was asked for wins, and of alternatives under one code the first."""
    if len(fitting) == 1:
        return fitting[0]
    asked = language.lower().replace("_", "-")
    closest = [(code, text) for code, text in fitting if code.lower().replace("_", "-") == asked] or fitting
    if len({variety_of(code) for code, _ in closest}) > 1 and len({text for _, text in closest}) > 1:
        raise _ambiguous(language, [code for code, _ in closest], name)
    return closest[0]


def _ambiguous(language: str, codes: list[str], name: str) -> DataError:
    return DataError(f"In {name}, '{language}' could be any of {listed(codes)}. Name one, as in {name}#{codes[0]}.")


def _units(file: OpenFile) -> Iterator[Any]:
    """Each <tu> element, which is dropped after use. No DTD or entity is fetched, and libxml2 bounds expansion."""
    from lxml import etree

    options = {"resolve_entities": "internal", "no_network": True, "remove_comments": True, "remove_pis": True}
    try:
        parser = etree.iterparse(file.stream, tag="{*}tu", **options)
        for _, unit in parser:
            for entry in parser.error_log.filter_types(etree.ErrorTypes.WAR_UNDECLARED_ENTITY):
                # The DTD might define it, so the parser goes on without its text.
                raise etree.XMLSyntaxError(f"{entry.message}, line {entry.line}", entry.type, entry.line, entry.column)
            etree.strip_elements(unit, *_INLINE_CODES, with_tail=False)
            yield unit
            unit.clear()
            while unit.getprevious() is not None:
                del unit.getparent()[0]
    except etree.XMLSyntaxError as error:
        raise DataError(f"{file.name} is not valid TMX: {error.msg}. Mend it, or export it again.") from None


def _segment(variant: Any) -> str:
    return "".join(text for segment in variant.iter("{*}seg") for text in segment.itertext())


def read_sgml(file: OpenFile, field: str) -> Iterator[str]:
    """The text of each <seg>. These files are no XML: a bare & or < is text, so no parser of markup reads them."""
    if field:
        raise DataError(f"{file.name} holds one text, so it has no field '{field}'. Name the file alone.")
    blocks = line_blocks(utf8_blocks(file.stream, file.name, is_markup=True), file.name)
    documents: set[str] = set()
    segment: str | None = None  # the text so far, within a <seg>
    segments = 0
    for number, line in enumerate(itertools.chain.from_iterable(blocks), 1):
        before, *parts = _SGML_TAG.split(line)
        segment = None if segment is None else f"{segment} {before.lstrip()}"
        for tag, attributes, text in zip(map(str.lower, parts[::3]), parts[1::3], parts[2::3], strict=True):
            if (tag == "/seg") != (segment is not None):
                raise DataError(f"A <seg> is left open, or closed twice, by line {number:,} of {file.name}. Mend it.")
            if segment is not None:
                yield _ENTITY.sub(lambda entity: html.unescape(entity[0]), segment.strip())
                segments += 1
            elif tag == "doc":
                _require_new_document(attributes, documents, file.name)
            is_empty = tag == "seg" and attributes.endswith("/")
            yield from [""] * is_empty
            segment = text if tag == "seg" and not is_empty else None
        if len(segment or "") > MAX_LINE_BYTES:
            break
    if segment is not None:
        raise DataError(f"A <seg> of {file.name} is never closed. The file may be cut short.")
    if not segments:
        raise DataError(f"{file.name} has no <seg>, so it is not in WMT's SGML. If it is plain text, rename it.")


def _require_new_document(attributes: str, documents: set[str], name: str) -> None:
    """A file of several references repeats each document, and would be read as one long text."""
    for document in re.findall(r"""(?i)\bdocid=["']?([^"']+)""", attributes):
        if document in documents:
            raise DataError(f"{name} has the document {document} twice. Put each reference in a file of its own.")
        documents.add(document)
