"""Reading pairs of parameters and observations, without the simulations that failed."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.sources import read_to_learn
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.generation.conditions import read_condition
from undiffuse.parts.generation.matching import CONDITION_METADATA

FEWEST_SUCCEEDED = 2  # The fewest simulations that must have succeeded.


def rows_of(items: Items, rows: np.ndarray) -> np.ndarray:
    """Gather the items `rows` into one array."""
    return Cropper(items).at(rows, None)


def _select(items: Items, rows: np.ndarray) -> Items:
    """Return the items `rows`, in memory and with their labels."""
    labels = None if items.labels is None else items.labels[rows]
    return replace(items, arrays=rows_of(items, rows), labels=labels, names=None, files=())


def drop_failed(parameters: Items, source: Any, keys: dict[str, Any]) -> tuple[Items, Items]:
    """Read the observations in `source`, and return parameters and observations that succeeded.

    A simulation failed if its observation has NaN or infinity. The posterior for an observation
    that did not fail is the same without such simulations. `keys` are the run's settings.
    """
    stored = keys.get(CONDITION_METADATA)
    learned = stored and Metadata.from_stored(stored)
    options: dict[str, Any] = {"learned": learned, "like": parameters}
    reader = partial(read_to_learn, gaps=True, missing=keys.get("missing"), **options)
    observed = read_condition(source, 0, keys, reader).blanked()
    if len(observed) != len(parameters):
        raise InputError(f"`condition` has {len(observed)} items, and the data {len(parameters)}.")
    if not observed.alike:
        raise InputError("The items of `condition` differ in size: give them one shape.")
    finite = [np.isfinite(x).reshape(len(x), -1).all(1) for _, x in observed.chunks()]
    rows = np.flatnonzero(np.concatenate(finite))
    if len(rows) == len(observed):
        return parameters, observed
    if len(rows) < FEWEST_SUCCEEDED:
        raise InputError(
            f"All but {len(rows)} of the items of `condition` have NaN or infinity, as a failed "
            "simulation does. If some of their values are always missing, drop those."
        )
    notice = (
        f"{len(observed) - len(rows):,} of {len(observed):,} simulations failed, with NaN or "
        "infinity in `condition`, and are left out."
    )
    kept = _select(observed, rows)
    return _select(parameters, rows), replace(kept, notices=(*kept.notices, notice))
