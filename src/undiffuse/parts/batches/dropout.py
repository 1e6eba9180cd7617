"""Condition dropout, so that a model also works without its condition and can be guided."""

from collections.abc import Callable

from torch import Tensor

from undiffuse.core import Condition

HIDDEN = 0.1  # The dropout rate of Ho and Salimans 2022, arXiv:2207.12598.


def drop_out(condition: Condition, uniform: Callable[[], Tensor]) -> Condition:
    """Take the whole condition from some items, and if it has several parts, each from some more.

    `uniform` draws a number in [0, 1) for each item. Known cells stay, as they are drawn at random.
    """
    names = [name for name in condition.parts if name != "cells"]
    if not names:
        return condition
    condition = condition.without(**dict.fromkeys(names, uniform() < HIDDEN))
    if len(names) > 1:
        condition = condition.without(**{name: uniform() < HIDDEN for name in names})
    return condition
