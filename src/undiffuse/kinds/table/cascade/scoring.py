"""Compute the log-probability of rows under a cascade and its rules.

    log p = sum log p(state | earlier states) + sum log p(value | its bin) + gain - log accepted

The first sum is exact. `gain` is a lower bound on what the diffusion adds to values that are
uniform in their bins. A cell that a rule computes costs only the chance that it is not empty.
`accepted` is the share of rows that are not drawn again, whose probabilities then add up to one.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Draws, Part
from undiffuse.files.columns.column import ORDERED
from undiffuse.kinds.table.cascade.codec import CascadeCodec
from undiffuse.kinds.table.cascade.head import Cascade
from undiffuse.kinds.table.cascade.made import FORBIDDEN, MADE
from undiffuse.kinds.table.dependence import number_dependence
from undiffuse.kinds.table.drawing.randomness import uniform
from undiffuse.kinds.table.drawing.sampler import RowScores


@torch.no_grad()
def _state_log_probabilities(head: Cascade, cells: Part) -> tuple[np.ndarray, np.ndarray]:
    """Return log p of each variable's own state and of its last state, each (B, V)."""
    chain, states = head.chain, head.states_of(cells.values)
    assert isinstance(chain, MADE)
    seen = cells.given[:, head.layout.numbers :]
    scores = chain(states, seen, torch.zeros_like(seen))
    own, last = scores.gather(1, states + chain.starts), scores[:, chain.starts + head.sizes - 1]
    return own.cpu().numpy().astype(float), last.cpu().numpy().astype(float)


def score(
    codec: CascadeCodec, head: Cascade, values: np.ndarray, strata: int, draws: Draws
) -> RowScores:
    """Score wide rows. Each rule that a row breaks counts as a hundredth of one training row."""

    def encode() -> Tensor:
        return codec.encode_wide(values, uniform(draws, values.shape)).to(head.low.device)

    rules, stated, atom = codec.ruleset, codec.has_state(values), codec.locate(values).atom
    # A number that a list lacks gets the nearest one's state, so it never scores above that.
    stated |= ~np.isnan(values) & [column.kind in ORDERED for column in rules.columns]
    cells = codec.cells(encode(), stated, stated).cells
    assert cells is not None
    own, last = _state_log_probabilities(head, cells)
    broken = rules.rejected(values, np.zeros(values.shape, bool))
    kept = ~broken.any(0)
    total = -math.log(100 * codec.rows) * broken.sum(0) - math.log(codec.accepted) * kept
    total += kept * sum(rule.log_share(values) for rule in rules.rules)
    independent = np.zeros(len(values))
    for place, each in enumerate(codec.partitions):
        cell, variables = values[:, place], codec.variables[place]
        counted = stated[:, place] | ~np.isnan(cell)  # A gap that was never seen costs nothing.
        share = np.log(each.atoms.share[atom[:, place]])
        within = each.log_within(cell, atom[:, place], codec.rows)
        chained = own[:, variables].sum(1)
        chained = np.where(stated[:, place] & (chained > FORBIDDEN / 2), chained, share) + within
        if place in codec.computed:
            computed = kept & ~np.isnan(cell + rules.derivers[place].derived(values))
            empty = np.exp(last[:, variables.start]) * (each.gap > 0)
            chained = np.where(computed, np.log1p(-empty.clip(max=1 - 1e-9)), chained)
        total += counted * chained
        independent += counted * (share + within) * (place < rules.shown)
    strata *= any(each.binned for each in codec.partitions)
    of_numbers = number_dependence(head, cells, encode, strata, draws)
    gain, error = torch.stack(of_numbers).cpu().numpy()
    return RowScores(independent, total + gain - independent, error)


def _conditionals(
    codec: CascadeCodec, chain: MADE, values: np.ndarray, known: np.ndarray
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Yield each variable's column, its states, and its distribution given the other cells."""
    states = torch.from_numpy(codec.states(codec.locate(values).atom)).to(chain.bias.device)
    told = torch.from_numpy((known & codec.has_state(values))[:, codec.owners]).to(states.device)
    groups = [codec.variables[place] for place in codec.owners]
    yield from zip(codec.owners, states.T, chain.conditionals(states, told, groups), strict=True)


def cell_surprises(
    codec: CascadeCodec, chain: MADE, values: np.ndarray, suspect: np.ndarray
) -> np.ndarray:
    """Return each cell's -log chance of a state as unlikely as its own, given the other cells."""
    found, usable = np.zeros(values.shape), codec.has_state(values)
    for place, states, logs in _conditionals(codec, chain, values, ~suspect):
        rarer = logs <= logs.gather(1, states[:, None])
        found[:, place] -= (logs.clamp(min=-60).exp() * rarer).sum(1).log().cpu().numpy()
    rare = math.log(100 * codec.rows)
    return np.where(usable, found.clip(max=rare), rare * ~np.isnan(values))


def chances_of_gaps(
    codec: CascadeCodec, chain: MADE, values: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Return each cell's chance of being empty, given the `known` cells of its row."""
    found: dict[int, np.ndarray] = {}
    for place, _, logs in _conditionals(codec, chain, values, known):
        found.setdefault(place, logs[:, -1].exp().cpu().numpy() * (codec.gaps[place] > 0))
    return np.stack([found[place] for place in range(values.shape[1])], 1)
