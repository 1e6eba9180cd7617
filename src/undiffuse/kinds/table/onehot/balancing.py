"""Bringing the shares of a table's categories in its samples to those in the data.

Over a whole solve, a network's small errors add up to shares that are off by about a hundredth.
Adding b to a category's logit multiplies its share by about exp(b), which takes that back. The
correction goes into the bias of the network's last layer, so all that the model does has it.
"""

from collections.abc import Callable

import torch

from undiffuse.kinds.table.onehot.head import HOT, OneHotHead
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Generation

STEPS = (0.6, 0.45, 0.3)  # Short of 1, since columns that go together correct each other too.
SHARE = 0.06  # Of the run's work.
FEWEST, MOST = 5000, 50_000  # Samples in a round. With fewer, chance outweighs the error.


def balance(model: ModelParts, seen: int, sampling: Callable[[int], Generation]) -> None:
    """`seen` counts the rows of all training batches, and `sampling` gives each round's samples."""
    head, sampler = model.denoiser, model.config.sampler
    assert isinstance(head, OneHotHead)
    count = min(MOST, int(SHARE * 3 * seen / (len(STEPS) * sampler.steps)))  # Calls: 3 an update.
    if not sampler.has_score or count < FEWEST:
        return
    bias = head.network.get_parameter("leave.bias").detach()
    for number, step in enumerate(STEPS, 1):
        generation = sampling(number)
        batches = map(generation.encoded, spans(count, generation.batch_size))
        found = torch.stack([x[:, head.layout.numbers :].sum(0) for x in batches]).sum(0) / HOT
        bias[head.layout.numbers :] += step * ((count * head.shares + 10) / (found + 10)).log()
