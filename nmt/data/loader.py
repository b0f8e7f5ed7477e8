"""The data loader: this process's micro-batches for each update, made in a thread while the model works."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from nmt.data.corpus import SOURCE_LENGTH, TARGET_LENGTH
from nmt.data.examples import ExampleBuilder, Examples
from nmt.data.sampler import Cursor, Draw, Sampler
from nmt.runtime.distributed import Cluster
from nmt.runtime.prefetch import prefetched

MicroBatch = TypeVar("MicroBatch")


@dataclass(frozen=True)
class LoadedBatch(Generic[MicroBatch]):
    """One process's part of the batch of one update."""

    micro_batches: list[MicroBatch]  # none, if there are fewer examples than processes
    local_tokens: int  # its target tokens, counted after the transforms
    global_examples: int  # on all processes
    cursor: Cursor  # the sampler's position after this batch


def shard(draw: Draw, rank: int, world_size: int) -> Draw:
    """Examples are dealt out by length, so that all processes get about the same work."""
    lengths = draw.spans[:, SOURCE_LENGTH] + draw.spans[:, TARGET_LENGTH]
    return draw[np.argsort(lengths, kind="stable")[rank::world_size]] if world_size > 1 else draw


def load_batches(
    sampler: Sampler,
    builder: ExampleBuilder,
    collate: Callable[[Examples], MicroBatch],
    cluster: Cluster,
    *,
    batch_tokens: int,
    batch_examples: int,
    micro_batch_tokens: int,
    examples_left: int = 0,
) -> Generator[LoadedBatch[MicroBatch], None, None]:
    """Every process draws the whole batch, then builds only its own shard. A limit of 0 is none.

    With `examples_left`, the last batch is cut short so that the stream ends on that example.
    """

    def batches() -> Iterator[LoadedBatch[MicroBatch]]:
        drawn = 0
        while not examples_left or drawn < examples_left:
            limits = (batch_examples, examples_left and examples_left - drawn)
            draw = sampler.draw(batch_tokens, min(filter(None, limits), default=0))
            drawn += len(draw)
            parts = builder.micro_batches(shard(draw, cluster.rank, cluster.size), micro_batch_tokens)
            tokens = sum(len(part.labels.ids) for part in parts)
            yield LoadedBatch(list(map(collate, parts)), tokens, len(draw), sampler.cursor)

    return prefetched(batches())
