"""Correct a cascade so that the states' shares in its samples match those in the data.

The prior on the weights, and the redrawing of rows, leave the shares a little off. Adding b to a
state's logit multiplies its share by about exp(b), which undoes that.
"""

from collections.abc import Callable

import numpy as np
import torch

from undiffuse.kinds.table.cascade.codec import CascadeCodec
from undiffuse.parts import ModelParts

# The steps are below 1, since correlated columns also correct each other.
STEPS = (0.6, 0.5, 0.4, 0.3)
SHARE = 0.04  # The share of the run's work that balancing may take.
# The samples in one round. With fewer, sampling noise outweighs the error.
FEWEST, MOST = 2**11, 2**15


def balance(
    model: ModelParts[CascadeCodec], seen: int, sampling: Callable[[int, int], np.ndarray]
) -> None:
    """Shift the chain's biases until the states' shares in samples match the data's.

    `seen` counts the rows of all training batches, and `sampling(round, count)` returns a round's
    accepted rows.
    """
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
