import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.data import sampler as sampling
from nmt.data.corpus import SOURCE_START
from nmt.data.sampler import Cursor, Sampler, sampling_shares
from nmt.runtime.randomness import fold_in, permute

sizes = st.lists(st.integers(1, 60), min_size=1, max_size=4)
temperatures = st.sampled_from([1, 1.43, 5])


def sampler_for(sizes, temperature=1.0, seed=1, cursor=None):
    """Example N of each corpus starts at N and has N % 7 + 1 subwords."""
    tables = [np.stack([np.arange(size), np.arange(size) % 7 + 1] * 2, axis=1) for size in sizes]
    return Sampler(tables, seed, Cursor.start(sampling_shares(sizes, temperature), cursor))


def identities(*draws):
    return [pair for draw in draws for pair in zip(draw.corpus, draw.spans[:, SOURCE_START], strict=True)]


def assert_whole_passes(drawn, sizes):
    for corpus, size in enumerate(sizes):
        order = [example for source, example in drawn if source == corpus]
        assert all(sorted(order[at : at + size]) == list(range(size)) for at in range(0, len(order) - size + 1, size))


@given(sizes, temperatures, st.integers(0, 2**62))
def test_each_pass_over_a_corpus_uses_each_example_once(sizes, temperature, seed):
    assert_whole_passes(identities(sampler_for(sizes, temperature, seed).draw(examples=4 * sum(sizes))), sizes)


@given(sizes)
def test_at_temperature_one_an_epoch_is_every_example_once(sizes):
    sampler = sampler_for(sizes)
    for _ in range(2):
        assert len(set(identities(sampler.draw(examples=sum(sizes))))) == sum(sizes)


@given(sizes, temperatures, st.integers(8, 90))
def test_the_order_depends_neither_on_batch_size_nor_on_restarts(sizes, temperature, tokens):
    cursor, draws = None, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "_LOOK_AHEAD", 5)
        for _ in range(3):
            sampler = sampler_for(sizes, temperature, cursor=cursor)
            draws += [sampler.draw(tokens), sampler.draw(tokens)]
            cursor = sampler.cursor
    assert all(tokens - 8 < sampler.target_lengths(draw).sum() <= tokens for draw in draws)
    assert identities(*draws) == identities(sampler_for(sizes, temperature).draw(examples=sum(map(len, draws))))


def test_an_example_over_the_budget_comes_alone_rather_than_never():
    sampler = sampler_for([7])
    assert [len(sampler.draw(tokens=1)) for _ in range(9)] == [1] * 9


def test_corpora_are_mixed_by_temperature_even_within_one_update():
    assert np.bincount(sampler_for([10_000, 100], 2).draw(examples=110).corpus).tolist() == [100, 10]


def test_a_new_temperature_takes_effect_at_once_and_repeats_nothing():
    first = sampler_for([90, 10])
    before = first.draw(examples=50)
    after = sampler_for([90, 10], 1e9, cursor=first.cursor).draw(examples=200)
    assert np.bincount(after.corpus[:20]).tolist() == [10, 10]
    assert_whole_passes(identities(before, after), [90, 10])


def test_epochs_and_seeds_shuffle_differently_and_globally():
    sampler = sampler_for([5000])
    orders = [s.draw(examples=5000).spans[:, SOURCE_START] for s in (sampler, sampler, sampler_for([5000], seed=2))]
    correlations = np.corrcoef([*orders, np.arange(5000), np.roll(orders[0], 1)])
    assert np.abs(correlations - np.eye(5)).max() < 0.06


def test_shuffling_works_past_32_bits():
    size = 2**40 + 3
    places = permute(np.arange(size - 10_000, size), size, fold_in(1, np.zeros(10_000, np.int64)))
    assert len(set(places)) == 10_000
    assert 0 <= places.min() < 0.01 * size < 0.99 * size < places.max() < size


def test_hundreds_of_corpora_blend_by_weight_past_two_billion_examples():
    weights, size = np.arange(1.0, 301), 2**33
    shares = sampling_shares([size] * 300, 1, list(weights))
    tables = [np.broadcast_to(np.ones(4, np.int64), (size, 4))] * 300
    cursor = Cursor(shares, [round(share * 2**42) for share in shares], [0] * 300)
    draw = Sampler(tables, 1, cursor).draw(examples=int(weights.sum()))
    assert np.bincount(draw.corpus) == pytest.approx(weights, abs=1)
    assert draw.visit.max() > 2**34
