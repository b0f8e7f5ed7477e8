"""Fetching models through the real client, from a hub on loopback that answers as Hugging Face's does."""

import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import are_progress_bars_disabled

import nmt
from nmt.errors import ModelError
from nmt.models.hub import find_model, hub_name
from tests.helpers import ROOT, run

BART = {"config.json": b'{"model_type": "bart"}'}
RELEASED = ROOT / "tests" / "released" / "0.2.0" / "run" / "model"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = unquote(urlsplit(self.path).path)
        asked = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/(resolve|tree)/([^/]+)/?(.*)", path)
        repository, action, revision, name = asked.groups() if asked else [None] * 4
        if repository == "lab/gated":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if repository not in self.server.models:
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        branches = self.server.models[repository]
        branch = next((branch for branch in branches if revision in (branch, digest(branch.encode()))), None)
        if not branch:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        files, commit = branches[branch], {"X-Repo-Commit": digest(branch.encode())}
        if action == "tree":
            tree = [{"type": "file", "path": n, "size": len(data), "oid": digest(data)} for n, data in files.items()]
            return self.answer(200, {}, json.dumps(tree).encode())
        if name not in files:
            return self.answer(404, commit | {"X-Error-Code": "EntryNotFound"})
        if self.command == "GET":
            self.server.fetched.append(name)
        return self.answer(200, commit | {"ETag": digest(files[name])}, files[name])

    do_GET = do_HEAD

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def digest(data):
    return hashlib.sha1(data).hexdigest()


def files_named(*names):
    return BART | {name: name.encode() for name in names}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`models` maps each repository to its branches, and those to their files."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.models, server.fetched, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        # The client has read HF_ENDPOINT and its other variables already.
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("needed", "others"),
    [
        (["model.safetensors"], ["pytorch_model.bin", "model.fp16.safetensors", "model-1-of-1.safetensors"]),
        (["model-1-of-2.safetensors", "model-2-of-2.safetensors"], ["pytorch_model.bin", "model_old.safetensors"]),
        (["pytorch_model.bin"], ["tf_model.h5", "model/model.safetensors", "training_args.bin"]),
    ],
)
def test_one_set_of_weights_and_the_tokenizer_are_all_that_is_fetched(hub, needed, others):
    needed = [*needed, "spiece.model", "source.spm", "vocab.json", "target_vocab.json", "specially_added_tokens"]
    leftovers = ["checkpoint-500/config.json", "checkpoint-500/spiece.model", "trainer_state.json", "predictions.txt"]
    hub.models["lab/model"] = {"main": files_named(*needed, *others, *leftovers)}

    find_model("lab/model")

    assert sorted(hub.fetched) == sorted(["config.json", *needed])
    assert not are_progress_bars_disabled()


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_a_revision_can_be_pinned_and_is_then_found_offline(hub, monkeypatch, weights):
    hub.models["lab/model"] = {"main": BART | {weights: b"new"}, "v1": BART | {weights: b"old"}}
    expected = {"lab/model": b"new", "lab/model@v1": b"old", f"lab/model@{digest(b'v1')}": b"old"}

    assert {name: (find_model(name) / weights).read_bytes() for name in expected} == expected
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.models.clear()
    assert {name: (find_model(name) / weights).read_bytes() for name in expected} == expected
    with pytest.raises(ModelError, match="not whole in the cache"):
        find_model("lab/other")


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("lab/gated", {}, "is gated.*hf auth login"),
        ("lab/missing", {}, "no model on the Hugging Face hub.*private"),
        ("lab/model@v9", BART, "no branch, tag or commit v9"),
        ("lab/model", {"adapter_config.json": b"{}", "adapter_model.safetensors": b"a"}, "adapter.*merge_and_unload"),
        ("lab/model", files_named("adapter_config.json", "adapter_model.bin"), "only an adapter"),
        ("lab/model", files_named("tf_model.h5"), "only for TensorFlow.*from_tf"),
        ("lab/model", files_named("onnx/encoder_model.onnx"), "only for ONNX"),
        ("lab/model", {"checkpoint-500/config.json": b"{}", "checkpoint-500/model.safetensors": b"a"}, "subfolder"),
        ("lab/model", {"config.json": b'{"model_type": "gpt2"}', "model.safetensors": b"a"}, "of type gpt2"),
    ],
)
def test_a_model_that_cannot_be_had_is_refused_with_the_cause_and_the_way_out(hub, name, files, message):
    hub.models["lab/model"] = {"main": files}
    for _ in range(2):  # the second time, the cache has a say
        with pytest.raises(ModelError, match=message):
            nmt.load(name)
    assert set(hub.fetched) <= {"config.json"}


@pytest.mark.parametrize(("name", "message"), [("adapter_config.json", "adapter"), ("tf_model.h5", "TensorFlow")])
def test_a_local_folder_gets_the_same_explanations(tmp_path, name, message):
    for file, data in files_named(name).items():
        (tmp_path / file).write_bytes(data)
    with pytest.raises(ModelError, match=message):
        nmt.load(tmp_path)


def test_only_a_name_that_is_no_local_path_is_a_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert hub_name("facebook/bart-base") == hub_name("facebook/bart-base@refs/pr/1") == "facebook/bart-base"
    assert [hub_name(name) for name in ("runs/en-de", "./lab/model", "a/b/c", "model", tmp_path)] == [None] * 5


@pytest.mark.slow
def test_the_command_decodes_with_a_model_from_the_hub_at_hf_endpoint(hub, tmp_path):
    hub.models["lab/model"] = {"v1": {file.name: file.read_bytes() for file in RELEASED.iterdir()}}
    environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")}
    line = "The cook sees a dog."

    printed = run("generate", "lab/model@v1", input=line, env=environment).stdout

    assert printed.splitlines() == nmt.load(RELEASED).generate([line])


@pytest.mark.hub
def test_bart_base_is_found_by_its_commit_and_offline(monkeypatch):
    folder = find_model("facebook/bart-base")
    assert {"model.safetensors", "tokenizer.json"} <= {file.name for file in folder.iterdir()}
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert find_model("facebook/bart-base") == find_model(f"facebook/bart-base@{folder.name}") == folder
