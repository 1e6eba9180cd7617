"""From whatever the user brings to `Items`."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from undiffuse.errors import InputError
from undiffuse.files.arrays import folder
from undiffuse.files.arrays.base import Decoded
from undiffuse.files.arrays.formats import open_arrays, pick, read_array
from undiffuse.files.arrays.images import settle_alpha
from undiffuse.files.extremes import Extremes
from undiffuse.files.gaps import Masked, as_number, declared
from undiffuse.files.geometry import channel_axis, channels_first, resize
from undiffuse.files.items import Items
from undiffuse.files.spool import spool
from undiffuse.files.transparency import resample


def _digits() -> Items:
    """scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak): 8 x 8, 0 to 16."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Items(digits.images.astype(np.uint8), "digits", digits.target)


def _moons() -> Items:
    from sklearn.datasets import make_moons

    return Items(make_moons(20_000, noise=0.05, random_state=0)[0].astype(np.float32), "moons")


BUILT_IN: dict[str, Callable[[], Items]] = {"digits": _digits, "moons": _moons}


def _maybe_masked(values: Any) -> np.ndarray:
    """An array from a tensor or anything that NumPy takes. Masks are kept, in nested lists too."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    if isinstance(values, list | tuple) and _holds_masked(values):
        return np.ma.stack([_maybe_masked(each) for each in values])
    array = np.asanyarray(values)  # A netCDF4 variable, for one, turns into a masked array.
    return array if np.ma.is_masked(array) else np.asarray(array)


def _holds_masked(values: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, values))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return True
    nested = (each for each in values if isinstance(each, list | tuple))
    return bool(kinds & {list, tuple}) and any(map(_holds_masked, nested))


def _decoded(values: Any) -> Decoded:
    if isinstance(values, str | os.PathLike):
        return settle_alpha(read_array(Path(values)), keep=False)
    return Decoded(_maybe_masked(values))


def _with_mask(decoded: Decoded) -> np.ndarray:
    """The values, with their file's fill values masked."""
    values = decoded.values
    for marker in decoded.markers:
        values = np.ma.masked_where(marker.find(0, np.asarray(values)), values, copy=False)
    return values


def _without_gaps(decoded: Decoded, name: str) -> np.ndarray:
    values = decoded.values
    causes = [str(marker) for marker in decoded.markers if marker.find(0, values).any()]
    if causes or np.ma.is_masked(values):
        cause = causes[0] if causes else "a masked value"
        raise InputError(f"There is {cause} in {name}: mend or drop it.")
    return values


def as_array(values: Any, name: str = "the data") -> np.ndarray:
    """An array from a path, a tensor or anything that NumPy takes.

    A masked value or a file's fill value is refused, in a message that calls the array `name`.
    """
    return _without_gaps(_decoded(values), name)


def as_mask(values: Any) -> np.ndarray:
    """True where an array is nonzero or masked. A file's fill value, often 0, counts as itself."""
    return np.ma.filled(_decoded(values).values != 0, True)


def _collection(source: Any, origin: str) -> Items:
    """A list or a torch Dataset, of items or of (item, label) pairs."""
    labels: list[Any] = []
    masks: list[Any] = []
    rows = source
    if not isinstance(source, list | tuple | torch.utils.data.IterableDataset):
        rows = (source[index] for index in range(len(source)))

    def item(row: Any) -> np.ndarray:
        first, *rest = row if isinstance(row, tuple) else (row,)
        labels.extend(label.tolist() if torch.is_tensor(label) else label for label in rest[:1])
        if (array := _with_mask(_decoded(first))).dtype.kind not in "buif":
            raise InputError(f"The data holds {array.dtype} values, but real numbers are needed.")
        masks.append(np.ma.getmask(array))
        return np.asarray(array)

    arrays = spool(map(item, rows))
    gaps = (Masked(masks),) if any(mask is not np.ma.nomask for mask in masks) else ()
    own = _maybe_masked(labels) if len(labels) == len(arrays) else None
    return Items(arrays, origin, own, gaps=gaps)


def _items(decoded: Decoded, origin: str) -> Items:
    mask = np.ma.getmask(decoded.values)
    gaps = decoded.markers if mask is np.ma.nomask else (Masked(np.asarray(mask)),)
    notices = tuple(change.format(origin) for change in decoded.changes)
    return Items(np.asarray(decoded.values), origin, notices=notices, gaps=gaps)


def _labelled(items: Items, labels: Any) -> Items:
    if isinstance(labels, str) and labels == "none":
        return replace(items, labels=None)
    labels = items.labels if labels is None else labels
    if labels is None:
        return items
    values = _without_gaps(labels if isinstance(labels, Decoded) else _decoded(labels), "`labels`")
    if items.damaged and values.shape[:1] == (len(items) + len(items.damaged),):
        values = np.delete(values, items.damaged, 0)
    return replace(items, labels=values[:, 0] if values.shape[1:] == (1,) else values)


def _resized(batch: np.ndarray, size: int, axis: int | str, alpha: bool) -> np.ndarray:
    before = channel_axis(batch.shape[1:], axis)
    if set(channels_first(batch, before).shape[2:]) == {size}:
        return batch
    plain = partial(resize, axis=before, size=size)
    result = resample(batch, plain) if alpha else plain(batch)
    if channel_axis(result.shape[1:], axis) != before:
        raise InputError(f"`size={size}` leaves the channels ambiguous: give `channel_axis`.")
    return result


def _require_alpha(items: Items, axis: int | str) -> None:
    shape = items.arrays[0].shape
    if shape[2:] not in ((2,), (4,)) or channel_axis(shape, axis) != 3:
        raise InputError(
            "With `alpha`, items must be pictures, or arrays of H x W x 2 or H x W x 4 with their "
            f"channels last, but {items.name(0)} has shape {shape}."
        )


def read(
    source: Any,
    labels: Any = None,
    key: str | None = None,
    size: int | None = None,
    axis: int | str = "auto",
    *,
    missing: str | float | None = None,
    alpha: bool = False,
    name: str = "the data",
    watch: Callable[[np.ndarray], None] = lambda batch: None,
) -> Items:
    """Read a path, a built-in name, an array, a tensor, a list, a torch Dataset or `Items`.

    Args:
        labels: An array, a file, the name of an array in the source, or "none". Without it the
            source's own are used: subfolders, an array named "labels", a Dataset's second field.
        size: The side to resize items to. They must then have no gaps.
        missing: A number that marks a gap, or its text.
        alpha: Whether pictures get an alpha channel. Otherwise they are laid over white.
        name: What a message calls a source that is no file.
        watch: Sees all values, a batch at a time, before any are resized.
    """
    stated = declared(missing, "`missing`")

    def checked(items: Items) -> Items:
        if alpha:
            _require_alpha(items, axis)
        notices = items.notices
        if missing is not None and as_number(missing) is None:
            notices += (f"`missing={missing!r}` is no number: it marks nothing in {items.origin}.",)
        return replace(items, gaps=items.gaps + stated, notices=notices, alpha=alpha)

    def resized(items: Items) -> Iterator[np.ndarray]:
        for start, chunk in items.chunks():
            items.refuse_gaps_in(start, chunk)
            watch(chunk)
            yield from _resized(chunk, size or 0, axis, alpha)

    def prepared(batch: Decoded, path: str) -> Decoded:
        batch = settle_alpha(batch, alpha)
        if size is None:
            return batch
        (item,) = resized(checked(Items(batch.values, path, names=[path], gaps=batch.markers)))
        return replace(batch, values=item[None], markers=())

    if isinstance(source, Items):
        items = source
    elif isinstance(source, list | tuple | torch.utils.data.Dataset):
        items = _collection(source, name)
    elif not isinstance(source, str | os.PathLike):
        items = _items(_decoded(source), name)
    elif source in BUILT_IN:
        items = BUILT_IN[str(source)]()
    elif (path := Path(source)).is_dir():
        items = folder.read(path, prepared, alpha)
        if size is not None:  # Each item is resized already, and had no gap.
            return replace(checked(_labelled(items, labels)), gaps=())
    else:
        with open_arrays(path) as arrays:
            items = _items(settle_alpha(pick(arrays, key, path), alpha), str(path))
            its_name = "labels" if labels is None else labels
            if isinstance(its_name, str) and its_name in arrays:
                labels = pick(arrays, its_name, path)
    items = checked(_labelled(items, labels))
    if size is not None:
        return replace(items, arrays=spool(resized(items)), gaps=())
    for _, chunk in items.chunks():
        watch(chunk)
    return items


def read_to_learn(source: Any, labels: Any = None, **how: Any) -> Items:
    """As `read`. Declared gaps are refused, and a value that looks like one brings a notice."""
    extremes = Extremes(how.get("axis", "auto"))
    items = read(source, labels, watch=extremes.add, **how)
    items.refuse_marked()
    return replace(items, notices=(*items.notices, *extremes.notices(items.origin)))
