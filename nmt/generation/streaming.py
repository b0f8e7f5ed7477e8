"""Works through inputs of any number, a window at a time, with the processes sharing each window."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from typing import TypeVar

from nmt.data.report import Incidents
from nmt.runtime.distributed import Cluster

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Work = Callable[[Mapping[int, Item], Incidents], Mapping[int, Answer]]

WINDOW, WINDOW_CHARACTERS = 2048, 2**23  # read ahead and sorted by length


class Pause(Enum):
    """No input, but a request to answer those before it now: whoever writes to a pipe may be waiting."""

    PAUSE = "pause"


def windows(items: Iterable[Item | Pause], size: int = WINDOW) -> Iterator[dict[int, Item]]:
    """Lines, or pairs of them, by their numbers from 1."""
    window: dict[int, Item] = {}
    number = characters = 0
    for item in items:
        if not isinstance(item, Pause):
            number += 1
            window[number], characters = item, characters + len(str(item))
        if window and (isinstance(item, Pause) or len(window) == size or characters >= WINDOW_CHARACTERS):
            yield window
            window, characters = {}, 0
    if window:
        yield window


def answers(
    rows: Iterable[object], checked: Callable[[object, int], Item], work: Work[Item, Answer], cluster: Cluster
) -> Iterator[Answer]:
    """One for each row, which `checked` gets with its number. What befell a window is logged before its answers."""
    read = windows(rows, WINDOW * cluster.size)
    for window in cluster.from_main({number: checked(row, number) for number, row in raw.items()} for raw in read):
        done = distributed_map(window, work, cluster, incidents := Incidents())
        for incident in incidents:
            log.warning(f"{incident}.")
        yield from done


def distributed_map(
    items: Mapping[int, Item], work: Work[Item, Answer], cluster: Cluster, incidents: Incidents
) -> list[Answer]:
    """Each process does a share of the work, and all get all the answers, in order."""
    own, noted = dict(list(items.items())[cluster.rank :: cluster.size]), Incidents()
    gathered: dict[int, Answer] = {}
    with cluster.sync_errors():
        done = work(own, noted) if own else {}
    for part, theirs in cluster.gather((done, noted)):
        gathered.update(part)
        incidents.merge(theirs)
    return [gathered[number] for number in items]
