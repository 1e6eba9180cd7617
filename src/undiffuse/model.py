"""A trained model: a denoiser, and the codec between it and the user's data."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from undiffuse.core import Clipped, Denoiser, Draws
from undiffuse.core.devices import keep_freed_memory, pick_device, pick_precision
from undiffuse.core.heads import Head
from undiffuse.data.geometry import channels_first
from undiffuse.data.sources import as_array
from undiffuse.errors import InputError, choose
from undiffuse.sampling import grid, solve
from undiffuse.sampling.solvers import named
from undiffuse.settings import Sampling
from undiffuse.storage import hub
from undiffuse.storage.config import Config, build_schedule
from undiffuse.storage.folder import check_destination, read_folder, write_folder


class Model:
    """What `train` and `load` return. `denoiser` works on tensors that `codec` has encoded."""

    def __init__(self, config: Config, denoiser: Head) -> None:
        keep_freed_memory()
        self.config, self.denoiser = config, denoiser.eval()
        self.codec, self.schedule = config.codec, build_schedule(config.schedule)

    @property
    def device(self) -> torch.device:
        return self.denoiser.prior.mean.device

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
        asked, own, layout = Sampling(**settings), self.config.sampler, self.codec.layout
        n, noise = self._starts(n, noise)
        name = asked.solver or own.solver
        variance = asked.variance or (own.variance if name == "ancestral" else None)
        solver = named(name, variance=variance)
        levels = grid(asked.grid or own.grid, asked.steps or own.steps, own.span, self.schedule)
        self.denoiser.precision = pick_precision(asked.precision, self.device)
        denoiser: Denoiser = self.denoiser
        if own.clip if asked.clip is None else asked.clip:
            denoiser = Clipped(denoiser, *self.codec.bounds())
        size = asked.batch_size or self._batch_size()
        for start in range(0, n, size):
            rows = range(start, min(n, start + size))
            draws = Draws([asked.seed], rows, block=max(1, 1024 // layout.size))
            z = draws.normal(torch.empty(len(rows), *layout.shape, device=self.device))
            if noise is not None:
                z = torch.tensor(noise[start : rows.stop].astype(np.float32), device=self.device)
            labels = self._labels(asked.label, draws.uniform())
            with torch.no_grad():
                x = denoiser.prior.colour(z, levels[0])
                x = solve(denoiser, x, levels, solver, labels, draws)
            if not x.isfinite().all():
                raise InputError("The model gave values that are not finite: train it again.")
            yield self.codec.decode(x)

    def _batch_size(self) -> int:
        """Enough items to keep the device busy, and on a CPU few enough to stay in its cache."""
        values = 2**16 if self.device.type == "cpu" else 2**21
        return min(4096, max(1, values // self.codec.layout.size))

    def _starts(self, n: int | None, noise: Any) -> tuple[int, np.ndarray | None]:
        """How many items to make, and their noise with channels first, if it is given."""
        if noise is not None:
            noise = as_array(noise)
            if not noise.ndim or noise.shape[1:] != self.codec.shape or (n or 0) > len(noise):
                raise InputError(
                    f"--noise has shape {noise.shape}, but needs {n or 'N'} items of shape "
                    f"{self.codec.shape}."
                )
            if noise.dtype.kind != "f" or not np.isfinite(noise).all():
                raise InputError("--noise must hold finite floating-point numbers.")
            n, noise = (
                len(noise) if n is None else n,
                channels_first(noise, self.codec.channel_axis),
            )
        if n is None or n < 1:
            raise InputError(f"-n, the number of samples, must be at least 1, not {n}.")
        return n, noise

    def _labels(self, label: str | int | None, quantiles: Tensor) -> Tensor | None:
        """The class that was asked for, or else classes as common as in the training data."""
        classes = self.config.classes
        if not classes:
            if label is not None:
                raise InputError("This model was trained without labels: leave --label out.")
            return None
        if label is not None:
            index = choose({name: i for i, name in enumerate(classes)}, str(label), "label")
            return torch.full(quantiles.shape, index, device=self.device)
        totals = torch.tensor(list(classes.values())).cumsum(0)
        return torch.bucketize(quantiles, totals[:-1] / totals[-1], right=True).to(self.device)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write a model folder. An existing one is replaced only with `force`."""
        check_destination(Path(path), force)
        write_folder(Path(path), self.config, self.denoiser)

    def info(self) -> dict[str, Any]:
        """What the model is, and how it was trained."""
        config, schedule = self.config, self.config.schedule
        return {
            "shape": list(self.codec.shape),
            "dtype": self.codec.dtype,
            "range": [min(self.codec.low), max(self.codec.high)],
            "classes": list(config.classes),
            "network": config.network["kind"],
            "parameters": sum(weight.numel() for weight in self.denoiser.parameters()),
            "head": config.head,
            "schedule": schedule if isinstance(schedule, str) else f"{len(schedule)} betas",
            "span": list(config.span),
            "sampler": asdict(config.sampler),
            "training": config.training,
        }


def load(
    source: str | os.PathLike[str], *, device: str = "auto", network: nn.Module | None = None
) -> Model:
    """Open a model folder, a diffusers folder or a Hub id.

    A model that was trained with a network of your own needs an instance of it as `network`.
    """
    name, folder, place = os.fspath(source), Path(source), pick_device(device)
    if not folder.is_dir():
        if folder.exists() or name.count("/") != 1 or folder.parent.is_dir():
            raise InputError(f"There is no model folder {name}.")
        folder = hub.download(name)
    if hub.is_ours(folder):
        config, denoiser = read_folder(folder, network)
    else:
        config, denoiser = hub.read_diffusers(folder, name)
    return Model(config, denoiser.to(place))
