"""The results of a kind's abilities: scores, denoised and filled items, and forecasts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from undiffuse.runtime.progress import Track

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Scores:
    """Scores hold the log-likelihood of each item.

    For integer data the density is a probability, as each value has a bin of width 1.

    Attributes:
        method: "ode" or "elbo".
        log_density: The log-density in nats, in the data's own units: (N,).
        bits_per_dim: The negative log-density in bits for each value: (N,).
        std_error: The standard error of `log_density`: (N,).
        terms: The parts of a bound, in bits/dim: each (N,).
        surprising_column: For a table, the name of each row's most surprising column: (N,).
        keys: For a table, its index and the columns that identify its rows, if it has any.
    """

    method: str
    log_density: np.ndarray
    bits_per_dim: np.ndarray
    std_error: np.ndarray
    terms: dict[str, np.ndarray]
    surprising_column: np.ndarray | None = None
    keys: "pd.DataFrame | None" = None

    def __len__(self) -> int:
        return len(self.log_density)

    @property
    def rank(self) -> np.ndarray:
        """The rank of each item, from 1 for the lowest `log_density`: (N,)."""
        return self.log_density.argsort(kind="stable").argsort() + 1

    def to_frame(self) -> "pd.DataFrame":
        """Make the table that the command writes, with a row for each item.

        A key that has the name of one of the other columns gets the prefix `input_`.
        """
        import pandas as pd  # Only tables wait for it.

        names = ["log_density", "bits_per_dim", "std_error"]
        names += [] if self.keys is None else ["rank", "surprising_column"]
        table = pd.DataFrame({"item": range(len(self))} | {n: getattr(self, n) for n in names})
        for name, cells in () if self.keys is None else self.keys.items():
            while name in table:
                name = f"input_{name}"
            table[name] = cells.array
        return table

    @staticmethod
    def join(parts: Sequence["Scores"]) -> "Scores":
        """Concatenate the scores of several batches."""
        columns = zip(*((p.log_density, p.bits_per_dim, p.std_error) for p in parts), strict=True)
        density, bits, error = map(np.concatenate, columns)
        terms = {name: np.concatenate([p.terms[name] for p in parts]) for name in parts[0].terms}
        if parts[0].keys is None:
            return Scores(parts[0].method, density, bits, error, terms)
        import pandas as pd

        names = np.concatenate([p.surprising_column for p in parts])
        keys = pd.concat([p.keys for p in parts])
        return Scores(parts[0].method, density, bits, error, terms, names, keys)


class ScoreBatches(NamedTuple):
    """The scores of `items` items come in `batches`, each computed when it is asked for."""

    batches: Iterator[Scores]
    items: int


@dataclass(frozen=True)
class Denoised:
    """The result of denoising is a posterior mean, with optional samples and uncertainty.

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
    """The result of filling holds the completed items and their uncertainty.

    Attributes:
        values: The items without their gaps; with `draws`, (N, draws, ...).
        uncertainty: Each value's posterior deviation, shaped as the items. It is 0 where a value
            was known, and NaN where a gap stays.
    """

    values: np.ndarray
    uncertainty: np.ndarray | None

    def __len__(self) -> int:
        return len(self.values)


class Restored(Filled):
    """The result of restoring holds the items and their uncertainty.

    Attributes:
        values: A draw or the mean for each item; with `draws` and no `mean`, (N, draws, ...).
        uncertainty: Each value's posterior deviation, shaped as the items.
    """


class DenoisingJob(Protocol):
    """A denoising job yields its results a batch at a time when it is iterated over."""

    notices: list[str]
    noise_std: float

    def __iter__(self) -> Iterator[Denoised]: ...

    def result(self) -> Denoised:
        """Denoise all items, and raise the job's notices as warnings."""

    def error(self) -> float:
        """Estimate by SURE the RMS error that is left, in the data's units.

        It is NaN if `doubt` gives a reason.
        """

    def doubt(self) -> str | None:
        """Return the reason why `error` cannot be trusted, or None if it can."""

    def write(self, paths: dict[str, Path], track: Track) -> None:
        """Write each field of `Denoised` that `paths` names."""


class FillingJob(Protocol):
    """A filling job completes `filled` missing values in `count` items."""

    notices: list[str]
    filled: int
    count: int

    def result(self) -> Any:
        """Return the items without their gaps, in a `Filled` if `uncertainty` is asked for."""

    def write(self, paths: dict[str, Path], track: Track) -> None:
        """Write each field of `Filled` that `paths` names."""


class RestoringJob(Protocol):
    """A restoring job estimates `count` items from measurements with noise of `noise_std`."""

    notices: list[str]
    count: int
    noise_std: float

    def result(self) -> Any:
        """Return the items, in a `Restored` if `uncertainty` is asked for."""

    def write(self, paths: dict[str, Path]) -> None:
        """Write each field of `Restored` that `paths` names."""


class ForecastJob(Protocol):
    """A forecast job continues `count` series by `horizon` steps, from `paths` paths each."""

    notices: list[str]
    count: int
    horizon: int
    paths: int

    def result(self) -> Any:
        """Return the forecast as a DataFrame."""

    def write(self, path: Path, track: Track) -> None: ...
