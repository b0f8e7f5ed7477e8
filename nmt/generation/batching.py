"""Divides requests into batches of like length that fit in memory and, in int8, among the CPU's threads."""

from collections.abc import Callable
from threading import Event

import numpy as np
import torch

from nmt.config.search import SearchConfig
from nmt.generation.constraints import TokenChoice
from nmt.generation.kv_cache import bytes_per_input
from nmt.generation.requests import Hypothesis, Requests
from nmt.models.ensemble import Network, members_of
from nmt.models.transformer import Transformer
from nmt.ragged import Ints
from nmt.runtime.threads import threaded_map

Search = Callable[[Network, Requests, TokenChoice, SearchConfig, Event], list[list[Hypothesis]]]

# Limits on a batch whose size is not given.
_BATCH_ROWS, _BATCH_LOGITS = {"cpu": 1024, "cuda": 4096}, {"cpu": 2**24, "cuda": 2**29}  # rows: inputs times beams
_INT8_LOGITS = 2**21  # those kernels cost so little to call that it pays to stay in cache
_BATCH_SOURCE_TOKENS = {"cpu": 8192, "cuda": 65536}
_CPU_BYTES = 2**32  # if every output ran to the length limit; a GPU gives half of what it has free
_ROWS_PER_THREAD = 8  # with fewer, threads do better to share each matmul


def search_in_batches(
    search: Search,
    network: Network,
    requests: Requests,
    choice: TokenChoice,
    config: SearchConfig,
    *,
    beams: int,
    batch_size: int | None,
) -> list[list[Hypothesis]]:
    """torch divides each operation among its threads. The int8 kernels gain more if each thread has its own batches."""
    if len(requests) == 1:
        return search(network, requests, choice, config, Event())
    lengths, threads = requests.sources.lengths, 1
    if _is_int8(network):
        threads = max(min(torch.get_num_threads(), len(requests), len(requests) * beams // _ROWS_PER_THREAD), 1)

    def work(waiting: Ints, stop: Event) -> dict[int, list[Hypothesis]]:
        found = dict[int, list[Hypothesis]]()
        while len(waiting) and not stop.is_set():
            longest = int(lengths[waiting[0]]), int(requests.max_lengths[waiting[0]])
            size = batch_size or _fitting(network, beams, *longest, threads)
            batch, waiting = waiting[:size], waiting[size:]
            found.update(zip(batch.tolist(), search(network, requests.take(batch), choice, config, stop), strict=True))
        return found

    order = np.argsort(-lengths, kind="stable")
    shares = threaded_map(work, [order[thread::threads] for thread in range(threads)])
    found = {row: outputs for share in shares for row, outputs in share.items()}
    return [found[row] for row in range(len(requests))]


def _is_int8(network: Network) -> bool:
    return not isinstance(members_of(network)[0], Transformer)


def _fitting(network: Network, beams: int, length: int, max_length: int, threads: int) -> int:
    each = 0
    for member in members_of(network):
        value_bytes = member.shared.weight.element_size() if isinstance(member, Transformer) else 4
        each += bytes_per_input(member.config, beams, max_length, length, value_bytes)
    device, first = network.device.type, members_of(network)[0]
    budget = first.free_memory() // 2 if device != "cpu" and isinstance(first, Transformer) else _CPU_BYTES // threads
    logits = _INT8_LOGITS if _is_int8(network) else _BATCH_LOGITS[device]
    rows = min(_BATCH_ROWS[device], max(logits // network.config.vocab_size, 256))
    return max(min(budget // each, rows // beams, _BATCH_SOURCE_TOKENS[device] // length), 1)
