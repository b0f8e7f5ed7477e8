"""A user's script for torchrun, which trains each config in turn: python extended.py CONFIG..."""

import sys

import torch

import nmt

SEEN = "an update was seen"


def stutter(example, rng, share=0.3):
    for side in ("source", "target"):
        words = [repeat for word in getattr(example, side).split() for repeat in [word] * (1 + (rng.random() < share))]
        setattr(example, side, " ".join(words))
    return example


def word_count(hypotheses, references):
    return sum(len(line.split()) for line in hypotheses)


class Announce(nmt.Callback):
    def on_update(self, run):
        print(SEEN)


if __name__ == "__main__":
    for config in sys.argv[1:]:
        nmt.finetune(config, transforms=[stutter], metrics={"words": word_count}, callbacks=[Announce()])
        assert not torch.distributed.is_initialized()
