"""What a kind's abilities give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from undiffuse.batches.progress import Track


@dataclass(frozen=True)
class Scores:
    """An entry for each item. For integer data a density is a probability, as a bin has width 1.

    Attributes:
        method: "ode" or "elbo".
        log_density: In nats, in the data's own units: (N,).
        bits_per_dim: The same, negated, in bits for each value: (N,).
        std_error: Of `log_density`: (N,).
        terms: The parts of a bound, in bits/dim: each (N,).
    """

    method: str
    log_density: np.ndarray
    bits_per_dim: np.ndarray
    std_error: np.ndarray
    terms: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.log_density)

    @staticmethod
    def join(parts: Sequence["Scores"]) -> "Scores":
        """The items of several, one after another."""
        columns = zip(*((p.log_density, p.bits_per_dim, p.std_error) for p in parts), strict=True)
        density, bits, error = map(np.concatenate, columns)
        terms = {name: np.concatenate([p.terms[name] for p in parts]) for name in parts[0].terms}
        return Scores(parts[0].method, density, bits, error, terms)


class ScoreBatches(NamedTuple):
    """The scores of `items` items, which are worked out as they are asked for."""

    batches: Iterator[Scores]
    items: int


@dataclass(frozen=True)
class Denoised:
    """The result of denoising.

    Attributes:
        mean: The posterior mean, shaped as the items.
        samples: Posterior samples, if `draws` asked for them: (N, draws, ...).
        uncertainty: Each value's posterior deviation, if it was asked for.
    """

    mean: np.ndarray
    samples: np.ndarray | None
    uncertainty: np.ndarray | None

    def __len__(self) -> int:
        return len(self.mean)


@dataclass(frozen=True)
class Filled:
    """The result of filling, with its uncertainty.

    Attributes:
        values: The items without their gaps; with `draws`, (N, draws, ...).
        uncertainty: Each value's posterior deviation, shaped as the items. It is 0 where a value
            was known, and NaN where a gap stays.
    """

    values: np.ndarray
    uncertainty: np.ndarray | None

    def __len__(self) -> int:
        return len(self.values)


class DenoisingJob(Protocol):
    """One denoising of some items. Iterating gives the results, a batch at a time."""

    notices: list[str]
    noise_std: float

    def __iter__(self) -> Iterator[Denoised]: ...

    def result(self) -> Denoised:
        """For all items at once. The notices are raised as warnings."""

    def error(self) -> float:
        """SURE's estimate of the RMS error that is left, in the data's units.

        It is NaN if `doubt` gives a reason.
        """

    def doubt(self) -> str | None:
        """Why `error` cannot be trusted, if it cannot."""

    def write(self, paths: dict[str, Path], track: Track) -> None:
        """Write each field of `Denoised` that `paths` names."""


class FillingJob(Protocol):
    """One filling of `filled` values, in `count` items."""

    notices: list[str]
    filled: int
    count: int

    def result(self) -> Any:
        """Return the items without their gaps, in a `Filled` if `uncertainty` is asked for."""

    def write(self, paths: dict[str, Path], track: Track) -> None:
        """Write each field of `Filled` that `paths` names."""


class ForecastJob(Protocol):
    """One forecast of `count` series, `horizon` steps ahead, from `paths` paths of each."""

    notices: list[str]
    count: int
    horizon: int
    paths: int

    def result(self) -> Any:
        """As a DataFrame."""

    def write(self, path: Path, track: Track) -> None: ...
