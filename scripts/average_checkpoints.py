"""Takes the command line of YANMTT's average_checkpoints.py, and prints and runs its equivalent. See docs/yanmtt.md."""

import sys

from nmt.cli.yanmtt import main

if __name__ == "__main__":
    main("average", sys.argv[1:])
