"""Fitting the linear model to training windows, one part after another."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from undiffuse.core import Spectrum
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.framing import Frame, ScaledWindows, interpolated, squash
from undiffuse.kinds.series.kriging import through
from undiffuse.kinds.series.linear import ALONE, BETWEEN, FORWARD, LEAST_SPREAD, LinearModel
from undiffuse.kinds.series.origins import stretch_ends, subsample
from undiffuse.kinds.series.panel import Panel
from undiffuse.kinds.series.regression import ridge
from undiffuse.kinds.series.structure import FURTHEST_BEFORE, variograms, without_lasting_seasons
from undiffuse.kinds.series.structure_fitting import Stretches
from undiffuse.runtime.progress import Track

MOST_VALUES, MOST_WINDOWS = 2**24, 2**14  # The most values and windows that are fitted to.
MOST_STEPS = 2**16  # The most steps that the drivers' effects are fitted to.
CHUNK = 2**20
MOST_INPUTS, NEAREST, COMPONENTS = 400, 64, 192  # See `_ridge_basis`.
VALUES_A_SECOND = 2**18  # The values fitted per second of a run, which takes a quarter of it.
LEAST_GAIN = 0.01  # The share of the error that a map must save in cross-validation.
# The rows for each input that the shared maps need, and that the map between columns needs.
ROWS_AN_INPUT, ROWS_ACROSS = 4, 20
# The usual length of a stretch, and the most columns that get a structural fit of their own.
STRETCH, MOST_STRUCTURES = 256, 16


def _robust_weights(x: Tensor) -> Tensor:
    """Weigh rows, (N, ...), by 1, or by less if they would dominate a sum of squares."""
    size = x.flatten(1).square().mean(1).sqrt()
    return (4 * size[size > 0].median() / size).nan_to_num(1).clamp(max=1)


def _least_gain(y: Tensor) -> float:
    """Return the share of the error that a map must save, which is more if blocks y are few."""
    return LEAST_GAIN + 2 * y.shape[-1] / len(y)


def _ridge_basis(x: Tensor, far: Tensor) -> Tensor:
    """Choose an orthonormal basis, (D, inputs), for a ridge on rows x, whose cost is cubic in that.

    Of many inputs the nearest steps stay, and the others give their principal components, by one
    power iteration (Halko et al. 2011, arXiv:0909.4061). A ridge would shrink the rest away.
    """
    basis = torch.eye(x.shape[1])
    if x.shape[1] <= MOST_INPUTS:
        return basis
    near = far.argsort(stable=True)[:NEAREST]
    rest = x.index_fill(1, near, 0)
    noise = torch.randn(COMPONENTS, len(x), generator=torch.Generator().manual_seed(0))
    sketch = rest.T @ (rest @ torch.linalg.qr((noise @ rest).T).Q)
    return torch.linalg.qr(torch.cat([basis[:, near], sketch], 1)).Q


def _shared_map(codec: SeriesCodec, x: Tensor, y: Tensor) -> Tensor:
    """Fit the linear map from rows, (N, D), to what the structure leaves of their blocks.

    Far steps are shrunk more than near ones, as in Litterman 1986, doi:10.2307/1391384.
    """
    x = pad(x, (0, 1), value=1)
    if len(x) < ROWS_AN_INPUT * min(x.shape[1], MOST_INPUTS):
        return x.new_zeros(x.shape[1], codec.horizon)
    far = torch.cat([torch.arange(codec.context).flip(0), torch.arange(x.shape[1] - codec.context)])
    far[-1] = 0  # The constant.
    sizes = (1 + far / 2) ** -0.5
    weights = _robust_weights(torch.cat([x[:, : codec.context][:, -codec.horizon :], y], 1))[
        :, None
    ]
    basis = sizes[:, None] * _ridge_basis(weights * x * sizes, far)
    return basis @ ridge(weights * x @ basis, (weights * y)[:, None], _least_gain(y))[0]


def _gaussian(x: Tensor) -> Spectrum:
    """Fit a Gaussian to blocks, by stochastic EM if most of them have missing values."""
    complete = ~x.isnan().flatten(1).any(1)
    if complete.float().mean() > 0.5:
        return Spectrum.fit(x[complete], cross=True)
    gaussian = Spectrum.fit(interpolated(x))
    generator = torch.Generator().manual_seed(0)
    for _ in range(4):
        noise = torch.randn(x.shape, generator=generator)
        draws = gaussian.unrotate(gaussian.variance.sqrt() * noise)
        gaussian = Spectrum.fit(through(draws, x, gaussian, 30))
    return gaussian


class LinearFit:
    """The fit of a `LinearModel` to the blocks that start at `origins`.

    Each series' values from its place in `ends` on are hidden. A run of few `seconds` fits to fewer
    windows.

    Attributes:
        linear: The model that is being fitted.
        share: The part of the usual work that the run's time allows, up to 1.
    """

    def __init__(
        self,
        codec: SeriesCodec,
        panel: Panel,
        origins: np.ndarray,
        ends: np.ndarray,
        seconds: float | None = None,
    ) -> None:
        self._codec, self._panel, self._ends = codec, panel, ends
        self.linear, columns = LinearModel(codec), len(codec.targets)
        self._every = origins[np.argsort(panel.slots_of(origins), kind="stable")]
        self.share = min(1, VALUES_A_SECOND * (seconds or np.inf) / MOST_VALUES)
        windows = min(MOST_WINDOWS, int(self.share * MOST_VALUES) // columns // len(codec.steps))
        self._origins = subsample(self._every, max(64, windows))

    def whole(self, track: Track) -> LinearModel:
        """Fit all parts of the model, and report each stage to `track`."""
        stages = [self._fit_structure], [self._fit_forward], [self._fit_between], [self._fit_alone]
        for (stage,) in track(stages, len(stages)):
            stage()
        return self.linear

    def forward_only(self) -> LinearModel:
        """Fit only the parts that forecasts need."""
        self._fit_structure()
        self._fit_forward()
        return self.linear

    def _scaled(self, origins: np.ndarray, mode: int) -> ScaledWindows:
        windows = self._panel.windows(origins, self._codec.steps, self._ends)
        return ScaledWindows(self._codec, windows, mode == BETWEEN, mode != ALONE)

    def _chunks(self, mode: int) -> list[np.ndarray]:
        codec = self._codec
        origins = self._origins if mode == FORWARD else subsample(self._origins, MOST_WINDOWS // 4)
        values = len(origins) * len(codec.steps) * (len(codec.targets) + codec.drivers // 2)
        return np.array_split(origins, min(len(origins), 1 + values // CHUNK))

    def _rows(self, mode: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return each block's sides, its structural error, and if it is usable: (N, C, ...)."""
        parts = []
        for origins in self._chunks(mode):
            scaled = self._scaled(origins, mode)
            effects, before, after = scaled.without_effects(self.linear)
            guess = self.linear.structure.guess(before, after, scaled.known)
            block = scaled.truth - effects[..., scaled.block] - guess
            usable = (scaled.mode == mode) & (block.isnan().float().mean(2) <= 0.6)
            sides = torch.cat([before, after], 2) if mode == BETWEEN else before
            parts.append((sides, interpolated(block), usable))
        sides, blocks, usable = map(torch.cat, zip(*parts, strict=True))
        return sides, blocks, usable

    def _fit_structure(self) -> None:
        """Fit the structural models and the drivers' effects.

        If the columns are too many to fit one by one, all share the mean weights of a few.
        """
        codec, panel, columns = self._codec, self._panel, len(self._codec.targets)
        length = min(max(STRETCH, 3 * max(codec.seasons) // 2), FURTHEST_BEFORE)
        length = min(length, int((self._ends - panel.starts).max()))
        steps = min(MOST_STEPS, int(self.share * 2**20) // columns)
        ends = subsample(stretch_ends(panel, self._ends, length), max(1, steps // length))
        long, components = replace(codec, context=length), variograms(codec, length)
        scaled = ScaledWindows(long, panel.windows(ends, long.steps, self._ends))
        affordable = self.share * MOST_STRUCTURES * (STRETCH / length) ** 3
        fitted = subsample(np.arange(columns), int(np.clip(affordable, 1, MOST_STRUCTURES)))
        weights = torch.stack([Stretches.of(scaled, c, components).weights() for c in fitted])
        self.linear.components[:] = weights if len(fitted) == columns else weights.mean(0)
        for column, own in enumerate(self.linear.components if codec.drivers else ()):
            effects = Stretches.of(scaled, column, components).effects(
                without_lasting_seasons(own)
            )[0]
            self.linear.driving[:, column] = effects.view(2, -1)

    def _fit_forward(self) -> None:
        """Fit the maps that forecast, and the Gaussian of their errors.

        The map between columns reads their changes, as levels may leave the range that it knows.
        """
        linear, (before, blocks, usable) = self.linear, self._rows(FORWARD)
        linear.onward = _shared_map(self._codec, before[usable], blocks[usable])
        if linear.crossed > 1 and (columns := len(self._codec.targets)) > 1:
            left = (blocks - before @ linear.onward[:-1] - linear.onward[-1]) * usable[..., None]
            steps, weights = (
                max(2, len(self._every) // ROWS_ACROSS // columns),
                _robust_weights(left),
            )
            inputs = torch.eye(columns * linear.crossed).unflatten(1, (columns, -1))
            basis = inputs[..., -steps:].diff().flatten(1)
            x = weights[:, None] * linear.recent(before) @ basis
            linear.across = basis @ ridge(x, weights[:, None, None] * left, _least_gain(left))
        linear.load_state_dict(self._fit_errors(FORWARD).state_dict(), strict=False)

    def _fit_between(self) -> None:
        """Fit the map and the Gaussian for blocks with values on both sides."""
        sides, blocks, usable = self._rows(BETWEEN)
        self.linear.inward = _shared_map(self._codec, sides[usable], blocks[usable])
        self.linear.bridge = self._fit_errors(BETWEEN)

    def _fit_alone(self) -> None:
        """Fit the spread of blocks with values on neither side."""
        self._fit_errors(ALONE)

    def _fit_errors(self, mode: int) -> Spectrum:
        """Set the spread so that x has about unit variance, and return the Gaussian of x."""
        parts = []
        for origins in self._chunks(mode):
            frame = Frame(self._scaled(origins, mode), self.linear)
            errors = frame.true_errors
            parts.append(errors.where((frame.scaled.mode == mode)[..., None], torch.nan))
        errors = torch.cat(parts)
        spread = errors.abs().nanmean(0).nan_to_num(1).clamp(LEAST_SPREAD)
        for _ in range(3):
            spread = spread * squash(errors / spread).square().nanmean(0).nan_to_num(1).sqrt()
            spread = spread.clamp(LEAST_SPREAD)
        self.linear.spread[mode] = spread
        return _gaussian(squash(errors / spread))
