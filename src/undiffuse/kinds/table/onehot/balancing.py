"""Correct a one-hot model so that the categories' shares in samples match those in the data.

Over a whole solve, a network's small errors add up to shares that are off by about a hundredth.
Adding b to a category's logit multiplies its share by about exp(b), which undoes that. The
correction goes into the bias of the network's last layer, so every use of the model includes it.
"""

from collections.abc import Callable

import torch

from undiffuse.kinds.table.onehot.head import HOT, OneHotHead
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Generation

STEPS = (0.6, 0.45, 0.3)  # The steps are below 1, since correlated columns also correct each other.
SHARE = 0.06  # The share of the run's work that balancing may take.
# The samples in one round. With fewer, sampling noise outweighs the error.
FEWEST, MOST = 5000, 50_000


def balance(model: ModelParts, seen: int, sampling: Callable[[int], Generation]) -> None:
    """Shift the last layer's bias until the categories' shares in samples match the data's.

    `seen` counts the rows of all training batches, and `sampling(round)` returns a round's
    generation.
    """
    head, sampler = model.denoiser, model.config.sampler
    assert isinstance(head, OneHotHead)
    # One update costs as much as three calls.
    count = min(MOST, int(SHARE * 3 * seen / (len(STEPS) * sampler.steps)))
    if not sampler.has_score or count < FEWEST:
        return
    bias = head.network.get_parameter("leave.bias").detach()
    for number, step in enumerate(STEPS, 1):
        generation = sampling(number)
        batches = map(generation.encoded, spans(count, generation.batch_size))
        found = torch.stack([x[:, head.layout.numbers :].sum(0) for x in batches]).sum(0) / HOT
        bias[head.layout.numbers :] += step * ((count * head.shares + 10) / (found + 10)).log()
