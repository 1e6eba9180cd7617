"""Series to train on. A batch's windows are gathered from the panel, and then let go."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from undiffuse.batches.cutter import Cutter
from undiffuse.batches.progress import Track, untracked
from undiffuse.batches.rows import batch_rows
from undiffuse.core import Condition, Spectrum
from undiffuse.core.devices import send
from undiffuse.core.layout import Layout
from undiffuse.errors import InputError
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.fitting import LinearFit
from undiffuse.kinds.series.framing import EACH_STEP, Frame, Scaled, summary_size
from undiffuse.kinds.series.history import read_history
from undiffuse.kinds.series.kriging import through
from undiffuse.kinds.series.origins import cuts, evenly, origins_between
from undiffuse.kinds.series.paths import Paths, SeriesModel
from undiffuse.kinds.series.survey import survey
from undiffuse.kinds.training_set import Split, TrainingSet
from undiffuse.parts import Config
from undiffuse.recipes import Profile
from undiffuse.settings import Training

BETWEEN_SHARE, ALONE_SHARE = 0.1, 0.05  # Of the windows, that teach filling and sampling.
STEPS = 10
COVERAGE, PATHS, MOST_CHECKED = 0.8, 24, 2**14  # For the inflation. The last counts values.
TRUST = 30  # The held-out blocks of one column that count as much as the linear model's optimism.


class SeriesSet(TrainingSet[SeriesCodec]):
    """An item is the first place of a block. No window that is trained on sees a held-out value."""

    def __init__(
        self,
        data: Any,
        settings: Training,
        device: torch.device,
        init: Config[SeriesCodec] | None,
        track: Track = untracked,
    ) -> None:
        if init:
            codec = replace(init.codec, absent=settings.absent or init.codec.absent)
            history, panel = read_history(data, codec, settings)
        else:
            codec, history, panel = survey(data, settings)
        items, holdout = history.items(panel), settings.holdout
        origin = {"digest": items.digest()["the data"], "holdout": holdout, "seed": settings.seed}
        if init and holdout is None and init.origin["digest"] == origin["digest"]:
            origin["holdout"] = holdout = init.origin["holdout"]
        self._panel, self._cuts = panel, cuts(panel, holdout, codec.horizon)
        trained, held_out = (
            origins_between(panel, first, stop, codec.horizon, codec.context)
            for first, stop in ((panel.starts, self._cuts), (self._cuts, panel.ends))
        )
        if not len(trained):
            raise InputError(f"{items.origin} is too short for a `horizon` of {codec.horizon}.")
        last = panel.times_of(trained + codec.horizon - 1).max()
        codec = replace(codec, period=(codec.period[0], max(codec.period[1], float(last))))
        split = Split(trained, held_out, origin)
        super().__init__(Cutter(items), split, codec, settings.seed, device)
        self.notices += history.notices
        self._rows = len(history.sheet)
        self._fit = LinearFit(codec, panel, trained, self._cuts, settings.seconds, track)

    @property
    def values(self) -> int:
        return len(self.split.trained) * len(self.codec.targets)

    @property
    def condition_layout(self) -> Layout:
        return Layout(self.codec.drivers, (EACH_STEP, summary_size(self.codec)))

    def for_head(self) -> nn.Module:
        return self._fit.linear

    @cached_property
    def profile(self) -> Profile:
        gaussian = Spectrum(self.codec.layout.shape)
        gaussian.load_state_dict(self._fit.linear.state_dict(), strict=False)
        return Profile(gaussian, "unipc", STEPS, finest=0.02)

    def digests(self) -> dict[str, str]:
        known = self._panel.known.nbytes and replace(self.items, arrays=self._panel.known).digest()
        return super().digests() | ({"the known columns": known["the data"]} if known else {})

    def summary(self) -> str:
        codec, panel = self.codec, self._panel
        count, steps = len(panel.starts), int((panel.ends - panel.starts).sum())
        gaps = 1 - np.count_nonzero(~np.isnan(panel.values)) / steps / len(codec.targets)
        inputs = [*codec.calendar_features, *(str(v.column.name) for v in codec.known)]
        return (
            f"{self._rows:,} rows{f' of {count:,} series' * (count > 1)}, {codec.calendar}"
            f"{f', with {100 * gaps:.2g}% gaps' * bool(gaps)}, and the last "
            f"{int((panel.ends - self._cuts).sum()):,} steps held out. It forecasts "
            f"{', '.join(map(str, codec.names))} with a horizon of {codec.horizon}, from a context "
            f"of {codec.context} steps{' and from '.join(['', ', '.join(inputs)]) * bool(inputs)}"
        )

    def batch(self, size: int, seed: int, number: int, held_out: bool) -> tuple[Tensor, Condition]:
        """A gap in a block gets a draw of the linear model, given the rest of the block."""
        origins, linear = batch_rows(self.rows(held_out), size, seed, number), self._fit.linear
        windows = self._panel.windows(origins, self.codec.steps, None if held_out else self._cuts)
        rng = np.random.default_rng([seed, number])
        chance = rng.random(size)
        later, earlier = chance > 1 - BETWEEN_SHARE, chance > ALONE_SHARE
        frame = Frame(Scaled(self.codec, windows, later, earlier), linear)
        x = frame.x
        if (gapped := x.isnan().flatten(1).any(1)).any():
            noise = torch.from_numpy(rng.standard_normal(x[gapped].shape, np.float32))
            x[gapped] = through(
                linear.unrotate(linear.variance.sqrt() * noise), x[gapped], linear, 12
            )
        return send(x, self.device), frame.condition.to(self.device)

    def final_codec(self, model: SeriesModel) -> SeriesCodec:
        """Set the inflation at which intervals cover held-out blocks as they claim.

        The fewer those are, the nearer it stays to what cross-validation found of the linear model.
        """
        codec, inflation, origins = self.codec, self._fit.optimism, self.split.held_out
        if len(origins):
            blocks = (1 + len(origins) / codec.horizon) * len(codec.targets) ** 0.5
            wanted = self._fit.share * max(8, MOST_CHECKED // codec.layout.size)
            origins = evenly(origins, min(256, max(2, round(wanted))))
            paths = Paths(model, self.seed)
            frame = paths.frame(self._panel.windows(origins, codec.steps))
            x = paths.sample(frame, origins, PATHS, paired=True)
            weight = blocks / (blocks + TRUST)
            inflation = inflation ** (1 - weight) * _covering(frame, x) ** weight
        return replace(codec, inflation=round(inflation, 3))


def _covering(frame: Frame, x: Tensor) -> float:
    """The inflation, from 0.7 to 2, at which the truth lies within `COVERAGE` of the paths."""
    truth = frame.scaled.level + frame.scaled.scale * frame.scaled.truth
    ends = [(1 - COVERAGE) / 2, 0.5, (1 + COVERAGE) / 2]
    low, middle, high = np.quantile(frame.values(x), ends, 0, method="median_unbiased")
    miss = truth.numpy() - middle
    reach = np.where(miss > 0, high - middle, middle - low)
    judged = ~np.isnan(miss) & (low < middle) & (middle < high) & (low != 0) & (miss != 0)
    needed = abs(miss[judged]) / reach[judged]
    return float(np.quantile(needed, COVERAGE).clip(0.7, 2)) if len(needed) else 1.0
