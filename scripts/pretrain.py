"""`nmt pretrain` as a file, for launchers: torchrun --nproc-per-node 8 scripts/pretrain.py CONFIG [key=value]..."""

import sys

from nmt.cli import main

if __name__ == "__main__":
    main(["pretrain", *sys.argv[1:]])
