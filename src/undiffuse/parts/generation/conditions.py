"""Reading the label and the condition that a call states, and encoding them for the denoiser."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from undiffuse.core import Condition, Part
from undiffuse.errors import InputError, choose
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.files.items import Items
from undiffuse.files.sources import read
from undiffuse.parts import ChannelCodec, ModelParts
from undiffuse.parts.batches.completing import without_gaps
from undiffuse.parts.batches.cropper import Corners, Crop, Cropper, channels_and_size
from undiffuse.runtime.devices import send
from undiffuse.sampling.tiling import Window

SMOOTH = {1: "linear", 2: "bilinear", 3: "trilinear"}
MOST_CROPS, MOST_CROPPED_VALUES = 2**13, 2**24  # Limits on the crops that stand in for frames.
MOST_SHUFFLED = 2**26


def as_condition(encoded: Tensor, spatial: Sequence[int], given: bool = True) -> Condition:
    """Make a `Condition` of encoded vectors, or of grids, which are interpolated to `spatial`."""
    if encoded.ndim == 2:
        return Condition(vector=Part.whole(encoded, given))
    if encoded.shape[2:] != tuple(spatial):
        encoded = interpolate(encoded, tuple(spatial), mode=SMOOTH[len(spatial)])
    return Condition(grid=Part.whole(encoded, given))


def _fits(shape: tuple[int, ...], codec: ChannelCodec, crop: Crop) -> bool:
    """Return whether `shape` is a condition's, or for a model of crops that of a larger grid."""
    if not (crop and codec.layout.spatial and len(shape) == len(codec.shape)):
        return shape == codec.shape
    channels, spatial = channels_and_size(shape, codec.channel_axis)
    return channels == codec.layout.channels and not np.less(spatial, crop).any()


def read_condition(
    source: Any, rank: int, keys: Mapping[str, Any], reader: Callable[..., Items] = read
) -> Items:
    """Read conditions for items that have `rank` spatial axes.

    `keys` are a run's settings, or a model's `origin`. Without a "condition_key" among them, the
    data's own "key" chooses, if the source has those variables. A table's columns are taken by
    the names in "condition_columns", if there are any.
    """
    if columns := keys.get("condition_columns"):
        from undiffuse.files.tables.numeric import by_name  # Importing pandas is slow.

        source = by_name(source, columns, "`condition`")
    how = {"rank": rank or None, "name": "`condition`"}
    try:
        if keys.get("key") and not keys.get("condition_key"):
            with suppress(InputError):
                return reader(source, "none", key=keys["key"], **how)
        return reader(source, "none", key=keys.get("condition_key"), **how)
    except InputError as error:
        raise InputError(str(error).replace("`key", "`condition_key")) from error


def _read(source: Any, codec: ChannelCodec, model: ModelParts) -> Items:
    """Read and check a call's conditions. A single one needs no batch axis."""
    if isinstance(source, Items):
        return source
    if isinstance(source, str) and not os.path.exists(source):
        with suppress(ValueError):  # Such as 0.5,2.
            source = np.array(source.split(","), float)
    source = np.array([source]) if isinstance(source, Number) else source
    rank, crop = len(codec.layout.spatial), model.crop
    items = read_condition(source, rank, model.config.origin)
    gaps = bool(rank) and isinstance(model.codec, ChannelCodec) and model.codec.incomplete
    items = items.blanked() if gaps else items
    items.refuse_marked()
    items = replace(items, origin="`condition`", names=None, gaps=())
    if items.alike and _fits((len(items), *items.shape_of(0)), codec, crop):
        items = Items(items.take(range(len(items)))[None], items.origin)
    if items.alike and {items.shape_of(0), codec.shape} == {(), (1,)}:
        items = Items(items.take(range(len(items))).reshape(-1, *codec.shape), items.origin)
    for _, shape in items.shapes():
        if not _fits(shape, codec, crop):
            larger = " or larger" if crop and codec.layout.spatial else ""
            raise InputError(
                f"`condition` must hold items of shape {codec.shape}{larger}, and holds "
                f"{len(items)} of shape {shape}."
            )
    items = without_gaps(items, codec.channel_axis) if gaps else items
    items.refuse_gaps()
    return items


class Conditions:
    """A call's label and conditions. Item i gets condition i, and they cycle if they are fewer.

    A part that the model takes and the call does not state is absent for every item.

    Attributes:
        label: The index of the class that was stated.
        items: The vectors or grids that were stated, in the user's units.
    """

    def __init__(
        self, model: ModelParts, label: str | int | None = None, source: Any = None
    ) -> None:
        self._model, self._codec = model, model.config.condition
        self.label: int | None = None
        self.items: Items | None = None
        if label is not None:
            if not model.config.classes:
                raise InputError("This model was trained without labels: leave `label` out.")
            places = {name: place for place, name in enumerate(model.config.classes)}
            self.label = choose(places, str(label), "label")
        if source is not None:
            if self._codec is None:
                raise InputError("This model was trained without `condition`: leave it out.")
            self.items = _read(source, self._codec, model)

    @property
    def _cropper(self) -> Cropper:
        assert self.items and self._codec
        crop = self._model.crop if self._codec.layout.spatial else None
        return Cropper(self.items, self._codec.channel_axis, crop)

    @property
    def frame_sizes(self) -> list[tuple[int, ...]] | None:
        """The size of each condition's grid, and so of its item, if the model is one of crops."""
        if not self.items or not (cropper := self._cropper).crop:
            return None
        return [cropper.spatial(row) for row in range(len(self.items))]

    def match(self, data: Cropper) -> None:
        """Refuse conditions that do not go with the items of `data`."""
        count = len(data.items)
        if self.items and len(self.items) not in (1, count):
            raise InputError(f"`condition` must hold one item, or one for each of the {count}.")
        sizes = self.frame_sizes
        for row in range(count) if sizes else ():
            if sizes and sizes[row % len(sizes)] != data.spatial(row):
                raise InputError(
                    f"{data.items.name(row)} has size {data.spatial(row)}, and its `condition` "
                    f"{sizes[row % len(sizes)]}: for a model of crops they must be the same."
                )

    def cut(self, rows: np.ndarray, corners: Corners) -> np.ndarray | None:
        """Return the stated conditions of the items `rows`, cropped at `corners`."""
        return self._cropper.at(rows % len(self.items), corners) if self.items else None

    def of_one_size(self, seed: int) -> np.ndarray | None:
        """Return the stated conditions, or random crops of them if some exceed the model's size."""
        if not self.items:
            return None
        cropper, rows = self._cropper, np.arange(len(self.items))
        if set(self.frame_sizes or ()) <= {self._model.codec.layout.spatial}:
            return self.items.take(range(len(rows)))
        rng = np.random.default_rng(seed)
        count = min(MOST_CROPS, max(8, MOST_CROPPED_VALUES // cropper.size))
        return cropper(cropper.up_to(rng.permutation(rows), count), rng)

    def shuffled(self, seed: int) -> np.ndarray | None:
        """Return the conditions of `of_one_size` in random order, so that any few are typical."""
        values = self.of_one_size(seed)
        if values is None:
            return None
        order = np.random.default_rng(seed).permutation(len(values))
        return values[order[: MOST_SHUFFLED // values[0].size]]

    def drawn_labels(self, quantiles: Tensor) -> Condition:
        """Return the stated label, or else pick labels at `quantiles` of the training data's."""
        classes, device = self._model.config.classes, self._model.device
        if self.label is not None or not classes:
            return self._labels(len(quantiles))
        totals = torch.tensor(list(classes.values())).cumsum(0)
        edges = send(totals[:-1] / totals[-1], device)
        return Condition.of(label=torch.bucketize(send(quantiles, device), edges, right=True))

    def _labels(self, count: int) -> Condition:
        if not self._model.config.classes:
            return Condition()
        values = torch.full((count,), self.label or 0, device=self._model.device)
        return Condition(label=Part.whole(values, given=self.label is not None))

    def __call__(
        self, rows: range | np.ndarray, spatial: Sequence[int] = (), window: Window = (...,)
    ) -> Condition:
        """Return the condition of the items `rows`, or of a `window` of size `spatial` in each."""
        labels, codec, device = self._labels(len(rows)), self._codec, self._model.device
        spatial = spatial or self._model.codec.layout.spatial
        if codec is None:
            return labels
        values = self.cut(np.asarray(rows), None)
        if values is None:
            shape = len(rows), codec.layout.channels, *(spatial if codec.layout.spatial else ())
            return labels | as_condition(torch.zeros(shape, device=device), spatial, given=False)
        if codec.layout.spatial:
            axis = codec.channel_axis
            values = channels_back(channels_first(values, axis)[window], axis)
        return labels | as_condition(codec.encode(values), spatial).to(device)
