"""`nmt finetune` as a file, for launchers: torchrun --nproc-per-node 8 scripts/finetune.py CONFIG [key=value]..."""

import sys

from nmt.cli import main

if __name__ == "__main__":
    main(["finetune", *sys.argv[1:]])
