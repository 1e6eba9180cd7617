"""Measurements by any function that the user gives."""

from functools import partial
from typing import Any

import numpy as np
import torch

from undiffuse.errors import InputError
from undiffuse.files.arrays import xarrays
from undiffuse.files.arrays.agreement import require_same_quantities
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.files.items import Items
from undiffuse.files.sources import with_nan_in_gaps
from undiffuse.kinds.grids.reading import GridModel, learned_metadata
from undiffuse.kinds.grids.restoring.problem import Problem, Size
from undiffuse.sampling.operators import Operator
from undiffuse.settings import Restoring


def _layouts(model: GridModel, observed: np.ndarray) -> list[np.ndarray]:
    """Return the measurements as they are, and with their channels first if they are like items."""
    codec, rank = model.codec, len(model.codec.layout.spatial)
    as_items = [codec.channel_axis] * (observed.ndim == 1 + len(codec.shape))
    as_grey = [None] * (observed.ndim == 1 + rank)
    return [observed, *(channels_first(observed, axis) for axis in as_items + as_grey)]


def _output(model: GridModel, operator: Operator, count: int, size: Size) -> tuple[int, ...]:
    """Return the shape of the operator's values for `count` typical items of `size`."""
    zero = torch.zeros(count, model.codec.layout.channels, *size, device=model.device)
    found = operator(model.codec.decode_tensor(zero))
    if not torch.is_tensor(found):
        raise InputError(
            f"The operator must return a tensor, and returned {type(found).__name__}. Write it "
            "with PyTorch's functions, so that it is differentiable."
        )
    return tuple(found.shape)


def _sizes(model: GridModel, operator: Operator, layouts: list[np.ndarray]) -> list[Size]:
    """List the sizes that the items may have: the model's, or for one of crops the measurements'.

    The last are scaled as the operator scales the model's own items.
    """
    own = model.codec.layout.spatial
    measured = [each.shape[2:] for each in layouts if model.crop and each.ndim == 2 + len(own)]
    try:
        shrunk = _output(model, operator, 1, own)[2:] if measured else ()
    except RuntimeError:  # The operator holds a mask or a matrix of the true size.
        shrunk = ()
    if len(shrunk) != len(own):
        return [own, *measured]
    scaled = (np.multiply(size, np.ceil(np.divide(own, shrunk)).astype(int)) for size in measured)
    return [own, *measured, *(tuple(size.tolist()) for size in scaled)]


def _stated_size(model: GridModel, size: Any) -> Size:
    sides, rank = np.atleast_1d(size), len(model.codec.layout.spatial)
    if sides.dtype.kind not in "iu" or sides.shape not in ((1,), (rank,)) or (sides < 1).any():
        raise InputError(f"`size` must be one side or {rank}, each a whole number, not {size}.")
    return tuple(np.broadcast_to(sides, rank).tolist())


def _rows_of(observed: np.ndarray, rows: range) -> np.ndarray:
    return observed[rows.start : rows.stop]


def measured_by(model: GridModel, data: Any, operator: Operator, settings: Restoring) -> Problem:
    """Pose the problem of the user's `operator`, for items of the stated size or one that fits."""
    if not callable(operator):
        raise InputError("The operator must be a function of a batch, (B, C, *spatial).")
    if xarrays.is_xarray(data) and (learned := learned_metadata(model.config)):
        own = xarrays.stack_from_object(data, None, "`observed`").metadata
        require_same_quantities(own, learned, "the observations", "the training data")
    values, codec = with_nan_in_gaps(data, settings.key, settings.missing), model.codec
    if not (values.ndim and values.size and values.dtype.kind in "buifc"):
        raise InputError("The observations must be numbers, with a first axis that counts items.")
    layouts, failures = _layouts(model, values), []
    stated = [] if settings.size is None else [_stated_size(model, settings.size)]
    for tried in stated or _sizes(model, operator, layouts):
        try:
            count, *shape = _output(model, operator, 1, tried)
        except RuntimeError as error:
            failures.append(f"fails on items of size {tried}: {error}")
            continue
        fitting = [each for each in layouts if each.shape[1:] == tuple(shape)]
        if fitting and count in (1, len(values)):
            blank = np.broadcast_to(
                np.zeros((), codec.dtype), (len(values), codec.layout.channels, *tried)
            )
            results = Items(channels_back(blank, codec.channel_axis), "the result")
            return Problem(results, partial(_rows_of, fitting[0]), operator, together=count > 1)
        failures.append(f"gives items of shape {tuple(shape)} for items of size {tried}")
    raise InputError(
        f"The observations have shape {values.shape}, but the operator {failures[0]}."
        + " If the items have another size, give it as `size`." * bool(model.crop)
    )
