"""One way of sampling one model."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Clipped, Condition, Denoiser, Draws
from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.files.arrays import formats
from undiffuse.files.arrays.base import Contents
from undiffuse.files.limits import MOST_HELD
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.config import KindsCodec
from undiffuse.parts.generation.conditions import Conditions
from undiffuse.parts.generation.guidance import guided
from undiffuse.parts.layout import Layout
from undiffuse.parts.model import Attachments
from undiffuse.parts.samplers import Plan
from undiffuse.runtime import processes, progress
from undiffuse.runtime.devices import pick_precision
from undiffuse.runtime.progress import Track
from undiffuse.sampling import trajectory
from undiffuse.sampling.calibrated import Calibration
from undiffuse.sampling.loop import State
from undiffuse.settings import Sampling

STANDARD_OPTIONS = ("solver", "grid", "eta", "variance", "tolerance", "from_")


class Start(NamedTuple):
    """Standard normal noise, what is given, and the source of any further noise."""

    noise: Tensor
    condition: Condition
    draws: Draws


def require_finite(samples: Tensor) -> Tensor:
    if not samples.isfinite().all():
        raise InputError("The samples are not finite: use more `steps`, or train again.")
    return samples


class Generation(Generic[KindsCodec]):
    """Samples of `model`, as `settings` ask. Sample i depends on the seed and on i alone.

    A kind subclasses it to say what its samples are given, and how they are handed out.

    Args:
        always_labelled: Draw labels even beside a stated condition. Otherwise the label is left to
            the model, which knows how the two go together.

    Attributes:
        guided: The model's denoiser, at the precision and with the guidance that were asked for.
        guidance: A description of that guidance.
    """

    usual_precision: ClassVar[str] = "float32"
    exact_precision: ClassVar[str | None] = (
        "float32"  # For the solutions that others are fitted to.
    )

    def __init__(
        self, model: ModelParts[KindsCodec], settings: Sampling, always_labelled: bool = False
    ) -> None:
        model.config.sampler.check(settings)
        settings.refuse(["size"], "is for a published latent pipeline: this model has its own")
        self.model, self.settings, self._always_labelled = model, settings, always_labelled
        self.conditions = Conditions(model, settings.label, settings.condition)
        precision = pick_precision(settings.precision or self.usual_precision, model.device)
        plain = model.denoiser.at_precision(precision)
        self.guided, self.guidance = self.guide(plain)
        self.plan = self._plan()
        self.batch_size = settings.batch_size or self.usual_batch_size

    def guide(self, plain: Head) -> tuple[Denoiser, dict[str, Any]]:
        """The values of `guided` and `guidance`."""
        return guided(self.model, plain, self.settings, self.draws_own)

    def varied(self, **changes: Any) -> Self:
        """The same, with some settings changed."""
        settings = replace(self.settings, condition=self.conditions.items, **changes)
        return type(self)(self.model, settings, self._always_labelled)

    def for_user(self) -> "Generation":
        """What `sample` gives, if not the items that the other jobs work on."""
        return self

    @property
    def layout(self) -> Layout:
        """Of an encoded sample."""
        return self.model.codec.layout

    @property
    def usual_batch_size(self) -> int:
        return self.model.batch_size()

    @property
    def block(self) -> int:
        """How many samples share a random generator: see `Draws`."""
        return max(1, 1024 // self.layout.size)

    @property
    def stated_count(self) -> int | None:
        """How many samples the settings ask for, if they say."""
        return self.settings.n or (len(self.conditions.items) if self.conditions.items else None)

    @property
    def count(self) -> int:
        if self.stated_count is None:
            raise InputError("`n`, the number of samples, must be given.")
        return self.stated_count

    def _calibration(self) -> Calibration | None:
        """The stored solver for this ODE and these steps, unless another way is asked for."""
        settings, model = self.settings, self.model
        named = settings.solver == "calibrated"
        steered = settings.clip or settings.given is not None
        if not named and (settings.stated(*STANDARD_OPTIONS) or steered):
            return None
        conditioned = self.conditions.items is not None
        entries = [
            entry
            for entry in model.config.calibrations
            if (entry["steps"], entry["guidance"]) == (settings.steps, self.guidance)
            and (named or (entry["used"] and entry["conditioned"] == conditioned))
            and self.layout == model.codec.layout
        ]
        if entries:
            entry = max(entries, key=lambda entry: entry["conditioned"] == conditioned)
            return Calibration.from_tensors(model.attachments[entry["name"]], model.device)
        if named:
            raise InputError("No solver is calibrated for these `steps` and this guidance.")
        return None

    def _plan(self) -> Plan:
        model, sampler, denoiser = self.model, self.model.config.sampler, self.whole(self.guided)
        if calibration := self._calibration():
            top = model.schedule.at(sampler.span[1])
            return Plan(denoiser, calibration.levels(top), calibration.solvers())
        if sampler.clip if self.settings.clip is None else self.settings.clip:
            denoiser = Clipped(denoiser, *model.codec.bounds())
        return sampler.plan(denoiser, model.schedule, self.settings)

    def whole(self, denoiser: Denoiser) -> Denoiser:
        """The denoiser of whole samples, where those are not of the size that it was trained on."""
        return denoiser

    def conditioned_by(self, rows: range) -> np.ndarray:
        """The number of each sample's stated condition. With `draws`, neighbours share one."""
        return np.asarray(rows) // (self.settings.draws or 1)

    def condition(self, rows: range, draws: Draws) -> Condition:
        """What the samples numbered `rows` are given. Noise that is stated decides them alone."""
        stated = self.conditions(self.conditioned_by(rows), self.layout.spatial)
        if self.conditions.items and not (self._always_labelled and self.model.config.classes):
            return stated
        quantiles = draws.uniform()
        if self.settings.noise is not None and not self.guidance:
            return stated
        return stated | self.conditions.drawn_labels(quantiles)

    @property
    def draws_own(self) -> bool:
        """Whether `completed` adds anything."""
        return False

    def completed(self, condition: Condition, noise: Tensor) -> Condition:
        """`condition` with any part that the model draws for itself, as `noise` decides it."""
        return condition

    @property
    def needed(self) -> Attachments:
        """Those of the model's attachments that a student needs for `completed` too."""
        return {}

    @property
    def follows_data(self) -> bool:
        """Whether the user's items, once encoded, can stand in for samples.

        Noisy ones, and those with gaps, do not lie where the model's flow does.
        """
        return not (self.model.codec.noise_level or self.model.codec.incomplete)

    def perception(self) -> Callable[[Tensor], list[Tensor]] | None:
        """The layers of features that the model was trained in, if it was trained in any."""
        return None

    def cells_to_teach(self, items: Tensor, rng: np.random.Generator) -> Condition:
        """Some of the values of encoded `items`, if a student is to learn to be told such."""
        return Condition()

    def start(self, rows: range) -> Start:
        """Of the samples numbered `rows`."""
        draws = Draws([self.settings.seed], rows, self.block)
        noise = draws.normal(torch.empty(len(rows), *self.layout.shape, device=self.model.device))
        return Start(noise, self.condition(rows, draws), draws)

    def first(self, rows: range, noise: Tensor, condition: Condition) -> Tensor:
        """The state of the samples numbered `rows` at the first level."""
        return self.plan.denoiser.start(noise, self.plan.levels[0], condition)

    @torch.no_grad()
    def states(self, rows: range) -> Iterator[State]:
        """Every state of the samples numbered `rows`, from the first to the clean one."""
        (noise, condition, draws), (denoiser, levels, solvers) = self.start(rows), self.plan
        x = self.first(rows, noise, condition)
        yield State(x, levels[0])
        yield from trajectory(denoiser, x, levels, solvers, condition, draws)

    def encoded(self, rows: range) -> Tensor:
        """The samples numbered `rows`, before they are decoded."""
        (end,) = deque(progress.steps(self.states(rows), len(self.plan.levels)), maxlen=1)
        return end.x

    def decoded(self, rows: range) -> np.ndarray:
        return self.model.codec.decode(require_finite(self.encoded(rows)))

    def batches(self) -> Iterator[np.ndarray]:
        """All samples as the codec decodes them. Processes that are sharing deal them out."""
        self.model.require_memory(min(self.count, self.batch_size))
        batches = processes.shared(self.decoded, spans(self.count, self.batch_size))
        return progress.track(batches, self.count, self.batch_size)

    def array(self) -> np.ndarray:
        """Those batches as one."""
        return np.concatenate(list(self.batches()))

    def rounded(self) -> Tensor:
        """All samples, as by `Codec.rounded`."""
        return self.model.codec.encode(self.array())

    def stream(self) -> Iterator[Any]:
        """All samples as the user gets them, a batch at a time."""
        return self.batches()

    def samples(self) -> Any:
        """Those batches as one."""
        self._refuse_too_many()
        return self.array()

    def _refuse_too_many(self) -> None:
        if self.count * self.layout.size > MOST_HELD:
            raise InputError(
                f"{self.count:,} samples are too many to return: the limit is {MOST_HELD:,} values "
                "in all. The command line writes them to a file a batch at a time."
            )

    def describe(self) -> dict[str, Any]:
        """The "shape" and the "dtype" of all samples together."""
        empty = self.model.codec.decode(torch.zeros(1, *self.layout.shape))
        return {"shape": [self.count, *empty.shape[1:]], "dtype": empty.dtype.name}

    def write(self, path: Path, track: Track) -> None:
        """Write all samples to a file. Unless a kind knows better, that is a .npy."""
        if path.suffix.lower() != ".npy":
            raise InputError(f"This model writes NumPy's files: end {path} in .npy.")
        about, batches = self.describe(), track(self.batches(), self.count)
        shape = tuple(about["shape"][1:])
        formats.write(path, Contents(batches, self.count, shape, about["dtype"], None, [0], [1]))

    def assist(self, path: Path) -> None:
        """What the other processes do while the first one writes `path`."""
        deque(self.batches(), maxlen=0)

    def preview(self, path: Path, batch_size: int) -> None:
        """Show a run's progress in a file, whose ending is added to `path`. It may show none."""
