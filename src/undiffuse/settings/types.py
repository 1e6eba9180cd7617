"""The types of what users hand in, described without importing NumPy, PyTorch or pandas."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, Protocol


class Array(Protocol):
    """An array is anything that can be indexed: a tensor, a list, a Dataset or a DataFrame too."""

    def __getitem__(self, index: Any, /) -> Any: ...


class Loader(Protocol):
    """A loader is a torch DataLoader, or an IterableDataset."""

    def __iter__(self) -> Iterator[Any]: ...


class Model(Protocol):
    """A model is what `train` and `load` return."""

    def digest(self) -> str: ...


class Pipeline(Protocol):
    """A pipeline is one that diffusers has loaded."""

    @property
    def components(self) -> dict[str, Any]: ...


class Solver(Protocol):
    """An instance of `undiffuse.sampling.Solver`."""

    def step(self, walk: Any, x: Any, level: Any, target: Any) -> Any: ...


PathName = str | os.PathLike[str]
Data = PathName | Array | Loader
ModelSource = PathName | Model | Pipeline
PerChannel = float | Sequence[float] | str | None  # A number, one for each channel, or "auto".
