"""Draw a cascade's states under conditions, by importance sampling.

A range or a set is first replaced by one value, drawn from the column's own distribution within it.
The chain is told those values and the fixed cells, and proposes the rest. It has learned that task
from only a part of its training, so each proposal is weighted by the unconditional model:

    weight = p(states) / (q(states | told) prod share(state picked from a choice))

Picking one of several by weight is sampling-importance-resampling (Rubin 1988).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.kinds.table.cascade.codec import CascadeCodec
from undiffuse.kinds.table.cascade.made import MADE, DrawnStates
from undiffuse.kinds.table.drawing.request import FREE, Request
from undiffuse.kinds.table.rules.combinations import Gap
from undiffuse.runtime.devices import send

GAP_PENALTY = -200.0  # The log-factor on a missing value in `fill`. A rule's factor overrides it.


class Proposal(NamedTuple):
    """Proposed states and their log-weights. The chain was told the `known` cells' `values`."""

    values: np.ndarray
    known: np.ndarray
    drawn: DrawnStates
    log_weight: Tensor


def _pick_from_choices(codec: CascadeCodec, request: Request, levels: np.ndarray) -> np.ndarray:
    """Return the request's values, with one from each choice at the quantile `levels`."""
    values = request.values.copy()
    for place, choice, rows in request.each_choice():
        each = codec.partitions[place]
        if len((pieces := each.within(choice)).share):
            tops = np.append(0, pieces.share.cumsum())
            targets = levels[rows, place] * tops[-1]
            chosen = np.searchsorted(tops[1:-1], targets, "right")
            position = (targets - tops[chosen]) / pieces.share[chosen]
            values[rows, place] = each.values_at(pieces, chosen, position)
    return values


def _gap_penalties(codec: CascadeCodec, chain: MADE) -> dict[int, Tensor]:
    tilts = {}
    for place, variables in codec.variables.items():
        if 0 < codec.gaps[place] < 1:
            tilts[variables.start] = chain.bias.new_zeros(chain.sizes[variables.start])
            tilts[variables.start][-1] = GAP_PENALTY
    return tilts


def _forced_gaps(codec: CascadeCodec, request: Request) -> np.ndarray:
    """Mark the free cells that a fixed cell forces to be empty.

    The chain has no factor that does this for a computed column.
    """
    due = np.zeros_like(request.fixed)
    for rule in (rule for rule in codec.rules if isinstance(rule, Gap)):
        (target, source), filled = rule.places, request.values.copy()
        filled[:, target] = 0
        due[:, target] |= request.fixed[:, source] & rule.broken(filled)
    return due & ~request.fixed & (request.chosen == FREE)


def propose(
    codec: CascadeCodec, chain: MADE, request: Request, points: np.ndarray, levels: np.ndarray
) -> Proposal:
    """Propose states for the requested rows.

    The uniform numbers `points`, (B, variables), decide the states, and `levels`, (B, columns),
    pick a value from each range or set.
    """

    def on_device(array: np.ndarray) -> Tensor:
        return send(torch.from_numpy(array), chain.bias.device)

    values, limited = _pick_from_choices(codec, request, levels), request.chosen != FREE
    values[due := _forced_gaps(codec, request)] = np.nan
    known = (request.fixed | limited | due) & codec.has_state(values)
    states, told = (
        on_device(codec.states(codec.locate(values).atom)),
        on_device(known[:, codec.owners]),
    )
    uniform = on_device(points.astype(np.float32))
    drawn = chain.draw(states, told, uniform, _gap_penalties(codec, chain) if request.whole else {})
    shares = chain.shares[drawn.states + chain.starts].log() * on_device(limited[:, codec.owners])
    proposed = (drawn.log_probability * ~told + shares).sum(1)
    return Proposal(values, known, drawn, chain.log_probability(drawn.states).sum(1) - proposed)
