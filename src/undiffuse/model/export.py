"""A few-step generator as one ONNX graph, from noise to the data's layout, type and units."""

from __future__ import annotations

import logging
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from undiffuse.core import Level
from undiffuse.data.codec import Codec
from undiffuse.data.conditions import aligned
from undiffuse.data.writers import refuse_existing, staged
from undiffuse.errors import InputError, optional
from undiffuse.model.generation import Generation
from undiffuse.settings import Sampling

if TYPE_CHECKING:
    from undiffuse.model.model import Model


def _first(batch: Tensor, codec: Codec) -> Tensor:
    return batch[:, None] if codec.channel_axis is None else batch.movedim(codec.channel_axis, 1)


def _column(values: list[float], like: Tensor) -> Tensor:
    return like.new_tensor(values).reshape(-1, *[1] * (like.ndim - 2))


class _Generator(nn.Module):
    """`Hop` and `Codec.decode`, with all noise as input, and with constant levels."""

    def __init__(self, model: Model, steps: int | None) -> None:
        super().__init__()
        generation, self.codec = Generation(model, Sampling(steps=steps)), model.codec
        self.flow, self.gamma = generation.denoiser, generation.solvers[0].gamma  # type: ignore[attr-defined]
        self.levels = [Level(at.alpha.float(), at.sigma.float()) for at in generation.levels]
        self.condition = model.config.condition
        self.fresh = len(self.levels) - 2 if self.gamma else 0

    def _encode(self, condition: Tensor, codec: Codec) -> Tensor:
        x = _first(condition, codec)
        return aligned((x - _column(codec.offset, x)) / _column(codec.scale, x), self.codec)

    def _decode(self, x: Tensor) -> Tensor:
        codec, kind = self.codec, np.dtype(self.codec.dtype).kind
        wide = codec.dtype in ("float64", "int32", "uint32", "int64", "uint64")
        x = x.double() if wide else x
        scale, offset, low, high = (
            _column(values, x) for values in (codec.scale, codec.offset, codec.low, codec.high)
        )
        x = x * scale + offset
        x = x.clamp(low, high) if codec.clip else torch.where(low == high, low, x)
        x = x if kind == "f" else x.round()
        if kind in "iu":
            x = x.clamp(float(np.iinfo(codec.dtype).min), float(np.iinfo(codec.dtype).max))
        x = x[:, 0] if codec.channel_axis is None else x.movedim(1, codec.channel_axis)
        return x.to(getattr(torch, codec.dtype))

    def forward(
        self,
        noise: Tensor,
        fresh: Tensor | None = None,
        label: Tensor | None = None,
        condition: Tensor | None = None,
    ) -> Tensor:
        if condition is not None and self.condition:
            label = self._encode(condition, self.condition)
        x = self.flow.prior.colour(_first(noise, self.codec), self.levels[0])
        for step, (level, target) in enumerate(zip(self.levels, self.levels[1:], strict=False)):
            aim = Level(target.alpha, (1 - self.gamma**2) ** 0.5 * target.sigma)
            x = self.flow.jump(x, level, aim, label)  # type: ignore[operator]
            if fresh is not None and step < self.fresh:
                x = x + self.gamma * target.sigma * _first(fresh[:, step], self.codec)
        return self._decode(x)


def export(model: Model, path: Path, steps: int | None, force: bool) -> dict[str, list[int]]:
    if not model.config.student:
        raise InputError("Only a few-step generator is exported: run undiffuse distill first.")
    if model.codec.noise:
        raise InputError("A model of noisy data is not exported, as its codec is not linear.")
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The export is an ONNX file: end {path} in .onnx.")
    refuse_existing(path, force)
    optional("onnxscript", "onnx")
    generator, shape = _Generator(model, steps).eval(), model.codec.shape
    inputs = {"noise": torch.zeros(3, *shape)}
    if generator.fresh:
        inputs["fresh"] = torch.zeros(3, generator.fresh, *shape)
    if model.config.classes:
        inputs["label"] = torch.zeros(3, dtype=torch.int64)
    if model.config.condition:
        inputs["condition"] = torch.zeros(3, *model.config.condition.shape)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with staged(path) as scratch, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            generator,
            f=scratch,
            kwargs={name: example.to(model.device) for name, example in inputs.items()},
            input_names=list(inputs),
            output_names=["samples"],
            dynamic_shapes={name: {0: "batch"} for name in inputs},
            external_data=False,
            verbose=False,
        )
    return {name: list(example.shape[1:]) for name, example in inputs.items()}
