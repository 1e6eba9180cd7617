"""The record in which the built-in models are given labels, vectors, grids and known values.

A `Condition` names its parts, and says of each item which of them it has. So one network learns
both the conditional and the unconditional denoiser, as classifier-free guidance needs (Ho and
Salimans 2022, arXiv:2207.12598, algorithm 1). A network of your own needs no such record: see
`core.conditioning`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.runtime.devices import send


def _leading(flags: Tensor, like: Tensor) -> Tensor:
    """Shape a flag for each item, (B,), to broadcast against `like`: (B, ...)."""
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
        """Make a part that every item has, or with `given=False` that none has."""
        flags = torch.full((values.shape[0],), given, device=values.device)
        return Part(values, _leading(flags, values))


@dataclass(frozen=True)
class Condition:
    """A named record of what is given. A part that is None is no input of the model at all.

    A plain tensor in place of a `Part` is given for every item.

    Attributes:
        label: Each item's class, an integer from 0: (B,).
        vector: Real numbers, such as a simulation's parameters: (B, C).
        grid: A field that is aligned with the item: (B, C, *spatial).
        cells: Some of the item's own clean values, each given or not, in the shape of x.
        transform: How the item was augmented, with zeros for not at all: (B, T).
        features: Another network's features of the clean item: (B, C, h, w). They are for the
            objective, and no network is given them.
        gaps: Booleans in the shape of x, true at the missing values.
        text: A prompt's embeddings: (B, L, D).
    """

    label: Part | None = None
    vector: Part | None = None
    grid: Part | None = None
    cells: Part | None = None
    transform: Part | None = None
    features: Part | None = None
    text: Part | None = None
    gaps: Part | None = None

    def __post_init__(self) -> None:
        for name, part in vars(self).items():
            if isinstance(part, Tensor):
                object.__setattr__(self, name, Part.whole(part))

    @staticmethod
    def of(**parts: Tensor) -> Condition:
        """Make parts that every item has, as in `Condition.of(label=classes, grid=coarse)`."""
        return Condition(**{name: Part.whole(values) for name, values in parts.items()})

    @staticmethod
    def of_labels(labels: Tensor | None) -> Condition:
        """Make the condition of classes, (B,), in which -1 means none. For None it is empty."""
        return Condition() if labels is None else Condition(label=Part(labels, labels >= 0))

    @staticmethod
    def read(condition: Conditioning) -> Condition:
        """Return `condition`, or an empty record for None, for code that needs to know its parts.

        Raises:
            InputError: If it has any other form.
        """
        if condition is None:
            return Condition()
        if not isinstance(condition, Condition):
            raise InputError(
                f"This denoiser needs a Condition, and got a {type(condition).__name__}. Name what "
                "it holds, as in Condition(label=...) or Condition(grid=...)."
            )
        return condition

    @property
    def parts(self) -> dict[str, Part]:
        """The parts that are not None, by name."""
        return {name: part for name, part in vars(self).items() if part is not None}

    def values(self, name: str) -> Tensor:
        """Return the values of the part `name`, which must not be None."""
        return self.parts[name].values

    def labels(self, like: Tensor) -> Tensor:
        """Return the class of each item of the batch `like`, or -1 for none: (B,)."""
        none = torch.full_like(like.flatten(1)[:, 0], -1, dtype=torch.long)
        return self.label.values.where(self.label.given, none) if self.label else none

    def __bool__(self) -> bool:
        return bool(self.parts)

    def __or__(self, other: Condition) -> Condition:
        """Return a condition with the parts of both."""
        return Condition(**self.parts | other.parts)

    def __getitem__(self, rows: Any) -> Condition:
        """Return the condition of some of the items."""
        return self.map(lambda tensor: tensor[rows])

    def map(self, function: Callable[[Tensor], Tensor]) -> Condition:
        """Return a copy with `function` applied to the values and to the flags of each part."""
        parts = self.parts.items()
        return Condition(**{k: Part(function(p.values), function(p.given)) for k, p in parts})

    def to(self, device: torch.device) -> Condition:
        """Return a copy on `device`."""
        return self.map(lambda tensor: send(tensor, device))

    def without(self, **hidden: Tensor) -> Condition:
        """Return a copy in which each named part is hidden where its flag, (B,), is true."""
        parts = self.parts
        for name, flags in hidden.items():
            values, given = parts[name].values, parts[name].given
            parts[name] = Part(values, given & ~_leading(send(flags, given.device), given))
        return Condition(**parts)

    def absent(self) -> Condition:
        """Return a copy whose parts are given for no item."""
        parts = self.parts.items()
        return Condition(**{k: Part(p.values, torch.zeros_like(p.given)) for k, p in parts})

    def otherwise(self, other: Condition) -> Condition:
        """Return a copy in which the values of `other` stand wherever a part is not given."""
        parts = self.parts.items()
        return Condition.of(**{k: p.values.where(p.given, other.values(k)) for k, p in parts})

    @staticmethod
    def join(conditions: Sequence[Condition]) -> Condition:
        """Concatenate the items of several conditions that have the same parts."""
        records = [condition.tensors() for condition in conditions]
        joined = {key: torch.cat([record[key] for record in records]) for key in records[0]}
        return Condition.from_tensors(joined)

    def tensors(self) -> dict[str, Tensor]:
        """Return the parts as flat tensors, with names such as `label.values` and `label.given`."""
        parts = self.parts.items()
        return {f"{k}.{field}": tensor for k, p in parts for field, tensor in vars(p).items()}

    @staticmethod
    def from_tensors(tensors: Mapping[str, Tensor]) -> Condition:
        """Rebuild a condition from the result of `tensors`. Other keys are ignored."""
        names = (key.removesuffix(".given") for key in tensors if key.endswith(".given"))
        return Condition(**{k: Part(tensors[f"{k}.values"], tensors[f"{k}.given"]) for k in names})

    def network_inputs(self, dtype: torch.dtype) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
        """Return the network's arguments after x and time. Cells and gaps are not among them.

        `label`, (B,), is -1 where it is not given. `vector`, (B, C + 1), and `grid`,
        (B, C + 1, ...), gain a last channel of ones, and are all zeros where they are not given.
        `text` and `transform` gain no channel, and are zeros there too.

        Args:
            dtype: The type of the vector, the grid and the transform.

        Returns:
            The third argument, if there is only one of `label`, `vector` and `grid`.
            The keywords: those parts if there are several, and always `text` and `transform`.
        """
        inputs = {}
        if label := self.label:
            inputs["label"] = label.values.where(label.given, -1)
        for name, part in {"vector": self.vector, "grid": self.grid}.items():
            if part:
                flag = part.given.expand_as(part.values[:, :1])
                inputs[name] = torch.cat([part.values.where(part.given, 0), flag], 1).to(dtype)
        third, keywords = ((), inputs) if len(inputs) > 1 else (tuple(inputs.values()), {})
        if part := self.text:
            keywords["text"] = part.values.where(part.given, 0)
        if part := self.transform:
            keywords["transform"] = part.values.where(part.given, 0).to(dtype)
        return third, keywords


Conditioning: TypeAlias = Condition | Mapping[str, Any] | Tensor | Sequence[Any] | None
"""What a denoiser is given besides x and its level: the c of `E[clean | x, c]`."""
