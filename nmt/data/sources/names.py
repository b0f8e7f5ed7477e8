"""The files that a text's name stands for, and which of them go with those of another name."""

import glob
import os
import re
from collections import Counter
from pathlib import Path

from nmt.errors import DataError, path_suggestion

_WILDCARD = re.compile(r"\*\*/|\*|\?|\[[^]]+\]")
_IN_MEMORY = re.compile(r"<[\d,]+ lines in memory>")


def paths_and_field(name: str | Path) -> tuple[list[Path], str]:
    """What exists is taken as it is, be it `#1.txt` or `v[2]`. A field may itself hold a #, as in `a.tsv##1 String`."""
    pattern, field = _split(name)
    paths = _matches(pattern)
    if not paths and _IN_MEMORY.fullmatch(str(name)):
        raise DataError(
            f"{name} stands for text that was given from Python, and a run keeps no copy of it. "
            "Make that call again, or save the text to a file and name that."
        )
    if not paths:
        raise DataError(f"{pattern} does not exist." + path_suggestion(pattern))
    return paths, field


def _split(name: str | Path) -> tuple[Path, str]:
    typed = os.path.expanduser(name)  # noqa: PTH111
    cuts = [len(typed), *(index for index in reversed(range(len(typed))) if typed[index] == "#")]
    cut = next((cut for cut in cuts if cut and _matches(Path(typed[:cut]))), None)
    if cut is None:  # for the message
        cut = cuts[1] if "#" in Path(typed).name else cuts[0]
    return Path(typed[:cut]), typed[cut + 1 :].strip()


def _literal_part(pattern: Path) -> Path:
    return next((part for part in [pattern, *pattern.parents] if os.path.exists(part)), Path())  # noqa: PTH110


def _matches(pattern: Path) -> list[Path]:
    """In natural order: 2 before 10."""
    root = _literal_part(pattern)
    if root == pattern:
        return [pattern]
    found = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted((root / path for path in found), key=_natural)


def _natural(path: Path) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def partners(first: str | Path, second: str | Path) -> list[Path]:
    """For each file of `first`, the file of `second` in whose name the wildcards stand for the same.

    Their places in the order do not tell: a.en comes before a.extra.en, but a.fr after a.extra.fr.
    """
    patterns = [_split(name)[0] for name in (first, second)]
    first_paths, second_paths = map(_matches, patterns)
    # Under 'en/*' and 'de/*', the words en and de may come again in the files' names.
    spelt = {word for pattern in patterns for word in _words(str(pattern)) if isinstance(word, str)}
    first_keys, second_keys = (
        [tuple(word for word in _words(_matched(path, pattern)) if word not in spelt) for path in paths]
        for pattern, paths in zip(patterns, (first_paths, second_paths), strict=True)
    )
    is_named_outright = [patterns[0]] == first_paths or [patterns[1]] == second_paths
    if first_keys == second_keys or (is_named_outright and len(first_paths) == len(second_paths)):
        return second_paths
    by_key = dict(zip(second_keys, second_paths, strict=True))
    if len(by_key) == len(second_paths) and Counter(first_keys) == Counter(second_keys):
        return [by_key[key] for key in first_keys]
    counts = Counter(first_keys), Counter(second_keys)
    named = zip(first_paths + second_paths, first_keys + second_keys, strict=True)
    single = [str(path) for path, key in named if not counts[0][key] == counts[1][key] == 1]
    others = len(second_paths) if len(first_paths) != len(second_paths) else "others"
    raise DataError(
        f"{first} matches {len(first_paths)} files but {second} matches {others}: "
        f"there is no partner for {', '.join(single[:4])}. "
        "The wildcards must stand for the same on both sides, as in 'part*.en' and 'part*.de'."
    )


def _matched(path: Path, pattern: Path) -> str:
    """What the wildcards stand for, without extensions: `2` for part2.en, under 'part*.en' or under 'part*'."""
    root = _literal_part(pattern)
    between_wildcards = _WILDCARD.split(str(pattern.relative_to(root)))
    before, after = between_wildcards[0], between_wildcards[-1]
    matched = str(path.relative_to(root)).removeprefix(before)
    return matched.removesuffix(after) if after else re.sub(r"(\.[A-Za-z][\w-]*)+$", "", matched)


def _words(name: str) -> list[str | int]:
    return [int(word) if word.isdecimal() else word for word in re.findall(r"\d+|[^\d/\\._-]+", name)]
