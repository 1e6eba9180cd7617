"""Detecting whether an observation is a vector, a grid or a set of repeated trials."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.parts.layout import Layout

# All are hand-set.
SHORTEST_GRID = 32  # An observation with fewer values is a vector.
MOST_CHANNELS, MOST_IN_A_TRIAL = 8, 16  # The most channels of a grid, and values of a trial.
FEWEST_TESTED, MOST_TESTED = 200, 2**19  # The fewest simulations and most values to test order on.
MOST_PAIRED = 32  # The test multiplies all pairs of values in observations up to this size.


@dataclass(frozen=True)
class ObservationForm:
    """The arrangement of an observation's values, and the encoder that suits it.

    Attributes:
        encoder: "vector", "grid" or "trials".
        shape: The shape to which an observation is reshaped.
        last: Whether the channels are the last axis of `shape`, and not the first.
    """

    encoder: str
    shape: tuple[int, ...]
    last: bool = False

    def arranged(self, batch: Tensor) -> Tensor:
        """Reshape a batch of observations to (B, C, *spatial)."""
        x = batch.reshape(-1, *self.shape)
        return x.movedim(-1, 1) if self.last else x

    @property
    def layout(self) -> Layout:
        """The channels and the spatial size of an arranged observation."""
        channels, *spatial = (self.shape[-1], *self.shape[:-1]) if self.last else self.shape
        return Layout(channels, tuple(spatial))

    def __str__(self) -> str:
        channels, spatial = self.layout.channels, self.layout.spatial
        if self.encoder == "trials":
            return f"{spatial[0]} trials of {channels} value(s), in no order"
        if self.encoder == "vector":
            return f"a vector of {channels} value(s)"
        sort = ["a series", "an image", "a volume"][len(spatial) - 1]
        return f"{sort} of {' x '.join(map(str, spatial))}, in {channels} channel(s)"


def _normal_scores(x: np.ndarray, axis: int) -> np.ndarray:
    """Replace each value by the standard normal quantile of its rank along `axis`."""
    shares = scipy.stats.rankdata(x, axis=axis) / (x.shape[axis] + 1)
    return scipy.special.ndtri(shares).astype(np.float32)


def _order_features(x: np.ndarray) -> np.ndarray:
    """Return statistics of x, (N, C, trials), that depend on the order of the trials.

    They are each value, its magnitude, and products between trials.
    """
    flat, parts = x.reshape(len(x), -1), []
    for z in x, abs(x) - 0.8:
        parts.append(z)
        for run in z, z.swapaxes(1, 2).reshape(len(x), 1, -1):  # The second joins the trials.
            power = abs(np.fft.rfft(run, 2 * run.shape[2])) ** 2
            parts.append(np.fft.irfft(power)[..., 1 : run.shape[2]])
    if flat.shape[1] <= MOST_PAIRED:
        first, second = np.triu_indices(flat.shape[1], 1)
        parts.append(flat[:, first] * flat[:, second])
    return np.concatenate([part.reshape(len(x), -1) for part in parts], 1)


def exchangeable(parameters: np.ndarray, x: np.ndarray) -> bool:
    """Test whether shuffling each simulation's trials, (N, C, trials), changes nothing.

    If so, the change in any statistic of x is uncorrelated with any function of the parameters.
    This tests many such pairs, and errs toward no: about once in a hundred.
    """
    count = max(FEWEST_TESTED, MOST_TESTED // x[0].size)
    parameters, x = _normal_scores(np.nan_to_num(parameters[:count, :16]), 0), x[:count]
    x = _normal_scores(x.swapaxes(0, 1).reshape(x.shape[1], -1), 1).reshape(x.shape[1], len(x), -1)
    x = x.swapaxes(0, 1)
    order = np.random.default_rng(0).random((len(x), 1, x.shape[2])).argsort(2)
    change = _order_features(x) - _order_features(np.take_along_axis(x, order, 2))
    weights = np.column_stack([np.ones(len(x)), parameters, abs(parameters) - 0.8])
    scores = weights.T @ change / np.sqrt(weights.T**2 @ change**2 + 1e-3)
    return bool(abs(scores).max() < -scipy.special.ndtri(0.005 / scores.size))


def _as_trials(shape: tuple[int, ...]) -> Iterator[ObservationForm]:
    """Yield the ways to read an observation of `shape` as trials, those with most trials first."""
    size = math.prod(shape)
    if len(shape) == 2:
        options = [ObservationForm("trials", shape, True), ObservationForm("trials", shape)]
        yield from sorted(options, key=lambda form: form.layout.channels)
    for channels in range(1, min(MOST_IN_A_TRIAL, size // 2) + 1) if len(shape) == 1 else ():
        if not size % channels:
            yield ObservationForm("trials", (size // channels, channels), True)
            yield from [ObservationForm("trials", (channels, size // channels))] * (channels > 1)


def _as_grid(shape: tuple[int, ...]) -> ObservationForm:
    """Read an observation of `shape` as a grid. A short axis at either end holds the channels."""
    shortest = min(shape[0], shape[-1])
    if len(shape) > 4:
        raise InputError(f"A grid has up to three axes and channels, and `condition` has {shape}.")
    if len(shape) == 4 or (len(shape) > 1 and shortest <= min(MOST_CHANNELS, max(shape) / 3)):
        return ObservationForm("grid", shape, shape[-1] <= shape[0])
    return ObservationForm("grid", (1, *shape))


def _looks_like_series(examples: np.ndarray) -> bool:
    """Return whether neighbouring values of a vector have one scale, as those of a series do."""
    spread = np.log(np.ptp(np.quantile(examples, [0.05, 0.95], 0), 0) + 1e-30)
    return bool(np.quantile(abs(np.diff(spread)), 0.75) < 0.3)


def find_form(parameters: np.ndarray, examples: np.ndarray, wanted: str | None) -> ObservationForm:
    """Choose the form from parameters, (N, P), and their observations, (N, ...).

    `wanted` is the encoder that the user stated, if any.
    """
    shape = tuple(side for side in examples.shape[1:] if side > 1) or (1,)
    size, x = math.prod(shape), torch.from_numpy(examples.astype(np.float64))
    vector = ObservationForm("vector", (size,))
    if wanted in ("vector", "grid"):
        return vector if wanted == "vector" else _as_grid(shape)
    options = [form for form in _as_trials(shape) if form.layout.spatial[0] > 1]
    for form in options if wanted or len(x) >= FEWEST_TESTED else ():
        few = form.layout.channels <= MOST_IN_A_TRIAL
        if few and exchangeable(parameters, form.arranged(x).numpy()):
            return form
    if wanted and not options:
        raise InputError(f"Trials have the shape (trials, values), and `condition` has {shape}.")
    if wanted:
        return ObservationForm("trials", shape, True) if shape[1:] else options[0]
    if size < SHORTEST_GRID or len(shape) > 4:
        return vector
    is_grid = shape[1:] or _looks_like_series(examples.reshape(len(x), -1))
    return _as_grid(shape) if is_grid else vector
