"""Compares two runs that should differ only by rounding."""

import pytest
import torch

from tests.helpers import final_weights, rows


def assert_same_updates(folder, reference):
    for key in ("tokens", "lr", "loss", "grad_norm", "dev_loss", "dev_bleu", "dev_chrf"):
        assert [row[key] for row in rows(folder, key)] == pytest.approx(
            [row[key] for row in rows(reference, key)], rel=1e-4
        )
    # A key's bias cannot change attention, so its gradient is rounding noise, which Adam blows up to whole steps.
    weights = (
        {name: t for name, t in final_weights(f).items() if "k_proj.bias" not in name} for f in (folder, reference)
    )
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
