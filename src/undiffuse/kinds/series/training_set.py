"""The training set of time series, whose windows are gathered afresh for each batch."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.backbones import Inputs
from undiffuse.core import Condition, Spectrum
from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.heads import Wiener
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.codec_fitting import fit_codec
from undiffuse.kinds.series.framing import EACH_STEP, Frame, ScaledWindows, summary_size
from undiffuse.kinds.series.history import read_history
from undiffuse.kinds.series.inflation import held_out_trial, inflation_from, rolling_trials
from undiffuse.kinds.series.kriging import through
from undiffuse.kinds.series.linear import BETWEEN
from undiffuse.kinds.series.linear_fitting import LinearFit
from undiffuse.kinds.series.origins import cuts, last_seen, origins_between
from undiffuse.kinds.series.paths import PathSampler, SeriesModel
from undiffuse.kinds.training_set import Split, TrainingSet
from undiffuse.parts import Config
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import batch_rows
from undiffuse.parts.layout import Layout
from undiffuse.recipes import Profile
from undiffuse.runtime.devices import send
from undiffuse.runtime.progress import Track, untracked
from undiffuse.settings import Training
from undiffuse.training.validation import OverfittingGuard

BETWEEN_SHARE, ALONE_SHARE = 0.1, 0.05  # Of the windows, that teach filling and sampling.
STEPS = 10
FEW_HORIZONS, SMALL = 30, 2**13  # Of time, and of values: see `calibrated_codec`.
SAFE_PASSES, FEWEST_UPDATES = 20, 8  # More passes may teach a series by heart.
CHANCE = 1.2  # The share of the loss on one value that an overfitted network may save by luck.


class SeriesSet(TrainingSet[SeriesCodec]):
    """A training set of forecast origins. No training window sees a held-out value."""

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
            codec, history, panel = fit_codec(data, settings)
        items, holdout = history.items(panel), settings.holdout
        origin = {"digest": items.digest()["the data"], "holdout": holdout, "seed": settings.seed}
        if init and holdout is None and init.origin["digest"] == origin["digest"]:
            origin["holdout"] = holdout = init.origin["holdout"]
        self._panel, self._cuts = panel, cuts(panel, holdout, codec.horizon)
        middle = np.maximum((self._cuts + panel.ends) // 2, self._cuts + codec.horizon)
        trained, held_out, self._unseen = (
            origins_between(panel, first, stop, codec.horizon, codec.context)
            for first, stop in pairwise(
                [panel.starts, self._cuts, middle.clip(0, panel.ends), panel.ends]
            )
        )
        if not len(trained):
            raise InputError(f"{items.origin} is too short for a `horizon` of {codec.horizon}.")
        last = panel.times_of(trained + codec.horizon - 1).max()
        seen = panel.times_of(panel.ends[panel.ends > panel.starts] - 1).max()
        origin["last_time"] = max(float(seen), last_seen(init) if init else -np.inf)
        codec = replace(codec, period=(codec.period[0], max(codec.period[1], float(last))))
        split = Split(trained, held_out, origin)
        super().__init__(Cropper(items), split, codec, settings.seed, device)
        self.notices += history.notices
        self.values = len(trained) * len(codec.targets)
        self._rows = len(history.sheet)
        fit = LinearFit(codec, panel, trained, self._cuts, settings.seconds)
        self._linear, self._share = fit.whole(track), fit.share

    @property
    def inputs(self) -> Inputs:
        return Inputs(condition=Layout(self.codec.drivers, (EACH_STEP, summary_size(self.codec))))

    def initialise(self, head: Head) -> None:
        assert isinstance(head, Wiener)
        head.gaussian.load_state_dict(self._linear.state_dict())

    @cached_property
    def profile(self) -> Profile:
        gaussian = Spectrum(self.codec.layout.shape)
        gaussian.load_state_dict(self._linear.state_dict(), strict=False)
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
        """Gather windows, and fill missing targets with draws from the linear model."""
        origins, linear = batch_rows(self.rows(held_out), size, seed, number), self._linear
        windows = self._panel.windows(origins, self.codec.steps, None if held_out else self._cuts)
        rng = np.random.default_rng([seed, number])
        chance = rng.random(size)
        later, earlier = chance > 1 - BETWEEN_SHARE, chance > ALONE_SHARE
        frame = Frame(ScaledWindows(self.codec, windows, later, earlier), linear)
        x = frame.x
        between = (frame.scaled.mode == BETWEEN).any(1)
        for gaussian, rows in (linear, ~between), (linear.bridge, between):
            if (gapped := rows & x.isnan().flatten(1).any(1)).any():
                noise = torch.from_numpy(rng.standard_normal(x[gapped].shape, np.float32))
                draws = gaussian.unrotate(gaussian.variance.sqrt() * noise)
                x[gapped] = through(draws, x[gapped], gaussian, 12)
        x = linear.recoloured(x, frame.scaled.mode)
        return send(x, self.device), frame.condition.to(self.device)

    def caution(self, batch_size: int) -> OverfittingGuard:
        """Return the updates that are safe from overfitting, and the margin that later ones need.

        In the safe updates, a network learns the shape of the errors, but not each one. The gain
        that chance gives falls with the root of the count of held-out values.
        """
        updates = max(FEWEST_UPDATES, SAFE_PASSES * len(self.split.trained) // batch_size)
        values = (len(self.split.held_out) + self.codec.horizon) * len(self.codec.targets)
        return OverfittingGuard(updates, min(0.9, CHANCE / values**0.5))

    def calibrated_codec(self, model: SeriesModel) -> SeriesCodec:
        """Set the inflation at which intervals cover unseen blocks as they claim.

        Those are the later half of the held-out end, as the earlier half chose the weights. If
        that lasts few horizons and the table is small, rolling origins add to them.
        """
        codec, panel, trials = self.codec, self._panel, []
        if len(self._unseen):
            paths = PathSampler(model, self.seed)
            trials.append(held_out_trial(paths, panel, self._unseen, self._share))
        horizons = len(np.unique(panel.slots_of(self._unseen) // codec.horizon))
        if horizons < FEW_HORIZONS and self.values <= self._share * SMALL:
            trials += rolling_trials(codec, panel, self._cuts)
        return replace(codec, inflation=round(inflation_from(trials, panel, codec.horizon), 3))
