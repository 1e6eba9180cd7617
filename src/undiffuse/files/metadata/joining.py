"""Combining the metadata of a folder's files."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from undiffuse.files.metadata.record import Metadata


def join_metadata(parts: Sequence[Metadata]) -> Metadata:
    """Return the metadata of several files' items together, with their times end to end."""
    first, count = parts[0], sum(part.arrangement.count for part in parts)
    counting = first.arrangement.counting
    result = first.for_samples(count, first.arrangement.item_shape)

    def in_items(part: Metadata, name: str) -> np.ndarray:
        each, backwards = part.coords[name], part.arrangement.backwards
        return np.flip(each.values, tuple(at for at, d in enumerate(each.dims) if d in backwards))

    shared = {
        name: each
        for name, each in result.coords.items()
        if all(
            name in p.coords and np.array_equal(in_items(p, name), in_items(first, name))
            for p in parts
        )
    }
    result = replace(result, coords=shared)
    if len(counting) != 1 or any(part.arrangement.counting != counting for part in parts):
        return result
    (dim,) = counting
    along = {}
    for name, each in first.coords.items():
        pieces = [
            replace(p.coords[name], values=in_items(p, name)) for p in parts if name in p.coords
        ]
        kinds = {(c.dims, math.prod(c.values.shape[1:]), str(c.attributes)) for c in pieces}
        if each.dims[:1] == counting and len(pieces) == len(parts) and len(kinds) == 1:
            along[name] = replace(each, values=np.concatenate([c.values for c in pieces]))
    if dim not in along:
        return result
    axes = tuple(replace(a, size=count) if a.name == dim else a for a in first.arrangement.axes)
    backwards = tuple(name for name in first.arrangement.backwards if name != dim)
    arrangement = replace(first.arrangement, axes=axes, backwards=backwards)
    return replace(result, arrangement=arrangement, coords=shared | along)
