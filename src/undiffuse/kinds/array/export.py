"""Exporting a few-step generator as one ONNX graph, from noise to the data's type and units."""

import copy
import logging
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from undiffuse.core import Condition, FlowMap, Level
from undiffuse.errors import InputError, optional
from undiffuse.files.disk.output import refuse_existing, staged
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.parts import ChannelCodec, ModelParts
from undiffuse.parts.generation import Generation
from undiffuse.parts.generation.conditions import as_condition
from undiffuse.sampling import Hop
from undiffuse.settings import Exporting, Sampling


def _channels_first(batch: Tensor, codec: ChannelCodec) -> Tensor:
    """Move the channels of a batch in the user's layout to axis 1."""
    return batch[:, None] if codec.channel_axis is None else batch.movedim(codec.channel_axis, 1)


def _per_channel(values: list[float], like: Tensor) -> Tensor:
    """Return one value for each channel, shaped to broadcast against `like`."""
    return like.new_tensor(values).reshape(-1, *[1] * (like.ndim - 2))


class _Generator(nn.Module):
    """The `Hop` solver and the codec's `decode` as a module, with all noise as input."""

    def __init__(self, generation: Generation[ArrayCodec]) -> None:
        super().__init__()
        flow, levels, (hop, *_) = generation.plan
        model, self.draw_condition = generation.model, generation.teaching.draw_condition
        if not (isinstance(flow, FlowMap) and isinstance(hop, Hop)):
            raise InputError(
                "Only a few-step generator is exported to ONNX: run undiffuse distill first. A "
                "tuned diffusers checkpoint is exported to a folder."
            )
        self.flow, self.gamma = flow, hop.gamma
        self.codec, self.condition_codec = model.codec, model.config.condition
        self.levels = [Level(level.alpha.float(), level.sigma.float()) for level in levels]
        void = self.codec.void_in(self.codec.layout.shape)
        self.void = None if void is None else torch.tensor(void)
        self.fresh = len(self.levels) - 2 if self.gamma else 0

    def _decode(self, x: Tensor) -> Tensor:
        """Decode as `ArrayCodec.decode` does, in operations that can be traced."""
        codec, kind = self.codec, np.dtype(self.codec.dtype).kind
        wide = codec.dtype in ("float64", "int32", "uint32", "int64", "uint64")
        x = x.double() if wide else x
        x, low, high = (
            codec.decode_tensor(x),
            _per_channel(codec.low, x),
            _per_channel(codec.high, x),
        )
        x = codec.apply_limits(x)
        x = x.clamp(low, high) if codec.clip else torch.where(low == high, low, x)
        if self.void is not None:
            x = x.masked_fill(self.void, torch.nan)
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
        given = Condition.of_labels(label)
        if condition is not None and self.condition_codec:
            given |= as_condition(
                self.condition_codec.encode_traced(condition), self.codec.layout.spatial
            )
        noise = _channels_first(noise, self.codec)
        x = self.flow.start(noise, self.levels[0], given)
        given = self.draw_condition(given, noise) if self.draw_condition else given
        for step, (level, target) in enumerate(pairwise(self.levels)):
            aim = Level(target.alpha, (1 - self.gamma**2) ** 0.5 * target.sigma)
            x = self.flow.jump(x, level, aim, given)
            if fresh is not None and step < self.fresh:
                x = x + self.gamma * target.sigma * _channels_first(fresh[:, step], self.codec)
        return self._decode(x)


def export(
    model: ModelParts[ArrayCodec], path: Path, settings: Exporting, generation: type[Generation]
) -> dict[str, list[int]]:
    """Write the model as an ONNX graph, and return each input's shape without the batch axis."""
    if model.device.type != "cpu":  # A trace would hold the moves to the device.
        model = ModelParts(model.config, copy.deepcopy(model.denoiser).cpu(), model.attachments)
    generator, shape = (
        _Generator(generation(model, Sampling(steps=settings.steps))).eval(),
        model.codec.shape,
    )
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The export is an ONNX file: end {path} in .onnx.")
    refuse_existing(path, settings.force)
    optional("onnxscript", "onnx")
    inputs = {"noise": torch.zeros(3, *shape)}
    if generator.fresh:
        inputs["fresh"] = torch.zeros(3, generator.fresh, *shape)
    if model.config.classes:
        inputs["label"] = torch.zeros(3, dtype=torch.int64)
    if model.config.condition:
        inputs["condition"] = torch.zeros(3, *model.config.condition.shape)
    with torch.no_grad():
        generator(**inputs)  # A network may load its weights at its first call, which no trace can.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with staged(path) as scratch, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            generator,
            f=scratch,
            kwargs=inputs,
            input_names=list(inputs),
            output_names=["samples"],
            dynamic_shapes={name: {0: "batch"} for name in inputs},
            dynamo=True,
            external_data=False,
            verbose=False,
        )
    return {name: list(example.shape[1:]) for name, example in inputs.items()}
