"""The training set of downscaling: crops of fine fields, each with its part of the coarse one."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Spectrum
from undiffuse.errors import InputError
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.training_set import ArraySet, fit_codec
from undiffuse.kinds.downscaling.alignment import Axis
from undiffuse.kinds.downscaling.coarse import Enlarged, coordinates
from undiffuse.kinds.downscaling.codec import DownscalingCodec
from undiffuse.kinds.downscaling.inflation import inflations
from undiffuse.kinds.grids.training_conditions import condition_axis, read_paired_conditions
from undiffuse.kinds.grids.training_set import GridSet, Picked
from undiffuse.parts import ChannelCodec, Config, ModelParts
from undiffuse.parts.batches.cropper import Corners, Cropper
from undiffuse.recipes import Profile
from undiffuse.settings import Training

STEPS = 16
MOST_PAIRS = 2048  # Crops that the regression and the prior are fitted to.
LEAST_DETAIL = 1e-4  # In encoded units.


def _regress(x: Tensor, grid: Tensor) -> tuple[list[list[float]], list[float]]:
    """Regress each channel on (1, grid), and return the weights and the residuals' RMS."""
    inputs = torch.cat([torch.ones_like(grid[:, :1]), grid], 1).movedim(1, -1).flatten(0, -2)
    weights, details = [], []
    for target in x.transpose(0, 1).flatten(1):
        known = ~target.isnan()
        a, b = inputs[known].double(), target[known].double()
        solution = torch.linalg.pinv(a.T @ a, 1e-8, hermitian=True) @ (a.T @ b)
        weights.append(solution.tolist())
        details.append(max(LEAST_DETAIL, float((a @ solution - b).square().mean().sqrt())))
    return weights, details


class DownscalingSet(ArraySet):
    """A training set of the residuals that a regression on the coarse field leaves.

    The coarse field is never dropped out, since the detail means nothing without it.
    """

    codec: DownscalingCodec
    condition: ChannelCodec

    def _coarse_codec(self, coarse: Cropper, settings: Training) -> ArrayCodec:
        """Fit the coarse fields' codec, with transforms that suit their own values."""
        own = Training(transform="none" if settings.transform == "none" else None)
        shortest = np.min([coarse.spatial(row) for row, _ in coarse.items.shapes()], 0)
        rng = np.random.default_rng(self.seed)
        cropper = Cropper(coarse.items, coarse.axis, tuple(np.minimum(shortest, 64).tolist()))
        examples = cropper(self.split.trained[:MOST_PAIRS], rng)
        codec = fit_codec(cropper, examples, self._held_out, own)
        return replace(codec, shape=coarse.items.shape_of(0), void=None)

    def read_conditions(self, cropper: Cropper, settings: Training, init: Config | None) -> None:
        if settings.condition is None:
            raise InputError("The earlier model makes coarse fields finer: give a `condition`.")
        items = read_paired_conditions(cropper, self.split, settings, init, gaps=True).blanked()
        coarse, sides = Cropper(items, condition_axis(items, cropper), 1), cropper.sides
        places = (coordinates(each, len(sides)) for each in (items, cropper.items))
        axes = [*map(Axis.of, coarse.spatial(0), cropper.spatial(0), *places)]
        if init and (
            coarse.size != len(init.codec.coarse.low)
            or not np.allclose([a.step for a in axes], [a.step for a in init.codec.axes], 0.05)
        ):
            raise InputError(f"The earlier model is of {init.codec}: this `condition` differs.")
        its_codec = self._coarse_codec(coarse, settings)
        if init:
            its_codec = replace(init.codec.coarse, shape=its_codec.shape, channel_axis=coarse.axis)
        self._enlarged = Enlarged.of(items, its_codec, axes, sides)
        require_pairs(cropper, self._enlarged)
        self._grids = Cropper(self._enlarged, 1, sides)
        self.notices += items.notices

        rng = np.random.default_rng(self.seed)
        rows = cropper.up_to(self.split.trained, min(MOST_PAIRS, len(self._examples)))
        corners = cropper.corners(rows, rng)
        grids = self._grids.at(rows, corners)
        low, high = (
            end(grids.swapaxes(0, 1).reshape(len(grids[0]), -1), 1) for end in (np.min, np.max)
        )
        fitted = ChannelCodec.between(low, high, grids, 1, False, "`condition`")
        self.condition = init.condition if init and init.condition else fitted
        self._pairs = (
            self.codec.encode_measured(cropper.at(rows, corners)),
            self.condition.encode(grids),
        )
        weights, detail = (
            (init.codec.weights, init.codec.detail) if init else _regress(*self._pairs)
        )
        parts: dict[str, Any] = {
            "coarse": its_codec,
            "axes": axes,
            "weights": weights,
            "detail": detail,
            "inflation": [1.0] * len(detail),
        }
        self.codec = DownscalingCodec(**vars(self.codec) | parts)

    def examples_with_gaps(self) -> Tensor:
        return self.codec.to_residual(*self._pairs)

    @cached_property
    def profile(self) -> Profile:
        return Profile(Spectrum.fit(self.encoded_examples()), "dpm++2m-sde", STEPS)

    def calibrated_codec(self, model: ModelParts) -> ArrayCodec:
        """Return the codec with the inflation that matches spread to error."""
        if not len(self.split.held_out):
            return self.codec
        count = max(4, min(32, 2**14 // self.codec.layout.size))
        truth, condition = self.batch(count, self.seed, 0, held_out=True)
        return replace(self.codec, inflation=inflations(model, truth, condition, self.seed))

    def digests(self) -> dict[str, str]:
        return super().digests() | {"the condition": self._enlarged.coarse.digest()["the data"]}

    def load(self, rows: np.ndarray, corners: Corners) -> Tensor:
        """Return the residuals, followed along the channels by the enlarged coarse fields."""
        grid = self.condition.encode(self._grids.at(rows, corners))
        return torch.cat([self.codec.to_residual(super().load(rows, corners), grid), grid], 1)

    def assemble(self, items: Tensor, picked: Picked) -> tuple[Tensor, Condition]:
        items, labels = GridSet.assemble(self, items, picked)
        channels = self.codec.layout.channels
        return items[:, :channels], labels | Condition.of(grid=items[:, channels:])


def require_pairs(fine: Cropper, enlarged: Enlarged) -> None:
    """Refuse coarse fields that do not go with the fine ones."""
    if len(enlarged) != len(fine.items):
        raise InputError(f"`condition` has {len(enlarged)} items, and the data {len(fine.items)}.")
    for row in range(1 if fine.items.alike and enlarged.alike else len(enlarged)):
        if enlarged.size_of(row) != fine.spatial(row):
            raise InputError(
                f"{fine.items.name(row)} has size {fine.spatial(row)}, but its `condition`, of "
                f"size {enlarged.arrays[row].shape[1:]}, goes with one of {enlarged.size_of(row)}."
            )
