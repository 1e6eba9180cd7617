"""What a denoiser is given besides x and its level: the c of `E[clean | x, c]`.

A `Condition` names its parts, and says of each item which of them it has. So one network learns
both the conditional and the unconditional denoiser, as classifier-free guidance needs (Ho and
Salimans 2022, arXiv:2207.12598, algorithm 1).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from undiffuse.runtime.devices import send


def _leading(flags: Tensor, like: Tensor) -> Tensor:
    """A flag for each item, (B,), shaped to broadcast against `like`: (B, ...)."""
    return flags.reshape(-1, *[1] * (like.ndim - 1))


@dataclass(frozen=True)
class Part:
    """One part of a `Condition`.

    Attributes:
        values: (B, ...). Where they are not given, they mean nothing.
        given: Booleans that broadcast against `values`, with the same first axis.
    """

    values: Tensor
    given: Tensor

    @staticmethod
    def whole(values: Tensor, given: bool = True) -> Part:
        """A part that every item has, or with `given=False` that none has."""
        flags = torch.full((values.shape[0],), given, device=values.device)
        return Part(values, _leading(flags, values))


@dataclass(frozen=True)
class Condition:
    """A named record of what is given. A part that is None is no input of the model at all.

    Attributes:
        label: Each item's class, an integer from 0: (B,).
        vector: Real numbers, such as a simulation's parameters: (B, C).
        grid: A field that is aligned with the item: (B, C, *spatial).
        cells: Some of the item's own clean values, each given or not, in the shape of x.
        transform: How the item was augmented, with zeros for not at all: (B, T).
        features: Another network's, of the clean item: (B, C, h, w). They are for the objective,
            and no network is given them.
        gaps: Booleans in the shape of x, true where it is not to be looked at.
        text: A prompt's embeddings, for a published checkpoint's network: (B, L, D).
    """

    label: Part | None = None
    vector: Part | None = None
    grid: Part | None = None
    cells: Part | None = None
    transform: Part | None = None
    features: Part | None = None
    text: Part | None = None
    gaps: Part | None = None

    @staticmethod
    def of(**parts: Tensor) -> Condition:
        """Parts that every item has, as in `Condition.of(label=classes, grid=coarse)`."""
        return Condition(**{name: Part.whole(values) for name, values in parts.items()})

    @staticmethod
    def read(condition: Conditioning) -> Condition:
        """Turn any accepted form of condition into a `Condition`.

        Args:
            condition: A `Condition`, None for an empty one, or a tensor that is short for one part.
                Integers, (B,), are a label, with -1 for none. Real numbers are a vector, (B, C), or
                a grid, (B, C, ...), with NaN for none.
        """
        if not isinstance(condition, Tensor):
            return Condition() if condition is None else condition
        if not condition.is_floating_point():
            return Condition(label=Part(condition, condition >= 0))
        part = Part(condition, ~condition[:, :1].isnan())
        return Condition(vector=part) if condition.ndim == 2 else Condition(grid=part)

    @property
    def parts(self) -> dict[str, Part]:
        """The parts that are not None, by name."""
        return {name: part for name, part in vars(self).items() if part is not None}

    def values(self, name: str) -> Tensor:
        """Those of a part that it must have."""
        return self.parts[name].values

    def labels(self, like: Tensor) -> Tensor:
        """The class of each item of the batch `like`, or -1 for none: (B,)."""
        none = torch.full_like(like.flatten(1)[:, 0], -1, dtype=torch.long)
        return self.label.values.where(self.label.given, none) if self.label else none

    def __bool__(self) -> bool:
        return bool(self.parts)

    def __or__(self, other: Condition) -> Condition:
        """The parts of both."""
        return Condition(**self.parts | other.parts)

    def __getitem__(self, rows: Any) -> Condition:
        """The condition of some of the items."""
        return self.map(lambda tensor: tensor[rows])

    def map(self, function: Callable[[Tensor], Tensor]) -> Condition:
        """A copy with `function` applied to the values and to the flags of each part."""
        parts = self.parts.items()
        return Condition(**{k: Part(function(p.values), function(p.given)) for k, p in parts})

    def to(self, device: torch.device) -> Condition:
        """A copy on `device`."""
        return self.map(lambda tensor: send(tensor, device))

    def without(self, **hidden: Tensor) -> Condition:
        """A copy in which each named part is not given for the items whose flag, (B,), is true."""
        parts = self.parts
        for name, flags in hidden.items():
            values, given = parts[name].values, parts[name].given
            parts[name] = Part(values, given & ~_leading(send(flags, given.device), given))
        return Condition(**parts)

    def absent(self) -> Condition:
        """The same parts, given for no item."""
        parts = self.parts.items()
        return Condition(**{k: Part(p.values, torch.zeros_like(p.given)) for k, p in parts})

    def otherwise(self, other: Condition) -> Condition:
        """The same parts, given for all items: where one was not, it has the values of `other`."""
        parts = self.parts.items()
        return Condition.of(**{k: p.values.where(p.given, other.values(k)) for k, p in parts})

    @staticmethod
    def join(conditions: Sequence[Condition]) -> Condition:
        """The items of several conditions with the same parts, one after another."""
        records = [condition.tensors() for condition in conditions]
        joined = {key: torch.cat([record[key] for record in records]) for key in records[0]}
        return Condition.from_tensors(joined)

    def tensors(self) -> dict[str, Tensor]:
        """The parts as flat tensors, with names such as `label.values` and `label.given`."""
        parts = self.parts.items()
        return {f"{k}.{field}": tensor for k, p in parts for field, tensor in vars(p).items()}

    @staticmethod
    def from_tensors(tensors: Mapping[str, Tensor]) -> Condition:
        """The inverse of `tensors`. Other keys are ignored."""
        names = (key.removesuffix(".given") for key in tensors if key.endswith(".given"))
        return Condition(**{k: Part(tensors[f"{k}.values"], tensors[f"{k}.given"]) for k in names})

    def network_inputs(self, dtype: torch.dtype) -> dict[str, Tensor]:
        """The parts as a network gets them. Cells and gaps are left to the head.

        Args:
            dtype: The type of the vector and the grid.

        Returns:
            Tensors by name. `label`, (B,), is -1 where it is not given. `vector`, (B, C + 1), and
                `grid`, (B, C + 1, ...), gain a last channel of ones, and are all zeros where they
                are not given. So is `transform`, which gains none.
        """
        inputs = {}
        if label := self.label:
            inputs["label"] = label.values.where(label.given, -1)
        for name, part in {"vector": self.vector, "grid": self.grid}.items():
            if part:
                flag = part.given.expand_as(part.values[:, :1])
                inputs[name] = torch.cat([part.values.where(part.given, 0), flag], 1).to(dtype)
        if part := self.transform:
            inputs["transform"] = part.values.where(part.given, 0).to(dtype)
        return inputs


Conditioning: TypeAlias = Condition | Tensor | None
"""What a denoiser accepts as its condition: see `Condition.read`."""


def doubled(condition: Condition | Tensor) -> Condition | Tensor:
    """The condition of a batch of 2 B items: first all without it, and then all with it.

    Classifier-free guidance gets both of its predictions from one call on such a batch. A tensor
    stays a tensor.
    """
    if isinstance(condition, Condition):
        return Condition.join([condition.absent(), condition])
    none = torch.nan if condition.is_floating_point() else -1
    return torch.cat([torch.full_like(condition, none), condition])
