"""`nmt` with a fault injected into one process: python faulty.py FAULT RANK UPDATE [arguments of nmt]..."""

import errno
import itertools
import math
import os
import signal
import sys
from contextlib import contextmanager, nullcontext
from unittest import mock

import torch

from nmt.cli import main
from nmt.models.shards import own_rows
from nmt.training.engine import Engine


@contextmanager
def injected(fault, rank, number):
    unscale = torch.amp.GradScaler.unscale_
    update, save, count = Engine.update, Engine.save_optimizer, itertools.count(1)

    def faulty_update(self, *given):
        strikes = next(count) == int(number) and os.getenv("RANK", "0") == str(rank)
        if strikes and fault == "crash":
            raise ZeroDivisionError("injected")
        if strikes and fault.startswith("SIG"):
            os.kill(os.getpid(), signal.Signals[fault])
        if strikes and fault == "kill-in-save":
            Engine.save_optimizer = lambda *given: (save(*given), os.kill(os.getpid(), signal.SIGKILL))
        if strikes and fault == "full-disk":
            Engine.save_optimizer = mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
        overflows = strikes and fault == "overflow"
        weight = self.model.encoder.layers[0].fc1.weight
        if strikes and fault == "overflow-in-shard":
            self.scaler.unscale_ = lambda part: (own_rows(weight.grad).fill_(math.inf), unscale(self.scaler, part))
        with weight.register_hook(lambda gradient: gradient * math.inf) if overflows else nullcontext():
            result = update(self, *given)
        vars(self.scaler).pop("unscale_", None)
        if strikes and fault == "ruin":
            own_rows(weight.detach()).fill_(math.nan)
        return result

    with mock.patch.multiple(Engine, update=faulty_update, save_optimizer=save):
        yield


if __name__ == "__main__":
    with injected(*sys.argv[1:4]):
        main(sys.argv[4:])
