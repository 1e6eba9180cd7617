"""Sampling what was not measured: gaps in items, or items behind any linear operator."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Clipped, Denoiser, Draws
from undiffuse.data.batches import spans
from undiffuse.data.geometry import channels_back, channels_first
from undiffuse.data.sources import as_array
from undiffuse.errors import InputError
from undiffuse.model.frames import Frames
from undiffuse.sampling import grid, solve
from undiffuse.sampling.operators import Operator, masking
from undiffuse.sampling.posterior import Posterior, stirred
from undiffuse.settings import Filling

if TYPE_CHECKING:
    from undiffuse.model.model import Model


@torch.no_grad()
def _sample(
    model: Model, posterior: Denoiser, like: Tensor, asked: Filling, draws: Draws
) -> Tensor:
    own = model.config.sampler
    steps = asked.steps or (32 if model.codec.layout.spatial else 100)
    levels = grid("auto", steps, own.span, model.schedule)
    x = posterior.prior.colour(draws.normal(like), levels[0])
    posterior = Clipped(posterior, *model.codec.bounds()) if model.codec.clip else posterior
    end = solve(posterior, x, levels, stirred(steps), model.labels(asked.label, len(x)), draws)
    if not end.isfinite().all():
        raise InputError("The samples are not finite: use more --steps, or train again.")
    return end


def _iterations(model: Model) -> int:
    return 3 if model.codec.layout.spatial else min(8, model.codec.layout.size)


class Fill:
    """One filling of some items. Iterating gives batches of shape (B, draws, ...)."""

    def __init__(self, model: Model, data: Any, mask: Any, asked: Filling) -> None:
        model.density("Filling")
        self.model, self.asked = model, asked
        self.frames = Frames(model, model.read(data, asked, shaped=False), asked.batch_size)
        self.mask, self.filled = None if mask is None else as_array(mask) != 0, 0
        low, high = np.inf, -np.inf
        for rows, grids in self.frames.batches():
            gaps = self._gaps(rows, grids)
            if (known := grids[~gaps]).size:
                low, high = min(low, float(known.min())), max(high, float(known.max()))
            self.filled += int(gaps.sum())
            self.frames.items.refuse_gaps(rows.start, np.where(gaps, 0, grids))
        if not self.filled:
            raise InputError(
                "There is nothing to fill: the data has no NaN, and --mask "
                + ("is not given." if mask is None else "is 0 everywhere. Nonzero means fill.")
            )
        if self.mask is not None and self.mask.all():
            raise InputError(
                "--mask is nonzero everywhere, so nothing is known. Transparency counts as white."
            )

        self.notices = []
        least, most = min(model.codec.low), max(model.codec.high)
        if self.frames.items.arrays[0].size > 16 and not 0.02 < (high - low) / (most - least) < 20:
            self.notices.append(
                f"The known values span {low:g} to {high:g}, but the model's data {least:g} to "
                f"{most:g}: are they in the same units?"
            )

    def _gaps(self, rows: range, grids: np.ndarray) -> np.ndarray:
        """A mask has an item's shape, with or without its channels, for all items or for each."""
        if (mask := self.mask) is None:
            return np.isnan(grids)
        axis, count = self.frames.axis, len(self.frames.items)
        item, spatial = channels_back(grids, axis).shape[1:], grids.shape[2:]
        for shape, its_axis in ((item, axis), (spatial or item, None if spatial else axis)):
            if mask.shape in (shape, (1, *shape), (count, *shape)):
                each = np.broadcast_to(mask, (count, *shape))[rows.start : rows.stop]
                return channels_first(each, its_axis) | np.isnan(grids)
        raise InputError(
            f"--mask has shape {mask.shape}, but must have an item's, {item}, with or without its "
            f"channels, or be one such mask for each of the {count} items."
        )

    def _draw(self, rows: range, grids: np.ndarray, draw: int) -> np.ndarray:
        """A large frame is filled block by block, each given those before it."""
        frames, codec = self.frames, self.model.codec
        result, gaps = grids.copy(), self._gaps(rows, grids)
        for number, (outer, inner, place) in enumerate(frames.pieces(grids, 4 * frames.batch_size)):
            if not gaps[place].any():
                continue
            known = masking(torch.from_numpy(~gaps[outer]))
            y = known(frames.encode(codec, np.where(gaps[outer], 0, result[outer]), True))
            posterior = Posterior(
                frames.denoiser, known, y, codec.noise_level, _iterations(self.model)
            )
            draws = Draws([self.asked.seed, 7, draw, number], rows, max(1, 1024 // y[0].numel()))
            end = _sample(self.model, posterior, y, self.asked, draws)[inner]
            np.copyto(result[place], frames.decode(codec, end, grids.dtype), where=gaps[place])
            gaps[place] = False
        return channels_back(result, frames.axis)

    def __iter__(self) -> Iterator[np.ndarray]:
        for rows, grids in self.frames.batches():
            yield np.stack([self._draw(rows, grids, i) for i in range(self.asked.draws or 1)], 1)


def restore(
    model: Model, observed: Any, operator: Operator, std: float, asked: Filling
) -> np.ndarray:
    """Items x, (N, draws, ...), given observed = operator(x) + std noise, in the data's units."""
    codec, observed = model.codec, torch.as_tensor(as_array(observed).astype(np.float32))
    if codec.noise and codec.noise.gain:
        raise InputError("A model with --noise-gain is not linear in the data, so it only fills.")
    zero = torch.zeros(1, *codec.layout.shape)
    offset, top = (
        torch.from_numpy(codec.values(end)).float().to(model.device) for end in (zero, zero + 1)
    )
    base, parts = operator(offset), []
    if observed.shape[1:] != base.shape[1:] and observed.ndim == 1 + len(codec.shape):
        observed = torch.from_numpy(channels_first(observed.numpy(), codec.channel_axis))
    if (
        len(base) not in (1, len(observed))
        or observed.shape[1:] != base.shape[1:]
        or not observed.isfinite().all()
        or not std >= 0
    ):
        raise InputError(
            f"The operator gives items of shape {tuple(base.shape[1:])}: the observations, "
            f"of shape {tuple(observed.shape)}, must be finite ones, and noise_std 0 or more."
        )
    unit = float((top - offset).mean())
    size = asked.batch_size or model.batch_size(backward=True)
    for rows in spans(len(observed), size if len(base) == 1 else len(base)):  # A mask for each.
        y, like = (observed[rows].to(base) - base) / unit, offset.expand(len(rows), *zero.shape[1:])
        posterior = Posterior(
            model.density("Restoring"),
            lambda x: operator((top - offset) / unit * x),
            y,
            std / unit,
            2 * _iterations(model),
        )
        keys = ([asked.seed, 7, draw] for draw in range(asked.draws or 1))
        ends = (_sample(model, posterior, like, asked, Draws(key, rows, 1)) for key in keys)
        parts.append(np.stack([codec.decode(end) for end in ends], 1))
    return np.concatenate(parts)
