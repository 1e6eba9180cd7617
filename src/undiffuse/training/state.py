"""All that a run has learned, as one flat set of tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

Tensors = dict[str, Tensor]


def flatten(groups: dict[str, Tensors]) -> Tensors:
    """Join named groups of tensors into one set, with keys `group/key`."""
    return {
        f"{name}/{key}": tensor
        for name, tensors in groups.items()
        for key, tensor in tensors.items()
    }


def group(tensors: Tensors, name: str) -> Tensors:
    """Return the tensors that `flatten` put under `name`, by their original keys."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}


def optimiser_state(optimisers: Sequence[torch.optim.Optimizer]) -> Tensors:
    """Return the optimisers' state, with keys `optimiser/parameter/name`. Two are numbers."""
    groups = {
        f"{number}/{index}": moments
        for number, optimiser in enumerate(optimisers)
        for index, moments in optimiser.state_dict()["state"].items()
    }
    return flatten(groups)


def load_optimisers(optimisers: Sequence[torch.optim.Optimizer], tensors: Tensors) -> None:
    """Restore the state that `optimiser_state` gave.

    Learning rates stay at their peaks, from which the loop works out each iteration's. A moment
    gets its weight's layout in memory, as a fused optimiser pairs their values by place alone.
    """
    for number, optimiser in enumerate(optimisers):
        saved = group(tensors, str(number))
        indices = {key.split("/")[0] for key in saved}
        state = {int(index): group(saved, index) for index in indices}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        for weight, moments in optimiser.state.items():
            for name, moment in moments.items():
                if moment.shape == weight.shape and moment.stride() != weight.stride():
                    moments[name] = torch.empty_like(weight, dtype=moment.dtype).copy_(moment)
