"""Fine fields for coarse ones of any extent."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.ensembles import inflated
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.kinds.downscaling.alignment import Axis
from undiffuse.kinds.downscaling.coarse import Enlarged, Model, coordinates, enlarge
from undiffuse.kinds.downscaling.inflation import mean_residual
from undiffuse.kinds.grids.residuals import ResidualGeneration
from undiffuse.kinds.grids.writer import ArrayWriter
from undiffuse.parts.generation import Writer
from undiffuse.settings import Sampling


class InflatedGeneration(ResidualGeneration):
    """Fine fields for an interpolated `condition`, spread about their mean by the inflation.

    They have a value everywhere, since a crop may come from any place on the grid.
    """

    model: Model

    def __init__(self, model: Model, settings: Sampling, always_labelled: bool = False) -> None:
        super().__init__(model, settings, always_labelled)
        self.void = None

    def decode_residual(self, residual: Tensor, condition: Condition) -> np.ndarray:
        codec = replace(self.model.codec, void=None)
        mean = mean_residual(self.model, self.plan.denoiser, residual, condition)
        spread = inflated(residual, mean, codec.column(codec.inflation, residual))
        return codec.decode(codec.from_residual(spread, condition.values("grid")))


def _is_training_grid(model: Model, enlarged: Enlarged) -> bool:
    """Return whether the coarse fields lie on the grid that the model was trained on."""
    axes, sizes = model.codec.axes, enlarged.arrays[0].shape[1:]
    return all(map(Axis.is_same, axes, sizes, coordinates(enlarged.coarse, len(axes))))


def _void_from_coarse(model: Model, enlarged: Enlarged, shape: tuple[int, ...]) -> np.ndarray:
    """Mark the fine cells, of `shape`, whose nearest coarse cell is missing in every field."""
    void, axis = np.array(True), model.codec.coarse.channel_axis
    for _, chunk in enlarged.coarse.chunks():
        void = void & np.isnan(channels_first(chunk, axis)).all((0, 1))
    nearest = (
        np.pad(places, (0, side - len(places)), "edge").round().clip(0, length - 1).astype(int)
        for places, side, length in zip(enlarged.positions(0), shape[1:], void.shape, strict=True)
    )
    return np.broadcast_to(void[np.ix_(*nearest)], shape)


class DownscalingGeneration(InflatedGeneration):
    """Fine fields for a coarse `condition`. One smaller than the crops is padded, and cut again."""

    def __init__(self, model: Model, settings: Sampling, always_labelled: bool = False) -> None:
        settings.refuse(["clip"], "is set in training for a model that downscales")
        enlarged = None if settings.condition is None else enlarge(model, settings.condition)
        super().__init__(model, replace(settings, condition=enlarged), always_labelled)
        if enlarged and model.codec.void:
            shape, own = self.layout.shape, _is_training_grid(model, enlarged)
            self.void = (
                model.codec.void_in(shape) if own else _void_from_coarse(model, enlarged, shape)
            )

    @property
    def _enlarged(self) -> Enlarged:
        """The interpolated conditions. Reading this raises an InputError if none were given."""
        return enlarge(self.model, self.conditions.items)

    def decode_batch(self, rows: range) -> np.ndarray:
        axis, size = self.model.codec.channel_axis, self._enlarged.size_of(0)
        grids = channels_first(super().decode_batch(rows), axis)
        if self.void is not None:
            grids[:, self.void] = np.nan
        return channels_back(grids[:, :, *map(slice, size)], axis)

    def writer(self) -> Writer:
        enlarged = self._enlarged
        positions = None if _is_training_grid(self.model, enlarged) else enlarged.positions(0)
        codec = self.codec_at(enlarged.size_of(0))
        writer = ArrayWriter(self, codec, enlarged.coarse, positions=positions)
        writer.frames = None  # The loop's states are residuals, and no fields.
        return writer

    def preview(self, path: Path, batch_size: int) -> None:
        """Save nothing, as there is no coarse field to sample for."""
