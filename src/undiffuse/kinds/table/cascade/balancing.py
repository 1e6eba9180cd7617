"""Bringing the shares of the states in a cascade's samples to those in the data.

The prior on the weights, and rows that are drawn again, leave the shares a little off. Adding b to
a state's logit multiplies its share by about exp(b), which takes that back.
"""

from collections.abc import Callable

import numpy as np
import torch

from undiffuse.kinds.table.cascade.codec import CascadeCodec
from undiffuse.parts import ModelParts

STEPS = (0.6, 0.5, 0.4, 0.3)  # Short of 1, since columns that go together correct each other too.
SHARE = 0.04  # Of the run's work.
FEWEST, MOST = 2**11, 2**15  # Samples in a round. With fewer, chance outweighs the error.


def balance(
    model: ModelParts[CascadeCodec], seen: int, sampling: Callable[[int, int], np.ndarray]
) -> None:
    """`seen` counts the rows of all training batches. `sampling` gives a round's accepted rows."""
    codec, count = model.codec, min(MOST, int(SHARE * seen / len(STEPS)) // FEWEST * FEWEST)
    bias = model.denoiser.get_parameter("chain.bias").detach()
    for number, step in enumerate(STEPS if count else (), 1):
        rows = sampling(number, count)
        states, changes = codec.states(codec.locate(rows).atom), []
        for place, variables in codec.variables.items():
            for shares, own in zip(
                codec.partitions[place].shares, states.T[variables], strict=True
            ):
                ratios = (len(rows) * shares + 5) / (np.bincount(own, minlength=len(shares)) + 5)
                changes.append(np.log(ratios) * (place not in codec.computed))
        bias += step * torch.from_numpy(np.concatenate(changes)).float().to(bias.device)
