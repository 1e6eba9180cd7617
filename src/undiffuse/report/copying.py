"""The test for memorisation: whether samples are copies of training items.

A near-copy is three times nearer to one training item than to any of another source (Yoon et al.
2023, "Diffusion probabilistic models generalize when they fail to memorize"). In few dimensions
that happens by chance, so it must also be nearer than 99 in 100 real items are.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.report import page
from undiffuse.report.page import Element, Section
from undiffuse.report.sets import Sets

FEWEST_HELD_OUT = 30  # With fewer, the baseline is the training items, each without itself.
KEPT, SHOWN = 6, 8  # Neighbours kept, to see past duplicates, and pairs shown.


ShowPairs = Callable[[Sets, np.ndarray, np.ndarray], list[Element]]


class Nearest(NamedTuple):
    """Each query's nearest training item, its distance, and the next distinct distance."""

    items: np.ndarray
    first: Tensor
    second: Tensor

    def copies(self, near: Tensor) -> Tensor:
        """Mask the near-copies: three times nearer than the second, and within `near`."""
        return (3 * self.first < self.second) & (self.first < near)


def nearest(sets: Sets, items: np.ndarray, owners: np.ndarray | None = None) -> Nearest:
    """Find each item's nearest training item. A source, such as a person, counts only once.

    Items that are themselves training items come with their `owners`, and are compared only with
    those of other sources.
    """
    queries, found = sets.encode(items).flatten(1).double(), items.copy()
    best = torch.full((len(items), KEPT), torch.inf, dtype=torch.float64)
    for batch, sources in sets.training_items():
        distances = torch.cdist(queries, sets.encode(batch).flatten(1).double())
        if owners is not None:
            distances[torch.from_numpy(owners[:, None] == sources)] = torch.inf
        least, where = distances.min(1)
        better = (least < best[:, 0]).numpy()
        found[better] = batch[where.numpy()[better]]
        starts = np.flatnonzero(np.diff(sources, prepend=np.nan))
        distances = torch.from_numpy(np.minimum.reduceat(distances.numpy(), starts, 1))
        best = torch.cat([best, distances], 1).topk(KEPT, largest=False).values
    return Nearest(
        found, best[:, 0], best.masked_fill(best < best[:, :1] + 1e-4, torch.inf).amin(1)
    )


def pairs_of_values(sets: Sets, samples: np.ndarray, nearest: np.ndarray) -> list[Element]:
    """Tabulate each sample's first values above those of its nearest training item."""
    rows = []
    for sample, item in zip(samples, nearest, strict=True):
        rows += [
            ["sample", *sample.flatten()[:12].tolist()],
            ["nearest", *item.flatten()[:12].tolist()],
        ]
    return [page.Table([], rows)]


def copying(sets: Sets, show: ShowPairs) -> Section:
    """Build the section on memorisation. `show` displays samples beside their nearest items."""
    rng, count = np.random.default_rng(sets.settings.seed), len(sets.unprompted)
    samples = nearest(sets, sets.unprompted)
    rows = sets.trained[:count]
    real = nearest(sets, sets.cropper(rows, rng), sets.owner_of(rows))
    near = real.first.where(real.first > 1e-4, real.second).nan_to_num(posinf=1.0).quantile(0.01)
    held_out = len(sets.held_out) >= FEWEST_HELD_OUT
    if held_out:
        real = nearest(sets, sets.cropper(sets.held_out[:count], rng))
    both = {"samples": samples, "real": real}
    figures = {
        "copied_fraction": {
            k: found.copies(near).double().mean().item() for k, found in both.items()
        },
        "median_distance": {k: found.first.median().item() for k, found in both.items()},
    }
    baseline = "Held-out items" if held_out else "Training items, each without itself,"
    words = (
        f"The distance is to the nearest training item. {baseline} show what happens without "
        "copying."
    )
    if not sets.is_training_data:
        words += " DATA is not the training data, so copies of that would be missed."
    if sets.cropper.crop:
        words += " Only random crops were searched, so copies can be missed."
    closest = samples.first.argsort()[:SHOWN].numpy()
    pairs = show(sets, sets.unprompted[closest], samples.items[closest])
    if not sets.settings.show_real and any(isinstance(each, page.Table) for each in pairs):
        pairs = ["With --show-real, the closest samples stand here beside their real items."]
    return Section("copying", "Does it copy?", figures, [words, page.beside(figures), *pairs])
