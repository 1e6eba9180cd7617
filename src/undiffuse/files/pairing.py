"""Pairing what goes with the data, such as conditions, masks and labels, with its items."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.files.metadata import orientation
from undiffuse.files.metadata.record import Metadata

ENDING = re.compile(r"(\.ome)?\.\w+(\.gz)?$", re.IGNORECASE)


def files_of(items: Items) -> list[str]:
    """Return the paths of the files in the folder that the items came from, if they did."""
    return items.names or [name for name, _ in items.files]


def _common_prefix_length(words: list[list[str]]) -> int:
    """Count the first words that all of the lists have in common."""
    return len([*takewhile(lambda each: len(set(each)) == 1, zip(*words, strict=False))])


def _without_shared_words(stems: Sequence[str]) -> list[str]:
    """Drop the words and numbers with which all names begin or end, such as "noisy_" or "x4".

    Letter case and leading zeros go too.
    """
    plain = (re.sub(r"(?<!\d)0+(?=\d)", "", stem.casefold()) for stem in stems)
    words = [re.findall(r"\d+|[^\W\d_]+", stem) for stem in plain]
    start = _common_prefix_length(words)
    end = _common_prefix_length([each[start:][::-1] for each in words])
    return [" ".join(each[start : len(each) - end]) for each in words]


def _name_variants(paths: Sequence[str], folder: str | Path) -> Iterator[list[str]]:
    """Yield the files' names, then those without endings, then what tells them apart."""
    names = [Path(os.path.relpath(path, folder)).as_posix() for path in paths]
    yield names
    yield (stems := [ENDING.sub("", name) for name in names])
    yield _without_shared_words(stems)


def partners(paths: Sequence[str], folder: Path, data: Items, what: str) -> list[int]:
    """Return, for each of the data's files, the index in `paths` of the file with its name."""
    own, unpaired = files_of(data), []
    for offered, wanted in zip(
        _name_variants(paths, folder), _name_variants(own, data.origin), strict=True
    ):
        places = {name: place for place, name in enumerate(offered)}
        if len(places) == len(offered) and len(set(wanted)) == len(wanted):
            unpaired.append([p for p, name in zip(own, wanted, strict=True) if name not in places])
            if not unpaired[-1]:
                return [places[name] for name in wanted]
    first, *others = min(unpaired, key=len)
    more = f", nor for {len(others):,} more of the data's files" if others else ""
    raise InputError(
        f"{folder} has no file for {first}{more}. The files of {what} are paired with the data's "
        "by name: give each pair one name."
    )


def has_names(labels: Any) -> bool:
    """Return whether labels are keyed by name: a dict, or a Series with an index of strings."""
    index = getattr(labels, "index", None)
    is_series = getattr(labels, "ndim", 0) == 1 and getattr(index, "inferred_type", "") == "string"
    return is_series or isinstance(labels, dict)


def labels_by_name(labels: Mapping[Any, Any], data: Items) -> np.ndarray:
    """Look up each file's label by its path, its name within the folder, or that without ending."""
    paths, given = files_of(data), {str(name): label for name, label in labels.items()}
    names, stems, _ = _name_variants(paths, data.origin)
    found = []
    for keys in zip(paths, names, stems, strict=True):
        if not (known := [key for key in keys if key in given]):
            raise InputError(f"`labels` has names, and none for {keys[1]}.")
        found.append(given[known[0]])
    return np.array(found)


def counterparts_of(count: int, data: Items) -> list[Metadata | None]:
    """Return the data's metadata for each of `count` sources that are paired with it."""
    paired = len(data.files) == count
    return [data.files[row][1] if paired else data.metadata for row in range(count)]


def _paired_metadata(given: Items, data: Items) -> Iterator[tuple[str, Metadata, Metadata]]:
    """Yield (name, its metadata, the data's metadata) for each source of `given` that has any."""
    sources = [*given.files]
    if given.metadata and not sources:
        sources = [(given.origin, given.metadata)]
    for (name, own), like in zip(sources, counterparts_of(len(sources), data), strict=True):
        if like:
            yield name, own, like


def is_turned(items: Items) -> bool:
    """Return whether any of the items were flipped or transposed as they were read."""
    sources = [items.metadata, *(metadata for _, metadata in items.files)]
    return any(each and orientation.is_turned(each) for each in sources)


def refuse_unplaced(data: Items, what: str) -> None:
    """Raise an InputError if the data was reoriented, as `what` has no coordinates to follow."""
    if is_turned(data):
        raise InputError(
            f"{data.origin} is turned to one orientation as it is read, and {what} has no "
            "coordinates or affine to follow that by. Save it with the data's."
        )


def require_paired(given: Items, data: Items, what: str) -> None:
    """Raise an InputError if the metadata shows that `given` does not match `data` item by item."""
    first = given.files[0][1] if given.files else given.metadata
    if len(given.shape_of(0)) > 1 and not orientation.is_placed(first):
        refuse_unplaced(data, what)
    for name, own, like in _paired_metadata(given, data):
        counts = own.arrangement.count, like.arrangement.count
        if len(given.files) == len(data.files) > 1 and counts[0] != counts[1]:
            raise InputError(f"{name} has {counts[0]} items, and its file of the data {counts[1]}.")
        orientation.require_same_order(own, like, name)
        orientation.require_same_volume(own, like, name, cells=1)


def require_same_area(given: Items, data: Items) -> None:
    """Raise an InputError unless the coordinates of `given` span the data's, to within a cell."""
    for name, own, like in _paired_metadata(given, data):
        orientation.require_same_area(own, like, name, cells=1)
