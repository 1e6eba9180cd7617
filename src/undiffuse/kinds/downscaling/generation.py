"""Fine fields for coarse ones of any extent."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from undiffuse.ensembles import inflated
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.files.items import Items
from undiffuse.files.metadata.record import Metadata
from undiffuse.kinds.downscaling.alignment import Axis
from undiffuse.kinds.downscaling.coarse import Enlarged, Model, coordinates, enlarge
from undiffuse.kinds.downscaling.inflation import mean_residual
from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.parts import ChannelCodec
from undiffuse.parts.generation.generation import require_finite
from undiffuse.settings import Sampling


class Refinement(GridGeneration):
    """Samples whose `condition` has been enlarged to their size already."""

    model: Model

    def decoded(self, rows: range) -> np.ndarray:
        codec, condition = replace(self.model.codec, void=None), self.start(rows).condition
        samples = require_finite(self.encoded(rows))
        mean = mean_residual(self.model, self.plan.denoiser, samples, condition)
        residual = inflated(samples, mean, codec.column(codec.inflation, samples))
        return codec.decode(codec.field(residual, condition.values("grid")))

    @property
    def void(self) -> np.ndarray | None:
        return None


class Downscaling(Refinement):
    """Samples whose `condition` is coarse. One smaller than the crops is padded, and cut again."""

    def __init__(self, model: Model, settings: Sampling, always_labelled: bool = False) -> None:
        settings.refuse(["clip"], "is set in training for a model that downscales")
        if settings.condition is not None:
            settings = replace(settings, condition=enlarge(model, settings.condition))
        super().__init__(model, settings, always_labelled)

    @cached_property
    def enlarged(self) -> Enlarged:
        return enlarge(self.model, self.conditions.items)

    @property
    def stated_count(self) -> int:
        return (self.settings.n or len(self.enlarged)) * (self.settings.draws or 1)

    @property
    def _is_own_grid(self) -> bool:
        """Whether the coarse grid is that of training."""
        axes, sizes = self.model.codec.axes, self.enlarged.arrays[0].shape[1:]
        places = coordinates(self.enlarged.coarse, len(axes))
        return all(map(Axis.is_same, axes, sizes, places))

    @cached_property
    def void(self) -> np.ndarray | None:
        """The model's, on its own grid; on another, the coarse cells that never have a value."""
        codec, enlarged = self.model.codec, self.conditions.items
        if not (codec.void and isinstance(enlarged, Enlarged)):
            return None
        if self._is_own_grid:
            return codec.void_in(self.layout.shape)
        void, axis = np.array(True), codec.coarse.channel_axis
        for _, chunk in enlarged.coarse.chunks():
            void = void & np.isnan(channels_first(chunk, axis)).all((0, 1))
        nearest = (
            np.pad(places, (0, side - len(places)), "edge").round().clip(0, length - 1).astype(int)
            for places, side, length in zip(
                enlarged.positions(0), self.layout.spatial, void.shape, strict=True
            )
        )
        return np.broadcast_to(void[np.ix_(*nearest)], self.layout.shape)

    @property
    def shaped_codec(self) -> ChannelCodec:
        codec, size = self.model.codec, self.enlarged.size_of(0)
        empty = np.empty((0, codec.layout.channels, *size))
        return replace(codec, shape=channels_back(empty, codec.channel_axis).shape[1:])

    def decoded(self, rows: range) -> np.ndarray:
        axis = self.model.codec.channel_axis
        grids = channels_first(super().decoded(rows), axis)
        if self.void is not None:
            grids[:, self.void] = np.nan
        return channels_back(grids[:, :, *map(slice, self.enlarged.size_of(0))], axis)

    @property
    def inputs(self) -> Items | None:
        return self.enlarged.coarse

    def described(self, learned: Metadata, given: Metadata | None, count: int) -> Metadata:
        """The samples take their places from the coarse fields too."""
        positions = None if self._is_own_grid else self.enlarged.positions(0)
        return learned.for_condition(given, count, self.shaped_codec.shape, positions)

    def preview(self, path: Path, batch_size: int) -> None:
        """There is no coarse field to show one for."""
