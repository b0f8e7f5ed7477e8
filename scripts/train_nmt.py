"""Takes the command line of YANMTT's train_nmt.py, and prints and runs its equivalent. See docs/yanmtt.md."""

import sys

from nmt.cli.yanmtt import main

if __name__ == "__main__":
    main("train", sys.argv[1:])
