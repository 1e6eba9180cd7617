"""Bringing the shares of a table's categories in its samples to those in the data.

Over a whole solve, a network's small errors add up to shares that are off by about a hundredth.
Adding b to a category's logit multiplies its share by about exp(b), which takes that back.
"""

from collections import deque

import torch

from undiffuse.core.mixed import HOT, Mixed
from undiffuse.data.batches import spans
from undiffuse.model import Model
from undiffuse.model.generation import Generation
from undiffuse.settings import Sampling

STEPS = (0.6, 0.45, 0.3)  # Short of 1, since columns that go together correct each other too.
SHARE = 0.06  # Of the run's work.
FEWEST, MOST = 5000, 50_000  # Samples in a round. With fewer, chance outweighs the error.


def balance(model: Model, seen: int, precision: str, seed: int) -> None:
    """`seen` counts the rows of all training batches. An update costs three calls."""
    head, calls = model.denoiser, len(STEPS) * model.config.sampler.steps
    count = min(MOST, int(SHARE * 3 * seen / calls))
    if not isinstance(head, Mixed) or model.config.student or count < FEWEST:
        return
    for number, step in enumerate(STEPS, 1):
        way = Generation(model, Sampling(seed=seed ^ number << 56, precision=precision))
        ends = (deque(way.states(rows), maxlen=1)[0].x for rows in spans(count, way.batch_size))
        found = torch.stack([x[:, head.layout.numbers :].sum(0) for x in ends]).sum(0) / HOT
        head.tilt += step * ((count * head.shares + 10) / (found + 10)).log()
