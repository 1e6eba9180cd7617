"""All that a run has learned, as one flat set of tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

Tensors = dict[str, Tensor]


def flatten(groups: dict[str, Tensors]) -> Tensors:
    return {f"{group}/{key}": each for group, own in groups.items() for key, each in own.items()}


def group(tensors: Tensors, name: str) -> Tensors:
    own = (key for key in tensors if key.startswith(f"{name}/"))
    return {key.removeprefix(f"{name}/"): tensors[key] for key in own}


def of_optimisers(optimisers: Sequence[torch.optim.Optimizer]) -> Tensors:
    states = enumerate(optimiser.state_dict()["state"] for optimiser in optimisers)
    return flatten({f"{i}/{index}": own for i, state in states for index, own in state.items()})


def load_optimisers(optimisers: Sequence[torch.optim.Optimizer], tensors: Tensors) -> None:
    """Their learning rates stay at the peak, from which the loop works out each iteration's."""
    for number, optimiser in enumerate(optimisers):
        own = group(tensors, str(number))
        state = {int(index): group(own, index) for index in {key.split("/")[0] for key in own}}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
