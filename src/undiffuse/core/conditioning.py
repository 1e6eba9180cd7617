"""How a condition of any form reaches a network, and how it is cut up with its batch.

    None              network(x, time)
    a dict            network(x, time, **condition)
    a `Condition`     as `Condition.network_inputs` says
    anything else     network(x, time, condition)

Nothing is converted, moved or checked on the way. Where a batch is split, as for gradient
accumulation, tiles or adaptive steps, these values have one entry for each item and are split too:
a tensor or an array whose first axis has the batch's length, and a list of that many strings.
Dicts, lists and tuples are searched for such values. All others are shared by the items.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from undiffuse.core.condition import Condition, Conditioning


def network_arguments(
    condition: Conditioning, dtype: torch.dtype
) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    """Return the positional and keyword arguments that follow x and time in a network's call."""
    if isinstance(condition, Condition):
        return condition.network_inputs(dtype)
    if isinstance(condition, Mapping):
        return (), condition
    return () if condition is None else (condition,), {}


def is_texts(value: object) -> bool:
    """Tell whether `value` is a list or tuple of strings, as a DataLoader makes of captions."""
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], str)


def map_items(condition: Conditioning, function: Callable[[Tensor], Tensor], count: int) -> Any:
    """Apply `function` to each value of a condition that has one entry for each item.

    Args:
        condition: A condition of any form.
        function: Picks or repeats the rows of a tensor. Strings and arrays follow what it does to
            the row numbers.
        count: The number of items in the batch.

    Returns:
        A condition of the same form.
    """

    def apply(value: Any) -> Any:
        if isinstance(value, Condition):
            return value.map(function)
        if isinstance(value, Mapping) and not isinstance(value, dict):  # A tokeniser's output.
            return map_items(dict(value), function, count)
        if isinstance(value, Tensor):
            return function(value) if value.shape[:1] == (count,) else value
        if isinstance(value, np.ndarray) and value.shape[:1] == (count,):
            return value[function(torch.arange(count)).numpy()]
        if is_texts(value) and len(value) == count:
            return [value[row] for row in function(torch.arange(count)).tolist()]
        return value

    return tree_map(apply, condition, is_leaf=is_texts)


def select(condition: Conditioning, rows: slice | Tensor, count: int) -> Any:
    """Return the condition of some `rows` of a batch of `count` items."""

    def pick(values: Tensor) -> Tensor:
        return values[rows if isinstance(rows, slice) or rows.is_cpu else rows.to(values.device)]

    return map_items(condition, pick, count)


def outside_inference(value: Any) -> Any:
    """Copy the tensors in a condition that `torch.inference_mode` made, so autograd can use them.

    Call it with that mode off. All other values stay as they are.
    """
    if isinstance(value, Condition):
        return value.map(outside_inference)
    if isinstance(value, Tensor):
        return value.clone() if value.is_inference() else value
    if isinstance(value, Mapping) and not isinstance(value, dict):  # A tokeniser's output.
        value = dict(value)
    return tree_map_only((Tensor, Condition, Mapping), outside_inference, value)


def class_labels(condition: Conditioning, like: Tensor) -> Tensor:
    """Return each item's class, or -1 for none, for code whose only condition is a class.

    Args:
        condition: The classes as a tensor, a dict or `Condition` with a `label`, or None.
        like: The batch: (B, ...).

    Returns:
        The classes: (B,).
    """
    if isinstance(condition, Mapping):
        condition = condition.get("label")
    return condition if isinstance(condition, Tensor) else Condition.read(condition).labels(like)
