"""A teacher's samples, as many as a share of the budget pays for."""

from collections import deque
from dataclasses import replace

import torch

from undiffuse.core import CLEAN, Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.core.flowmap import ladder
from undiffuse.data.batches import spans
from undiffuse.model.generation import Generation
from undiffuse.sampling import DEIS, solve
from undiffuse.workflows.gauge import FEWEST
from undiffuse.workflows.material import MOST_POOLED, Pool, hidden

ROUGH_CALLS = 10  # For samples that are only learned from.


def _joined(parts: list[Pool]) -> Pool:
    items, labels = zip(*parts, strict=True)
    return torch.cat(items), None if labels[0] is None else torch.cat(labels)


class Pools:
    """The whole budget could call the teacher on `calls` items."""

    def __init__(self, way: Generation, calls: float) -> None:
        self.way, self._calls, self._layout = way, calls, way.model.codec.layout

    def _batches(self, share: float, calls: int, most: int = 2**17) -> list[range]:
        afforded = int(share * self._calls / calls / (1 + bool(self.way.guidance)))
        count = max(FEWEST, min(most, MOST_POOLED // self._layout.size, afforded))
        return [*spans(count, self.way.batch_size)]

    def samples(self, share: float, most: int = 2**17, rough: bool = True) -> Pool:
        way, parts = self.way, []
        if rough:
            steps = ROUGH_CALLS if self._layout.spatial else None
            way = Generation(
                way.model, replace(way.asked, steps=steps, seed=way.asked.seed ^ 3 << 61)
            )
        for rows in self._batches(share, len(way.solvers), most):
            (end,) = deque(way.states(rows), maxlen=1)
            parts.append((end.x, way.start(rows)[1]))
        return _joined(parts)

    @torch.no_grad()
    def pairs(self, share: float, prior: Spectrum, span: Span) -> Pool:
        """Starts from the student's prior, and where the teacher's ODE takes them."""
        places, parts = torch.linspace(1, 0.1, ROUGH_CALLS, dtype=torch.float64), []
        levels = [*(ladder(place, span) for place in places), CLEAN]
        for rows in self._batches(share, ROUGH_CALLS):
            z, labels, draws = self.way.start(rows)
            x, labels = prior.colour(z, levels[0]), hidden(labels, draws)
            end = solve(self.way.guided, x, levels, DEIS(), labels)
            parts.append((torch.stack([x, end], 1), labels))
        return _joined(parts)
