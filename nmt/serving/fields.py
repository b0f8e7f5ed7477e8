"""Reads a request's fields, within limits. As in LibreTranslate, they come as JSON, as a form or in the query."""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from nmt.errors import ConfigError
from nmt.in_memory import text_of

_BYTES_PER_CHARACTER = 12  # at most, as in \ud83d\ude00 or %F0%9F%98%80
_BYTES_BESIDE_TEXT = 16_384
# A client that is cut off while it sends sees a broken pipe and never the refusal. So this much excess is read first.
_DISCARDED_BYTES = 2**24
_BODY_SECONDS = 30
_SHORT_FIELD = 200  # characters


@dataclass(frozen=True)
class Fields:
    values: Mapping[str, Any]
    max_characters: int

    @property
    def is_list(self) -> bool:
        return isinstance(self.values.get("q"), list)

    def texts(self) -> list[str]:
        """Of `q`, which is a text or a list of them."""
        if (given := self.values.get("q")) is None:
            raise ConfigError("The field q is missing. Send a form, or JSON with Content-Type: application/json.")
        texts = given if self.is_list else [given]
        if not all(isinstance(text, str) for text in texts):
            raise ConfigError("q must be a text or a list of texts.")
        if (size := sum(max(len(text), 1) for text in texts)) > self.max_characters:
            raise _too_large(f"The text has {size:,} characters", self.max_characters)
        return [text_of(text, row, "field q") for row, text in enumerate(texts, 1)]

    def text(self, name: str) -> str:
        if (text := self._text(name, self.max_characters)) is None:
            raise ConfigError(f"The field {name} is missing.")
        return text

    def short(self, name: str) -> str | None:
        return self._text(name, _SHORT_FIELD)

    def _text(self, name: str, longest: int) -> str | None:
        if (value := self.values.get(name)) is None:
            return None
        if not isinstance(value, str) or len(value) > longest:
            raise ConfigError(f"{name} must be one text of at most {longest:,} characters.")
        return text_of(value, 1, f"field {name}")

    def count(self, name: str, most: int) -> int:
        given = str(self.values.get(name) or 0)
        if given not in map(str, range(most + 1)):
            raise ConfigError(f"{name} must be a whole number from 0 to {most}.")
        return int(given)


async def read_fields(request: Request, max_characters: int) -> Fields:
    body = await _body(request, max_characters)
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        query = _form(request.scope["query_string"])
        if kind == "application/json":
            values = json.loads(body or b"{}")
        else:
            values = await _multipart(request, body) if kind == "multipart/form-data" else _form(body)
    except UnicodeDecodeError:
        raise ConfigError("The request is not in UTF-8. Encode it as that.") from None
    except (ValueError, RecursionError, MultiPartException) as error:
        raise ConfigError(f"The body is not valid {kind}: {error}") from None
    if not isinstance(values, dict):
        raise ConfigError('The body must be a JSON object, such as {"q": "Hello", "source": "en", "target": "de"}.')
    return Fields(query | values, max_characters)


async def _body(request: Request, max_characters: int) -> bytes:
    limit = _BYTES_PER_CHARACTER * max_characters + _BYTES_BESIDE_TEXT
    refusal = _too_large(f"The body has over {limit:,} bytes", max_characters)
    if int(request.headers.get("content-length", 0)) > limit + _DISCARDED_BYTES:
        raise refusal
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                size += len(chunk)
                if size <= limit:
                    chunks.append(chunk)
                elif size > limit + _DISCARDED_BYTES:
                    break
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
    if size > limit:
        raise refusal
    return b"".join(chunks)


def _too_large(fact: str, max_characters: int) -> HTTPException:
    return HTTPException(
        413,
        f"{fact}, and a request may hold {max_characters:,} characters. "
        "Send it in parts, or start the server with a higher --max-characters.",
    )


def _form(encoded: bytes) -> dict[str, Any]:
    """Starlette's own parser would take the unescaped UTF-8 of `curl -d` for Latin-1."""
    return _collected(parse_qsl(encoded.decode(), keep_blank_values=True, errors="strict"))


async def _multipart(request: Request, body: bytes) -> dict[str, Any]:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(request.headers, stream(), max_files=0, max_part_size=len(body))
    return _collected((await parser.parse()).multi_items())


def _collected(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A field that is repeated becomes a list."""
    lists: dict[str, list[Any]] = {}
    for name, value in pairs:
        lists.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in lists.items()}
