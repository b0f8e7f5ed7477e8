"""What goes wrong only on GPUs or between nodes."""

import os
import socket
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
import torch
import torch.distributed as dist

import nmt
from nmt.checkpoint.run_folder import sharing_failures
from nmt.errors import RunError
from nmt.runtime import distributed
from tests.helpers import settings


@pytest.mark.gpu
def test_attention_never_goes_to_cudnn_and_the_hosts_switch_is_left_alone(emulated, tmp_path):
    nmt.load(nmt.finetune(settings(tmp_path, "device=cuda"))).generate(["A cook."], max_length=4)
    assert emulated.launches["_scaled_dot_product_flash_attention_for_cpu"]
    assert not emulated.cudnn_plans
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.gpu
def test_only_a_failure_that_all_processes_share_waits_for_nccl_to_shut_down(monkeypatch):
    monkeypatch.setattr(distributed, "_rendezvous", lambda: (dist.HashStore(), 0, 1))
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    with pytest.raises(RunError), closing(distributed.Cluster("cuda")) as cluster, cluster.sync_errors():
        raise RunError("on all")
    assert not dist.is_initialized()
    with pytest.raises(KeyError), closing(distributed.Cluster("cuda")):
        raise KeyError
    assert dist.is_initialized()
    dist.destroy_process_group()


def test_an_nccl_error_keeps_its_cause(tmp_path):
    with pytest.raises(RunError, match="Duplicate GPU detected"), sharing_failures(tmp_path, 0):
        raise RuntimeError("NCCL error in: NCCLUtils.cpp:77, invalid usage\nLast error:\nDuplicate GPU detected")


@pytest.mark.parametrize(
    ("own_address", "environment", "expected"),
    [
        ("127.0.1.1", {}, "eth0"),
        ("127.0.1.1", {"NCCL_SOCKET_IFNAME": "ens"}, "ens5"),
        ("127.0.1.1", {"GLOO_SOCKET_IFNAME": "mine"}, "mine"),
        ("127.0.1.1", {"LOCAL_WORLD_SIZE": "2"}, None),
        ("192.0.2.1", {}, None),
    ],
)
def test_between_nodes_gloo_does_not_listen_on_loopback(monkeypatch, own_address, environment, expected):
    names = "lo", "docker0", "down0", "eth0", "ens5"
    monkeypatch.setattr(socket, "gethostbyname", lambda _: own_address)
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {n: [SimpleNamespace(family=socket.AF_INET)] for n in names})
    monkeypatch.setattr(psutil, "net_if_stats", lambda: {n: SimpleNamespace(isup=n != "down0") for n in names})
    monkeypatch.setattr(os, "environ", {"WORLD_SIZE": "2", "MASTER_ADDR": "node1"} | environment)
    with distributed._gloo_between_nodes():
        assert os.getenv("GLOO_SOCKET_IFNAME") == expected
    assert os.getenv("GLOO_SOCKET_IFNAME") == environment.get("GLOO_SOCKET_IFNAME")


@pytest.mark.slow
def test_without_triton_a_run_goes_on_uncompiled_and_says_why(tmp_path, monkeypatch, caplog):
    from torch._inductor.exc import TritonMissing

    def fail(*arguments):
        raise TritonMissing(None)

    monkeypatch.setattr(torch._dynamo, "maybe_mark_dynamic", fail)  # torch.compile itself would stay in a cache
    assert nmt.finetune(settings(tmp_path, "train.compile=true")).step == 3
    assert "Going on uncompiled: TritonMissing" in caplog.text
