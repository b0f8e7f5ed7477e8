"""Paths as users type them."""

import os
from pathlib import Path


def user_path(name: str | os.PathLike[str]) -> Path:
    """With `~` expanded. As in a shell, a name such as ~draft.txt, which is no user's home, stays as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111
