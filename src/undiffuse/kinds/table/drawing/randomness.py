"""Draw random numbers for rows: quasi-random for a first attempt, and keyed for later ones."""

import copy
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from undiffuse.core import Draws, counters

# The length of one Sobol sequence, and the size of the groups of rows that are shuffled.
SEQUENCE, SHUFFLED = 2**17, 32


class AttemptDraws(Draws):
    """Random draws that depend only on a key, the row's index and the attempt's number."""

    def __init__(self, key: Sequence[int], rows: np.ndarray, attempts: np.ndarray | int) -> None:
        super().__init__(key, range(len(rows)), len(rows))
        numbers = np.array(attempts, np.int64, ndmin=1)
        self._streams = counters.hashed(counters.streams_of(key, rows), numbers)

    def uniforms(self, count: int) -> np.ndarray:
        """Return each row's next `count` uniform numbers in (0, 1), in shape (B, count)."""
        self._used += count
        return counters.uniforms(self._streams, self._used - count, count)

    def normal(self, like: Tensor) -> Tensor:
        normals = ndtri(self.uniforms(like[0].numel())).astype(np.float32)
        return torch.from_numpy(normals).reshape(like.shape).to(like)

    def uniform(self) -> Tensor:
        return torch.from_numpy(self.uniforms(1)[:, 0]).float()


def uniform(draws: Draws, shape: tuple[int, ...]) -> np.ndarray:
    """Draw uniform numbers in (0, 1), with one row for each item."""
    return torch.special.ndtr(draws.normal(torch.empty(shape, dtype=torch.float64))).numpy()


@lru_cache(maxsize=2)
def _engine(dimensions: int, seed: int, sequence: int) -> torch.quasirandom.SobolEngine:
    state = int(np.random.SeedSequence([seed, sequence]).generate_state(1)[0])
    return torch.quasirandom.SobolEngine(dimensions, scramble=True, seed=state)


def sobol_points(seed: int, rows: range, dimensions: int) -> np.ndarray:
    """Return each row's point of a scrambled Sobol sequence, in shape (B, dimensions).

    A point alone is uniform, and together they fill the cube more evenly than independent ones do,
    so a sample's shares lie nearer to the model's (Owen 1997, doi:10.1214/aos/1031594731).
    Neighbours are shuffled, or every second row would share one half of the cube.
    """
    first, last = rows.start // SHUFFLED * SHUFFLED, -(-rows.stop // SHUFFLED) * SHUFFLED
    parts = []
    for sequence in range(first // SEQUENCE, (last - 1) // SEQUENCE + 1):
        start, stop = max(0, first - sequence * SEQUENCE), min(SEQUENCE, last - sequence * SEQUENCE)
        engine = copy.copy(_engine(dimensions, seed, sequence))
        engine.quasi = engine.quasi.clone()
        engine = engine.fast_forward(start) if start else engine
        parts.append(engine.draw(stop - start, dtype=torch.float64).numpy())
    keys = AttemptDraws([seed, 9], np.arange(first, last), 0).uniforms(1).reshape(-1, SHUFFLED)
    order = (keys.argsort(1) + SHUFFLED * np.arange(len(keys))[:, None]).ravel()
    return np.concatenate(parts)[order[rows.start - first : rows.stop - first]]
