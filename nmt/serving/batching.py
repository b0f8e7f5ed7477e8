"""Gathers the inputs of concurrent requests into batches, for the one thread that uses the models."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

Result = TypeVar("Result")

# A batch ends at either limit, so that a long request takes turns with short ones.
_BATCH_INPUTS, _BATCH_CHARACTERS = 128, 16_000
# The wait for a batch to fill: a share of the time that the last one took, and at most so many seconds.
_PATIENCE, _LONGEST_WAIT = 0.25, 0.1


@dataclass(eq=False)
class _Job:
    work: Callable[[list[str]], Sequence[Any]]
    inputs: Sequence[str]
    results: list[Any] = field(default_factory=list)
    future: Future[list[Any]] = field(default_factory=Future)

    def next_inputs(self) -> Sequence[str]:
        return self.inputs[len(self.results) : len(self.results) + _BATCH_INPUTS]


class Batcher:
    """Each step of a search has a cost that no batch size changes, so one batch of 32 is far quicker than two of 16.

    Clients that were just answered tend to ask again at once. If the next batch began without them, they would split
    for good into two groups that take turns. So it waits briefly until as many requests are here as there were when
    the last batch ended. A lone client, or one that finds the server idle, never waits.
    """

    def __init__(self) -> None:
        self._jobs: list[_Job] = []
        self._arrival = threading.Condition()
        self._expected_jobs, self._deadline = 0, 0.0

    def submit(self, work: Callable[[list[str]], Sequence[Result]], inputs: Sequence[str]) -> Future[list[Result]]:
        """`work` gives a result for each input. Equal works share batches. Cancelling drops the inputs that wait."""
        job = _Job(work, inputs)
        if not inputs:
            job.future.set_result([])
            return job.future
        with self._arrival:
            self._jobs.append(job)
            self._arrival.notify()
        return job.future

    def run_batch(self, timeout: float) -> None:
        """Runs the next batch, if a job comes within `timeout` seconds."""
        with self._arrival:
            if not self._arrival.wait_for(lambda: self._jobs, timeout):
                return
            self._arrival.wait_for(self._is_gathered, self._deadline - time.monotonic())
            self._jobs = [job for job in self._jobs if not job.future.cancelled()]
            shares = _shares(self._jobs)
            self._jobs = [job for job in self._jobs if job not in shares]
        if not shares:
            return
        started = time.monotonic()
        failures = _run(shares)
        ended = time.monotonic()
        with self._arrival:
            self._expected_jobs = len(self._jobs) + len(shares)
            self._deadline = ended + min(_PATIENCE * (ended - started), _LONGEST_WAIT)
            for job in shares:
                with suppress(InvalidStateError):  # it was cancelled meanwhile
                    if job in failures:
                        job.future.set_exception(failures[job])
                    elif len(job.results) == len(job.inputs):
                        job.future.set_result(job.results)
                    else:
                        self._jobs.append(job)

    def _is_gathered(self) -> bool:
        waiting = sum(len(job.next_inputs()) for job in self._jobs)
        return len(self._jobs) >= self._expected_jobs or waiting >= _BATCH_INPUTS


def _shares(jobs: Sequence[_Job]) -> dict[_Job, list[str]]:
    """The next batch. The first job and those with its work each add an input in turn."""
    shares: dict[_Job, list[str]] = {}
    alike = [job for job in jobs if job.work == jobs[0].work]
    remaining = ([(job, text) for text in job.next_inputs()] for job in alike)
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*remaining)))
    characters = 0
    for job, text in itertools.islice(in_turn, _BATCH_INPUTS):
        shares.setdefault(job, []).append(text)
        characters += len(text)
        if characters >= _BATCH_CHARACTERS:
            break
    return shares


def _run(shares: dict[_Job, list[str]]) -> dict[_Job, Exception]:
    """Adds to each job's results, or returns its failure. A batch that fails is run again, one job at a time."""
    first = next(iter(shares))
    try:
        results = iter(first.work([text for share in shares.values() for text in share]))
    except Exception as error:
        if len(shares) == 1:
            return {first: error}
    else:
        for job, share in shares.items():
            job.results += itertools.islice(results, len(share))
        return {}
    return {job: error for job, share in shares.items() for error in _run({job: share}).values()}
