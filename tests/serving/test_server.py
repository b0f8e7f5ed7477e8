"""Batching, limits, guards, logs and stopping."""

import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nmt.cli import options
from nmt.serving import fields
from nmt.serving.access import Access
from nmt.serving.batching import Batcher
from tests.serving.harness import FOLDER, POISON, SENTENCES, Client, Watched, finish, serving, until

ONE, TWO = SENTENCES[:2]


@pytest.fixture
def watched(model):
    watched = Watched(model)
    yield watched
    watched.go.set()


def queued(client, watched, texts):
    """Connections for a request that is being decoded, and then for each of `texts`, which wait behind it."""
    connections = [client.begin("/translate", {"q": ONE})]
    until(lambda: watched.batches)
    connections += [client.begin("/translate", {"q": text}) for text in texts]
    client.settle()
    return connections


def test_concurrent_requests_share_a_batch_and_get_the_command_lines_text(watched, cli):
    with serving({"en-de": watched}) as client:
        connections = queued(client, watched, SENTENCES[1:32])
        watched.go.set()
        texts = [finish(connection).json["translatedText"] for connection in connections]
    assert list(map(len, watched.batches)) == [1, 31]
    assert texts == cli("generate", FOLDER, stdin="\n".join(SENTENCES[:32]).encode()).splitlines()


def test_a_batch_waits_for_the_clients_that_were_just_answered(monkeypatch):
    monkeypatch.setattr("nmt.serving.batching._PATIENCE", 1e4)
    monkeypatch.setattr("nmt.serving.batching._LONGEST_WAIT", 30)
    batcher, batches = Batcher(), []

    def work(texts):
        batches.append(texts)
        if texts == ["a"]:
            batcher.submit(work, ["b"])
            time.sleep(0.01)
        return texts

    batcher.submit(work, ["a"])
    batcher.run_batch(0)
    threading.Timer(0.05, batcher.submit, [work, ["a again"]]).start()
    batcher.run_batch(0)
    assert batches == [["a"], ["b", "a again"]]


def test_a_long_request_takes_turns_with_others():
    batcher, numbers = Batcher(), list(map(str, range(300)))
    long, alike, other = batcher.submit(list, numbers), batcher.submit(list, ["a"]), batcher.submit(tuple, ["b"])
    for _ in range(2):
        batcher.run_batch(0)
    assert (alike.result(0), other.result(0), long.done()) == (["a"], ["b"], False)
    for _ in range(2):
        batcher.run_batch(0)
    assert long.result(0) == numbers


def test_one_bad_request_fails_alone_and_its_text_is_not_logged(watched, model, caplog):
    with serving({"en-de": watched}) as client:
        connections = queued(client, watched, [TWO, POISON, ONE])
        watched.go.set()
        _, before, bad, after = map(finish, connections)
    assert sorted(watched.batches[1]) == sorted([TWO, POISON, ONE])
    assert [before.json["translatedText"], after.json["translatedText"]] == model.generate([TWO, ONE])
    assert bad.status == 500 and "RuntimeError" in caplog.text
    assert POISON not in caplog.text + bad.json["error"]


def test_a_full_queue_refuses_at_once_and_a_client_that_leaves_frees_its_place(watched):
    with serving({"en-de": watched}, requests=2) as client:
        running, waiting = queued(client, watched, ["Never decoded."])
        refusal = client.translate(TWO)  # answered while the model is still held
        waiting.close()
        client.settle()
        admitted = client.begin("/translate", {"q": TWO})
        client.settle()
        watched.go.set()
        assert [finish(running).status, finish(admitted).status] == [200, 200]
    assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
    assert "busy" in refusal.json["error"]
    assert watched.batches == [[ONE], [TWO]]


def test_text_up_to_the_limit_is_taken_however_it_is_escaped(client):
    assert client.translate("😀" * 2000).json == {"translatedText": "😀" * 2000}
    for q in ("😀" * 2001, ["a" * 1001] * 2, [""] * 2001):
        reply = client.translate(q)
        assert reply.status == 413 and "--max-characters" in reply.json["error"]


def test_a_body_past_the_limit_is_refused_in_words(client):
    replies = [
        client.send("/translate", b"q=" + b"a" * 8_000_000, {"Connection": "close"}),
        client.send("/translate", iter([b"q=", *[b"a" * 10_000] * 10])),  # in chunks, with no length stated
        client.send("/translate", b"", {"Content-Length": str(10**10)}),  # refused before any of it is sent
    ]
    assert all(reply.status == 413 and "2,000 characters" in reply.json["error"] for reply in replies)


def test_a_body_that_stalls_is_given_up(client, monkeypatch):
    monkeypatch.setattr(fields, "_BODY_SECONDS", 0.01)
    assert client.send("/translate", b"q=", {"Content-Length": "100"}).status == 408


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Host", "localhost:5000", 200),
        ("Host", "[::1]:5000", 200),
        ("Host", "site.example:5000", 403),
        ("Host", "127.0.0.1.site.example", 403),
        ("Host", "[", 403),
        ("Origin", "http://localhost:3000", 200),
        ("Origin", "moz-extension://1234", 200),
        ("Origin", "app://obsidian.md", 200),
        ("Origin", "https://site.example", 403),
        ("Origin", "http://localhost.site.example", 403),
        ("Origin", "null", 403),
    ],
)
def test_without_a_key_web_sites_are_kept_out(client, header, value, status):
    for path, body in (("/translate", "q=42&target=de"), ("/models", None)):
        reply = client.send(path, body, {header: value})
        assert reply.status == status
        assert ("Access-Control-Allow-Origin" in reply.headers) == (header == "Origin" and status == 200)


def test_with_a_key_every_route_that_takes_text_needs_it(model):
    site = {"Host": "server.example", "Origin": "https://site.example"}
    with serving({"en-de": model}, Access("sésame")) as client:
        for path in ("/translate", "/detect", "/generate", "/sentences", "/attention"):
            keys = (None, "sesame", ["sésame"], "\ud83d", "sésame")
            statuses = [client.send(path, {"q": "42", "output": "42", "api_key": key}, site).status for key in keys]
            assert statuses == [403, 403, 403, 403, 200]
        preflight = site | {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "content-type"}
        assert client.send("/translate", None, preflight, "OPTIONS").headers["Access-Control-Allow-Origin"] == "*"


def test_off_loopback_it_needs_a_key_or_a_waiver(cli, monkeypatch):
    monkeypatch.delenv("NMT_API_KEY", raising=False)
    assert "--no-api-key" in cli("serve", "no-model", "--host", "0.0.0.0", "--port", 0, fails=True)
    assert "is empty" in cli("serve", "no-model", "--api-key", "", fails=True)
    for access in (Access("sesame"), Access(is_open=True)):
        access.check_address("0.0.0.0")
        access.check_caller({"host": "server.example", "origin": "https://site.example"})
    monkeypatch.setenv("NMT_API_KEY", "sesame")
    assert "Drop one" in cli("serve", "no-model", "--no-api-key", fails=True)


def test_what_cannot_be_served_is_refused_at_the_start(cli, client, monkeypatch):
    assert "another --host or --port" in cli("serve", FOLDER, "--port", client.port, fails=True)
    assert "64 positions" in cli("serve", FOLDER, "--port", 0, "--max-length", 99, fails=True)
    monkeypatch.delitem(sys.modules, "nmt.serving.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "[serve]" in cli("serve", FOLDER, fails=True)


def test_the_command_listens_on_loopback_logs_no_text_and_on_sigterm_finishes_its_requests(
    cli, watched, model, monkeypatch, caplog
):
    listeners, create_server = [], socket.create_server
    monkeypatch.setattr(
        socket, "create_server", lambda *a, **k: listeners.append(create_server(*a, **k)) or listeners[0]
    )
    monkeypatch.setattr(options, "loaded", lambda *arguments, **keywords: watched)
    caplog.set_level("DEBUG")
    secret = " ".join(["Confidential"] * 40)  # long enough to be cut, which the command line would report

    def use():
        until(lambda: "Serving" in caplog.text)
        try:
            host, port = listeners[0].getsockname()
            client = Client(port)
            assert client.send("/translate?q=Confidential&target=fr", b"").status == 400
            connections = queued(client, watched, [secret])
        finally:
            os.kill(os.getpid(), signal.SIGTERM)
            watched.go.set()
        return host, [finish(connection).json["translatedText"] for connection in connections]

    with ThreadPoolExecutor(1) as pool:
        used = pool.submit(use)
        cli("serve", FOLDER, "--port", 0)
    log = caplog.text
    assert used.result() == ("127.0.0.1", model.generate([ONE, secret]))
    assert "Stopping" in log and "Confidential" not in log and ONE not in log
