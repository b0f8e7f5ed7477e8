"""Listens, runs the batches, and stops when asked."""

import logging
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import uvicorn

from nmt.errors import ConfigError, RunError
from nmt.generation.model import Model
from nmt.serving.access import Access
from nmt.serving.api import Api
from nmt.serving.app import Limits, create_app
from nmt.serving.batching import Batcher
from nmt.serving.catalog import Catalog
from nmt.training.signals import StopRequests

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
# The first numbers the lines of a batch, which tells nobody anything here. The second quotes from malformed bodies.
_MUTED_LOGS = "nmt.generation.streaming", "python_multipart.multipart"


def listen(host: str, port: int, access: Access) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)  # clients try 127.0.0.1
        access.check_address(str(address[0]))
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None
    # Connections inherit this. Without it, the body of each response would wait 40 ms for the headers' ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server:
    """HTTP has a thread of its own, and the models stay with the thread that calls `run`.

    That should be the one that loaded them. Another would start a second team of OpenMP threads, and with more threads
    than cores, OpenMP puts them to sleep between operations.
    """

    def __init__(
        self,
        models: Mapping[str, Model],
        listener: socket.socket,
        access: Access,
        limits: Limits,
        options: Mapping[str, Any],
    ) -> None:
        """`options` are those of `Model.stream`."""
        self._listener, self._batcher, self._catalog = listener, Batcher(), Catalog(models)
        for offer in self._catalog.offers:  # a setting that a model refuses must stop the server, not each request
            languages = (next(iter(codes.values())) for codes in (offer.sources, offer.targets))
            offer.model.stream([], *languages, prefix=next(iter(offer.prefixes), ""), **options)
        app = create_app(Api(self._catalog, self._batcher, options), access, limits)
        # An access log would hold queries, and so text. h11 limits the size of headers, which httptools does not.
        config = uvicorn.Config(
            app, http="h11", ws="none", lifespan="off", proxy_headers=False, access_log=False, log_config=None
        )
        self._http = uvicorn.Server(config)

    @property
    def url(self) -> str:
        host, port = self._listener.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run(self) -> None:
        """Until a signal or `stop`, and then until the requests that it has are answered."""
        http = threading.Thread(target=self._http.run, args=[[self._listener]], daemon=True)
        with StopRequests(launched=False) as requests, _muted_logs():
            http.start()
            for offer in self._catalog.offers:
                log.info(f"Model    {offer}")
            log.info(f"Serving  {self.url}")
            while http.is_alive():
                if requests.signal and not self._http.should_exit:
                    log.info("Stopping once the running requests are answered.")
                    self.stop()
                self._batcher.run_batch(_POLL_SECONDS)
        if not self._http.should_exit:
            raise RunError("The HTTP server has failed; its error is above.")

    def stop(self) -> None:
        self._http.should_exit = True


@contextmanager
def _muted_logs() -> Iterator[None]:
    def mute(record: logging.LogRecord) -> bool:
        return False

    for name in _MUTED_LOGS:
        logging.getLogger(name).addFilter(mute)
    try:
        yield
    finally:
        for name in _MUTED_LOGS:
            logging.getLogger(name).removeFilter(mute)
