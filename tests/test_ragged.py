import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nmt.ragged import batches_by_tokens


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 9))), st.integers(1, 60), st.booleans())
def test_batches_cover_the_items_in_order_and_are_as_long_as_the_limits_allow(items, limit, padded):
    limits = [limit, 20]

    def fits(batch):
        totals = [max(side) * len(side) if padded else sum(side) for side in zip(*batch, strict=True)]
        return all(total <= most for total, most in zip(totals, limits, strict=True))

    batches = list(batches_by_tokens(np.array(items, np.int64).reshape(-1, 2).T, limits, padded=padded))

    assert [item for batch in batches for item in items[batch]] == items
    for batch in batches:
        assert len(items[batch]) == 1 or fits(items[batch])
        assert batch.stop == len(items) or not fits(items[batch.start : batch.stop + 1])
