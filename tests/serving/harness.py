"""A real server on a free loopback port, a plain client for it, and models whose batches a test can watch."""

import http.client
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace

import nmt
from nmt.serving.access import Access
from nmt.serving.app import Limits
from nmt.serving.server import Server, listen
from nmt.tokenizer.languages import Direction
from tests.helpers import DATA, ROOT, lines_of

FOLDER = ROOT / "tests" / "released" / "0.2.0" / "run"
SENTENCES = lines_of(DATA / "translate.dev.en")
POISON = "Poisonous words."


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Client:
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def begin(self, path, body=None, headers=(), method=None):
        """Sends a request, whose reply `finish` reads. A dict goes as JSON."""
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **dict(headers)}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method or ("GET" if body is None else "POST"), path, body, dict(headers))
        return connection

    def send(self, *arguments, **options):
        return finish(self.begin(*arguments, **options))

    def translate(self, q, **fields):
        return self.send("/translate", {"q": q, "source": "en", "target": "de", **fields})

    def settle(self):
        """Returns once the server has taken in what was sent before: each round trip turns its event loop."""
        for _ in range(3):
            self.send("/health")


def finish(connection):
    response = connection.getresponse()
    reply = Reply(response.status, response.headers, response.read())
    connection.close()
    return reply


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def serving(models, access=None, characters=2000, requests=64, **options):
    access = access or Access()
    with listen("127.0.0.1", 0, access) as listener:
        server = Server(models, listener, access, Limits(characters, requests), options)
        client, thread = Client(listener.getsockname()[1]), threading.Thread(target=server.run)
        thread.start()
        try:
            yield client
        finally:
            server.stop()
            thread.join()


def recast(model, *directions, **changes):
    """The same weights, as if they had been trained for other directions."""
    info = replace(model.info, directions=[Direction(*direction) for direction in directions], **changes)
    return nmt.Model(model.transformer, info, model.cluster)


class Watched(nmt.Model):
    """Records its batches, holds each until `go` is set, and fails on `POISON`."""

    def __init__(self, model):
        super().__init__(model.transformer, model.info, model.cluster)
        self.batches, self.go = [], threading.Event()

    def stream(self, lines, *arguments, **options):
        if lines:
            self.batches.append(lines)
            assert self.go.wait(60)
        if POISON in lines:
            raise RuntimeError(f"Cannot decode {lines}")
        return super().stream(lines, *arguments, **options)
