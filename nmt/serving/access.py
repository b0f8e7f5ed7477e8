"""Who may use the server: whoever has its key or, where it has none, the programs of this machine."""

import ipaddress
import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from nmt.errors import ConfigError

_HOW_TO_ADMIT = "set NMT_API_KEY or give --api-key. To admit everyone, give --no-api-key"


@dataclass(frozen=True)
class Access:
    api_key: str | None = None
    is_open: bool = False  # the owner has waived the key

    def __post_init__(self) -> None:
        if self.api_key is not None and not self.api_key.strip():
            raise ConfigError("The API key is empty. Give --api-key a long random text.")
        if self.api_key and self.is_open:
            raise ConfigError("There is both an API key (--api-key or NMT_API_KEY) and --no-api-key. Drop one.")

    @property
    def is_local(self) -> bool:
        return not (self.api_key or self.is_open)

    def check_address(self, address: str) -> None:
        """Of the socket to listen on."""
        if self.is_local and not _is_loopback(address):
            raise ConfigError(f"On {address}, other machines could use the server. To require a key, {_HOW_TO_ADMIT}.")

    def check_caller(self, headers: Headers) -> None:
        """Loopback alone keeps no web site out, since the user's browser runs the site's scripts on this machine.

        The browser names such a site in Origin or, if the site has pointed its own name at 127.0.0.1 (DNS rebinding),
        in Host. Browser extensions and editors have origins of other schemes, which no site can take on.
        """
        if not self.is_local:
            return
        origin = headers.get("origin", "")
        is_site = origin == "null" or origin.startswith(("http:", "https:"))
        if not _is_local_url(f"//{headers.get('host', 'localhost')}") or (is_site and not _is_local_url(origin)):
            raise HTTPException(
                403,
                "This server has no API key, so it answers only as localhost, and not to other web sites. "
                f"To change that, start it with one: {_HOW_TO_ADMIT}.",
            )

    def check_key(self, given: object) -> None:
        if not self.api_key:
            return
        if not given:
            raise HTTPException(403, "This server needs an API key. Send it in the field api_key.")
        if not secrets.compare_digest(*(str(key).encode(errors="surrogatepass") for key in (given, self.api_key))):
            raise HTTPException(403, "Invalid API key.")


def _is_local_url(url: str) -> bool:
    try:
        name = urlsplit(url).hostname or ""
        return name == "localhost" or name.endswith(".localhost") or _is_loopback(name)
    except ValueError:  # it is no URL, or names no address
        return False


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
