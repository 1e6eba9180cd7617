"""`Model`."""

from __future__ import annotations

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Draws, processes
from undiffuse.core.devices import keep_freed_memory, send
from undiffuse.core.heads import Head
from undiffuse.data.batches import spans
from undiffuse.data.conditions import aligned, read_conditions
from undiffuse.data.geometry import channels_back, channels_first
from undiffuse.data.items import Items
from undiffuse.data.sources import as_array, read
from undiffuse.errors import InputError, choose
from undiffuse.model.denoising import Denoise
from undiffuse.model.export import export
from undiffuse.model.filling import Fill, restore
from undiffuse.model.generation import Generation
from undiffuse.model.scoring import Scorer, Scores
from undiffuse.sampling.encoding import encode, great_circle
from undiffuse.sampling.operators import Operator
from undiffuse.settings import ENCODING_STEPS, Denoising, Filling, Reading, Sampling, Scoring
from undiffuse.storage.config import Config, build_schedule
from undiffuse.storage.folder import Attachments, check_destination, save_folder


class Model:
    """What `train` and `load` return. `denoiser` works on tensors that `codec` has encoded."""

    def __init__(
        self, config: Config, denoiser: Head, attachments: Attachments | None = None
    ) -> None:
        keep_freed_memory()
        self.config, self.attachments = config, attachments or {}
        self.denoiser = denoiser.eval().requires_grad_(False)
        self.codec, self.schedule = config.codec, build_schedule(config.schedule)

    @property
    def device(self) -> torch.device:
        return self.denoiser.prior.mean.device

    @property
    def crop(self) -> int | None:
        """The side of the crops that the model was trained on, if it was."""
        return self.config.origin.get("crop")

    def batch_size(self, backward: bool = False) -> int:
        """Enough items to keep the device busy, and on a CPU few enough to stay in its cache."""
        values = (2**16 if self.device.type == "cpu" else 2**21) // (2 if backward else 1)
        return min(4096, max(1, values // self.codec.layout.size))

    def labels(self, label: str | int | None, count: int) -> Tensor | None:
        """The denoiser's condition for `count` items of one class, or of none."""
        if label is None and (own := self.config.condition):
            spatial = self.codec.layout.spatial if own.layout.spatial else ()
            return torch.full((count, own.layout.channels, *spatial), torch.nan, device=self.device)
        if label is None:
            return torch.full((count,), -1, device=self.device) if self.config.classes else None
        if not self.config.classes:
            raise InputError("This model was trained without labels: leave --label out.")
        index = choose({name: i for i, name in enumerate(self.config.classes)}, str(label), "label")
        return torch.full((count,), index, device=self.device)

    def conditions(self, asked: Sampling | Scoring) -> Callable[[Any], Tensor] | None:
        """What gives the conditions of the items with given numbers. It cycles through them."""
        if asked.condition is None:
            return None
        values = read_conditions(asked.condition, own := self.config.condition)
        self.labels(asked.label, 0)

        def encoded(rows: Any) -> Tensor:
            assert own
            return send(
                aligned(own.encode(values[np.mod(rows, len(values))]), self.codec), self.device
            )

        return encoded

    def count(self, n: int | None, noise: Any, condition: Any) -> int | None:
        """How many samples are meant: without `n`, as many as there are noises or conditions."""
        if n is None and noise is not None:
            return len(np.atleast_1d(as_array(noise)))
        if n is None and condition is not None:
            return len(read_conditions(condition, self.config.condition))
        return n

    def known_cells(self, given: Mapping[str, Any], draws: Draws) -> Tensor:
        raise InputError("--given is for models of tables. A class is given with --label.")

    def needs_arrays(self, what: str) -> None:
        """A model of a table refuses."""

    def read(
        self, data: Any, reading: Reading | None = None, shaped: bool = True, labels: Any = "none"
    ) -> Items:
        """Items from any source that `train` takes. If `shaped`, they must fit this model.

        A model that was trained with `size` then resizes them as it did its own.
        """
        own = self.config.origin
        key = reading.key if reading else None
        resizing = (own["size"], own["channel_axis"]) if shaped and own.get("size") else ()
        items = data if isinstance(data, Items) else read(data, labels, key, *resizing)
        for start, chunk in items.chunks() if shaped else ():
            if chunk.shape[1:] != self.codec.shape:
                raise InputError(
                    f"The model takes items of shape {self.codec.shape}, but {items.name(start)} "
                    f"has shape {chunk.shape[1:]}. The first axis must count items."
                )
            items.refuse_gaps(start, chunk)
        return items

    def density(self, purpose: str) -> Head:
        """The denoiser at full precision, for a `purpose` that needs the score."""
        if self.config.student:
            raise InputError(
                f"This model is a few-step generator ({self.config.student.method}), and only "
                f"samples. {purpose} needs a score: use a diffusion model, such as its teacher."
            )
        self.denoiser.precision = torch.float32
        return self.denoiser

    def likelihood(self, data: Any, **settings: Any) -> Scores:
        """Score each item. `settings` are the fields of `undiffuse.settings.Scoring`."""
        return Scores.join(list(self.scores(data, **settings)))

    def scores(self, data: Any, **settings: Any) -> Iterator[Scores]:
        """The scores of `likelihood`, a batch at a time."""
        scorer = Scorer(self, asked := Scoring(**settings))
        items = self.read(data, asked)
        if self.count(None, None, asked.condition) not in (None, 1, len(items)):
            raise InputError(
                f"--condition must hold one item, or one for each of the {len(items)}."
            )
        batches = spans(len(items), scorer.batch_size)
        return processes.shared(lambda rows: scorer(items.take(rows), rows), batches)

    def denoise(self, data: Any, **settings: Any) -> np.ndarray:
        """The posterior mean of noisy items, in their own size, type and units.

        `settings` are the fields of `undiffuse.settings.Denoising`.
        """
        return self.denoising(data, **settings).result().mean

    def denoising(self, data: Any, **settings: Any) -> Denoise:
        """`denoise` as a job: with `error()`, and a `result()` that holds draws and uncertainty."""
        return Denoise(self, data, Denoising(**settings))

    def fill(self, data: Any, mask: Any = None, **settings: Any) -> np.ndarray:
        """The items, with a sample where they are NaN or `mask` is nonzero.

        `settings` are the fields of `undiffuse.settings.Filling`.
        """
        job = Fill(self, data, mask, asked := Filling(**settings))
        filled = np.concatenate(job.frames.whole(job, job.notices))
        return filled if asked.draws else filled[:, 0]

    def restore(
        self, observed: Any, operator: Operator, noise_std: float = 0.0, **settings: Any
    ) -> np.ndarray:
        """Sample items x, given observed = operator(x) + Gaussian noise, in the data's units.

        `operator` is any linear function of a tensor with its channels first, (B, C, *spatial).
        `observed` is laid out as its results are, or as the data is.
        """
        self.needs_arrays("Restoring")
        items = restore(self, observed, operator, noise_std, asked := Filling(**settings))
        return items if asked.draws else items[:, 0]

    def sample(self, n: int | None = None, *, noise: Any = None, **settings: Any) -> np.ndarray:
        """`n` new items, in the training data's layout, type and units.

        `noise` is standard normal noise to start from, in that same layout. `settings` are the
        fields of `undiffuse.settings.Sampling`.
        """
        return np.concatenate(list(self.stream(n, noise=noise, **settings)))

    def stream(
        self, n: int | None = None, *, noise: Any = None, **settings: Any
    ) -> Iterator[np.ndarray]:
        """The items of `sample`, a batch at a time."""
        return self.arrays(n, noise=noise, **settings)

    def arrays(
        self, n: int | None = None, *, noise: Any = None, **settings: Any
    ) -> Iterator[np.ndarray]:
        """Batches of samples as the codec decodes them."""
        generation = Generation(self, Sampling(**settings), noise is not None)
        n = self.count(n, noise, generation.asked.condition)

        def batch(job: tuple[range, Tensor | None]) -> np.ndarray:
            (end,) = deque(generation.states(*job), maxlen=1)
            if not end.x.isfinite().all():
                raise InputError("The samples are not finite: use more --steps, or train again.")
            return self.codec.decode(end.x)

        return processes.shared(batch, self._batches(n, noise, generation.batch_size))

    def frames(self, n: int | None = None, *, noise: Any = None, **settings: Any) -> np.ndarray:
        """The items of `sample` from noise to data, in up to 50 frames: (F, n, ...)."""
        self.needs_arrays("A film")
        generation, films = Generation(self, Sampling(**settings), noise is not None), []
        n = self.count(n, noise, generation.asked.condition)
        shown = set(np.linspace(0, len(generation.levels) - 1, 50).round())
        for rows, starts in self._batches(n, noise, generation.batch_size):
            states = enumerate(generation.states(rows, starts))
            films.append(
                [self.codec.decode(x / level.norm) for i, (x, level) in states if i in shown]
            )
        return np.concatenate(films, 1)

    def encode(
        self, items: Any, *, steps: int = ENCODING_STEPS, label: str | int | None = None
    ) -> np.ndarray:
        """The standard normal noise that the ODE carries to `items`, laid out as they are."""
        self.needs_arrays("Encoding")
        items, noises = self._fitting(items, "The data"), []
        if steps < 1:
            raise InputError(f"--steps must be above 0, not {steps}.")
        for rows in spans(len(items), self.batch_size()):
            clean, span = self.codec.encode(items[rows]).to(self.device), self.config.sampler.span
            labels = self.labels(label, len(rows))
            noises.append(encode(self.density("Encoding"), clean, span, steps, labels))
        return channels_back(torch.cat(noises).cpu().numpy(), self.codec.channel_axis)

    def decode(
        self, noise: Any, *, steps: int = ENCODING_STEPS, label: str | int | None = None
    ) -> np.ndarray:
        """The inverse of `encode`: `sample` along the ODE, finely and without clipping."""
        return self.sample(noise=noise, steps=steps, label=label, grid="karras", clip=False)

    def interpolate(self, first: Any, second: Any, n: int = 8, **settings: Any) -> np.ndarray:
        """`n` items from `first` to `second`, through their noises. `settings` are `encode`'s."""
        if n < 2:
            raise InputError(f"-n counts both ends, so it must be at least 2, not {n}.")
        ends = torch.tensor(self.encode([as_array(first), as_array(second)], **settings))
        return self.decode(great_circle(ends[0], ends[1], n), **settings)

    def _fitting(self, items: Any, what: str) -> np.ndarray:
        items, shape = as_array(items), self.codec.shape
        if not items.ndim or not len(items) or items.shape[1:] != shape:
            raise InputError(f"{what} has shape {items.shape}, but must be items of shape {shape}.")
        if items.dtype.kind not in "buif" or not np.isfinite(items).all():
            raise InputError(f"{what} must hold only finite numbers.")
        return items

    def _batches(
        self, n: int | None, noise: Any, size: int
    ) -> Iterator[tuple[range, Tensor | None]]:
        """The numbers of the samples in each batch, and their noise if it is given."""
        if noise is not None:
            noise = channels_first(self._fitting(noise, "--noise"), self.codec.channel_axis)
            n = len(noise) if n is None else n
            if n > len(noise):
                raise InputError(f"-n asks for {n} samples, but --noise holds only {len(noise)}.")
        if n is None or n < 1:
            raise InputError(f"-n, the number of samples, must be at least 1, not {n}.")
        for rows in spans(n, size):
            part = None if noise is None else noise[rows].astype(np.float32)
            yield rows, None if part is None else torch.from_numpy(part)

    def companion(self, other: Model | str | os.PathLike[str]) -> Model:
        """`other`, once it is known to encode data and labels exactly as this model does."""
        from undiffuse.model.loading import load

        model = other if isinstance(other, Model) else load(other, device=str(self.device))
        model.density("Guiding")
        if (model.codec, [*model.config.classes], model.config.condition) != (
            self.codec,
            [*self.config.classes],
            self.config.condition,
        ):
            raise InputError(
                "--guide must be trained on the same data and labels, with the same --seed and "
                "--holdout."
            )
        return model

    def digest(self) -> str:
        """Tells these weights from any others."""
        weights = torch.cat([weight.flatten().cpu() for weight in self.denoiser.parameters()])
        return hashlib.sha256(weights.numpy().data).hexdigest()[:16]

    def compile(self) -> Model:
        """Compile the network for sampling, with its weights frozen. The first call is slow."""
        self.denoiser.network.compile(options={"freezing": True})
        return self

    def export(
        self, path: str | os.PathLike[str], *, steps: int | None = None, force: bool = False
    ) -> dict[str, list[int]]:
        """Write a student as an ONNX file. Gives each input's shape, without the batch's axis."""
        self.needs_arrays("An export")
        return export(self, Path(path), steps, force)

    @property
    def caveat(self) -> str | None:
        """What samples lack, if the model has seen only noisy items."""
        if not self.codec.noise or self.config.span[0] < self.codec.noise_level:
            return None
        return (
            "This model learned from noisy items alone. Structure above their noise is sampled; "
            "finer detail cannot be, so each sample is the mean over it, and is smoother than "
            "clean data. A few --clean items in training would teach that detail."
        )

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write a model folder. An existing one is replaced only with `force`."""
        check_destination(Path(path), force)
        save_folder(Path(path), self.config, self.denoiser, self.attachments)

    def info(self) -> dict[str, Any]:
        """What the model is, and how it was trained."""
        config, schedule = self.config, self.config.schedule
        return {
            "shape": list(self.codec.shape),
            "dtype": self.codec.dtype,
            "range": [min(self.codec.low), max(self.codec.high)],
            "noise": asdict(self.codec.noise) if self.codec.noise else None,
            "condition": list(config.condition.shape) if config.condition else None,
            "classes": list(config.classes),
            "network": config.network["kind"],
            "parameters": sum(weight.numel() for weight in self.denoiser.parameters()),
            "head": config.head,
            "schedule": schedule if isinstance(schedule, str) else f"{len(schedule)} betas",
            "span": list(config.span),
            "sampler": asdict(config.sampler),
            "student": asdict(config.student) if config.student else None,
            "training": {
                k: v for k, v in config.training.items() if k not in ("plan", "inputs", "history")
            },
            "calibrations": {entry["name"]: entry for entry in config.calibrations},
        }
