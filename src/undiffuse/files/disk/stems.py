"""The names that results take from the files that they were made from."""

import os
from collections import Counter


def result_stems(paths: list[str], folder: str) -> list[str]:
    """Return each file's path within `folder`, without its ending unless two would then clash.

    A PNG always drops its ending, so the PNGs of a.jpg and a.png are a.jpg.png and a.png. Letter
    case is not relied on, as many disks ignore it.
    """
    parts = [os.path.splitext(os.path.relpath(path, folder)) for path in paths]
    counts = Counter(stem.casefold() for stem, _ in parts)
    stems = [s if counts[s.casefold()] == 1 or end == ".png" else s + end for s, end in parts]
    distinct = len({stem.casefold() for stem in stems}) == len(stems)
    return stems if distinct else [stem + end for stem, end in parts]
