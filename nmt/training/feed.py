"""Each update's passes for this process, made in a thread while the model works on the update before."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

from nmt.data.examples import share_of
from nmt.data.sampler import Cursor, Sampler
from nmt.models.batch import Batch
from nmt.planning.plan import Plan
from nmt.runtime.distributed import Cluster
from nmt.runtime.prefetch import prefetched
from nmt.training.learner import Learner
from nmt.training.schedule import Schedule


@dataclass(frozen=True)
class Update:
    micro_batches: list[Batch]
    examples: int  # this and `tokens` count over all processes
    tokens: int
    cursor: Cursor  # after it


def updates(
    plan: Plan, schedule: Schedule, learner: Learner, cluster: Cluster, micro_batch_tokens: int
) -> Generator[Update, None, None]:
    seed, tables = plan.config.seed, [corpus.spans for corpus in plan.train]
    sampler = Sampler(tables, seed, plan.state.cursor, plan.info.tokenizer.template.target_specials)
    maker = plan.example_maker(plan.train, seed)

    def made(examples: int) -> Iterator[Update]:
        while True:
            draw = sampler.draw(plan.config.train.batch_tokens, schedule.example_limit(examples))
            examples += len(draw)
            parts = maker.micro_batches(share_of(draw, cluster.rank, cluster.size), micro_batch_tokens)
            tokens = int(sampler.target_lengths(draw).sum())
            yield Update(list(map(learner.batch, parts)), len(draw), tokens, sampler.cursor)

    return prefetched(made(plan.state.examples))
