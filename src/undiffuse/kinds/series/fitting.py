"""Fitting the linear model to training windows, one part after another."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from undiffuse.batches.progress import Track
from undiffuse.core import Spectrum
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.framing import Frame, Scaled, interpolated, squash
from undiffuse.kinds.series.kriging import through
from undiffuse.kinds.series.linear import ALONE, BETWEEN, FORWARD, Linear
from undiffuse.kinds.series.origins import evenly
from undiffuse.kinds.series.panel import Panel
from undiffuse.kinds.series.regression import ridge

MOST_VALUES, MOST_WINDOWS = 2**24, 2**14  # Of the windows that are fitted to.
MOST_STEPS = 2**16  # That the effects are fitted to.
CHUNK = 2**20
MOST_INPUTS, NEAREST, COMPONENTS = 400, 64, 192  # See `_directions`.
VALUES_A_SECOND = 2**18  # For each second of a run, so that fitting takes about a quarter of it.
LEAST_GAIN = 0.01  # Of the map between columns.


def _weights(x: Tensor) -> Tensor:
    """Weigh rows, (N, ...), by 1, or by less if they would rule a sum of squares."""
    size = x.flatten(1).square().mean(1).sqrt()
    return (4 * size[size > 0].median() / size).nan_to_num(1).clamp(max=1)


def _effects(scaled: Scaled, column: int) -> Tensor:
    """Regress a column on the drivers, allowing for errors that persist (Cochrane, Orcutt 1949)."""
    context, ratio = scaled.codec.context, scaled.ratio[:, column, None]
    y, drivers = scaled.seen[:, column, :context], scaled.drivers[..., :context]
    known = ~y.isnan()
    drivers = drivers - drivers.where(known[:, None], torch.nan).nanmean(2, keepdim=True)
    x, persistence = torch.cat([drivers, (ratio - 1) * drivers], 1).mT.nan_to_num(), 0.5
    pairs, weights = known[:, 1:] & known[:, :-1], x.new_zeros(x.shape[2])
    for _ in range(2 if pairs.sum() > 10 else 0):
        inputs, outputs = ((z[:, 1:] - persistence * z[:, :-1])[pairs] for z in (x, y))
        weights = ridge(inputs, outputs.clamp(-30, 30)[:, None, None]).weights[0, :, 0]
        errors = y - x @ weights
        later, earlier = errors[:, 1:][pairs], errors[:, :-1][pairs]
        persistence = float((later @ earlier / (earlier @ earlier + 1e-9)).clamp(0, 1))
    relative, absolute = weights.chunk(2)
    return torch.stack([relative - absolute, absolute])


def _simple_maps(codec: SeriesCodec, inputs: int) -> Tensor:
    """What a ridge may shrink toward: (maps, inputs, horizon).

    They give the mean, the last value, the last season, and with a later side a straight line.
    """
    context, steps = codec.context, torch.arange(codec.horizon)
    maps = torch.zeros(4, inputs, codec.horizon)
    maps[1, context - 1] = 1
    maps[2, (context - codec.season + steps % codec.season).clamp(0), steps] = 1
    if inputs == context + 1:
        return maps[:3]
    maps[3, context] = (steps + 1) / (codec.horizon + 1)
    maps[3, context - 1] = 1 - maps[3, context]
    return maps


def _directions(x: Tensor, far: Tensor) -> Tensor:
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


def _shared_map(codec: SeriesCodec, x: Tensor, y: Tensor) -> tuple[Tensor, float]:
    """Fit the linear map from rows, (N, D), to their blocks. Return it with its optimism.

    Far steps are shrunk more than near ones, as in Litterman 1986, doi:10.2307/1391384.
    """
    x = pad(x, (0, 1), value=1)
    maps = _simple_maps(codec, x.shape[1])
    if len(x) < 5:
        return maps[-1], 1.0
    far = torch.cat([torch.arange(codec.context).flip(0), torch.arange(x.shape[1] - codec.context)])
    far[-1] = 0  # The constant.
    sizes = (1 + far / 2) ** -0.5
    weights = _weights(torch.cat([x[:, : codec.context][:, -codec.horizon :], y], 1))[:, None]
    basis = sizes[:, None] * _directions(weights * x * sizes, far)
    guesses = torch.stack([(each.T.to_sparse() @ x.T).T for each in maps], 1)
    fit = ridge(weights * x @ basis, weights[..., None] * (y[:, None] - guesses))
    best = fit.error.argmin()
    return maps[best] + basis @ fit.weights[best], float(fit.optimism[best])


def _gaussian(x: Tensor) -> Spectrum:
    """Fit a Gaussian to blocks: if most have gaps, by stochastic expectation-maximisation."""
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
    """`origins` are the first places of the blocks to fit to. Values from `ends` on are hidden.

    A run of few `seconds` fits to fewer windows. `track` is shown the stages.

    Attributes:
        linear: The model.
        optimism: How much larger its errors are on windows that it has not seen.
        share: The part of the usual work that the run's time allows, up to 1.
    """

    def __init__(
        self,
        codec: SeriesCodec,
        panel: Panel,
        origins: np.ndarray,
        ends: np.ndarray,
        seconds: float | None,
        track: Track,
    ) -> None:
        self._codec, self._panel, self._ends = codec, panel, ends
        self.linear, columns = Linear(codec), len(codec.targets)
        self._every = origins[np.argsort(panel.slots_of(origins), kind="stable")]
        self.share = min(1, VALUES_A_SECOND * (seconds or np.inf) / MOST_VALUES)
        windows = min(MOST_WINDOWS, int(self.share * MOST_VALUES) // columns // len(codec.steps))
        self._origins = evenly(self._every, max(64, windows))
        stages = [self._fit_effects], [self._fit_forward], [self._fit_between], [self._fit_alone]
        for (stage,) in track(stages, len(stages)):
            stage()

    def _scaled(self, origins: np.ndarray, mode: int) -> Scaled:
        windows = self._panel.windows(origins, self._codec.steps, self._ends)
        return Scaled(self._codec, windows, mode == BETWEEN, mode != ALONE)

    def _chunks(self, mode: int) -> list[np.ndarray]:
        codec = self._codec
        origins = self._origins if mode == FORWARD else evenly(self._origins, MOST_WINDOWS // 4)
        values = len(origins) * len(codec.steps) * (len(codec.targets) + codec.drivers // 2)
        return np.array_split(origins, min(len(origins), 1 + values // CHUNK))

    def _rows(self, mode: int) -> tuple[Tensor, Tensor, Tensor]:
        """The steps around each block, the block, and whether that is of use: (N, C, ...)."""
        parts = []
        for origins in self._chunks(mode):
            scaled = self._scaled(origins, mode)
            effects, before, after = scaled.without_effects(self.linear)
            block = scaled.truth - effects[..., scaled.block]
            usable = (scaled.mode == mode) & (block.isnan().float().mean(2) <= 0.6)
            sides = torch.cat([before, after], 2) if mode == BETWEEN else before
            parts.append((sides, interpolated(block), usable))
        sides, blocks, usable = map(torch.cat, zip(*parts, strict=True))
        return sides, blocks, usable

    def _fit_effects(self) -> None:
        codec, columns = self._codec, len(self._codec.targets)
        if codec.drivers:
            steps = min(MOST_STEPS, int(self.share * 2**20) // columns)
            scaled = self._scaled(evenly(self._every, max(8, steps // codec.context)), FORWARD)
            self.linear.driving = torch.stack([_effects(scaled, c) for c in range(columns)], 1)

    def _fit_forward(self) -> None:
        linear, (before, blocks, usable) = self.linear, self._rows(FORWARD)
        linear.onward, optimism = _shared_map(self._codec, before[usable], blocks[usable])
        if linear.crossed and len(self._codec.targets) > 1:
            left = (blocks - before @ linear.onward[:-1] - linear.onward[-1]) * usable[..., None]
            weights = _weights(left)[:, None]
            fit = ridge(weights * linear.recent(before), weights[..., None] * left, LEAST_GAIN)
            linear.across = fit.weights.contiguous()
            optimism *= float(fit.optimism.median())
        linear.load_state_dict(self._fit_errors(FORWARD).state_dict(), strict=False)
        self.optimism = min(max(optimism, 1), 4) ** 0.5

    def _fit_between(self) -> None:
        sides, blocks, usable = self._rows(BETWEEN)
        self.linear.inward = _shared_map(self._codec, sides[usable], blocks[usable])[0]
        self.linear.bridge = self._fit_errors(BETWEEN)

    def _fit_alone(self) -> None:
        self._fit_errors(ALONE)

    def _fit_errors(self, mode: int) -> Spectrum:
        """Set the spread so that x has about unit variance, and give the Gaussian of x."""
        parts = []
        for origins in self._chunks(mode):
            frame = Frame(self._scaled(origins, mode), self.linear)
            errors = frame.scaled.truth - frame.centre
            parts.append(errors.where((frame.scaled.mode == mode)[..., None], torch.nan))
        errors = torch.cat(parts)
        spread = errors.abs().nanmean(0).nan_to_num(1).clamp(1e-3)
        for _ in range(3):
            spread = spread * squash(errors / spread).square().nanmean(0).nan_to_num(1).sqrt()
            spread = spread.clamp(1e-3)
        self.linear.spread[mode] = spread
        return _gaussian(squash(errors / spread))
