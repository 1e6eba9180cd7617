"""Converting the user's labels to class indices."""

from collections.abc import Collection

import numpy as np

from undiffuse.errors import InputError, choose

MOST_CLASSES = 10_000


def classes(labels: np.ndarray) -> tuple[dict[str, int], np.ndarray]:
    """Return the count of each class by its name, and the index of each item's class."""
    if labels.dtype.kind == "f":
        odd = np.flatnonzero(~np.isfinite(labels) | (labels != labels.round()))
        if odd.size:
            raise InputError(f"`labels` must name classes, but item {odd[0]} has {labels[odd[0]]}.")
        labels = labels.astype(np.int64)
    values, indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(values) > MOST_CLASSES:
        raise InputError(
            f"`labels` has {len(values):,} classes, and the limit is {MOST_CLASSES:,}."
        )
    names = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values]
    return dict(zip(names, counts.tolist(), strict=True)), indices


def trained_classes(
    labels: np.ndarray, trained: np.ndarray, known: Collection[str]
) -> tuple[dict[str, int], np.ndarray, list[str]]:
    """Return the `classes` of the items `trained`, and the names of the classes left out.

    Items of those get the index -1. A class that an earlier model has `known` is always kept.
    """
    found, indices = classes(labels)
    counts = np.bincount(indices[trained], minlength=len(found))
    kept = {name: int(n) for name, n in zip(found, counts, strict=True) if n or name in known}
    stays = np.array([name in kept for name in found])
    places = np.where(stays, stays.cumsum() - 1, -1)
    return kept, places[indices], [name for name in found if name not in kept]


def class_indices(labels: np.ndarray, known: list[str], own: bool = False) -> np.ndarray:
    """Return each label's index in `known`. In a model's `own` data, unknown labels get -1."""
    found, indices = classes(labels)
    places = dict.fromkeys(found if own else (), -1) | {name: i for i, name in enumerate(known)}
    return np.array([choose(places, name, "label") for name in found])[indices]
