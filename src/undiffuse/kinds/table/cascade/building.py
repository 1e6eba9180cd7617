"""Build a `Cascade` and its chain from a table's codec."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from undiffuse.core import Prior
from undiffuse.files.columns.column import ORDERED
from undiffuse.kinds.table.cascade.backbone import chain_width
from undiffuse.kinds.table.cascade.codec import CascadeCodec
from undiffuse.kinds.table.cascade.head import Bins, Cascade
from undiffuse.kinds.table.cascade.made import FORBIDDEN, MADE, Factor, Variable
from undiffuse.kinds.table.cascade.partition import Partition
from undiffuse.kinds.table.rules.base import Rule
from undiffuse.parts import Config
from undiffuse.recipes.heads import Adapt

# These constants are heuristic. Changing any of them changes what stored weights mean.
# (a, b): in a table of N rows, a number's state is half free of its neighbours at a + b / N rows.
TRUST = 10, 60_000
REACH = 2.2  # The bumps' centres reach this far from 0, in normal scores.
# The scales of the features. The lasso penalises a larger one less.
LINEAR, SQUARE, BUMP = 2.5, 0.4, 0.7
MOST_CELLS = 2**22  # The most pairs of atoms on which a rule is tried.


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))


def _by_state(partition: Partition, of_atoms: np.ndarray) -> np.ndarray:
    """Reorder values from the order of atoms to that of states, for a column of one variable."""
    return of_atoms[partition.atoms.state.argsort()]


def _features(partition: Partition, rows: int) -> np.ndarray:
    """Return each state's normal score, standardised value and Gaussian bumps: (K, R)."""
    shares, score = partition.shares[0], _by_state(partition, partition.scores(slice(None)))
    value = _by_state(partition, np.mean(partition.ends, 0))
    present = ~np.isnan(value)
    value = np.where(present, value - np.average(value[present], weights=shares[present]), 0)
    value = value / (np.abs(value).max() or 1)
    value = (value / (np.sqrt(shares @ value**2) or 1)).clip(-4, 4)
    centres = np.linspace(-REACH, REACH, 8 if rows < 3000 else 16)
    bumps = np.exp(-0.75 * ((score[:, None] - centres) / np.diff(centres)[0]) ** 2)
    features = (
        np.column_stack(
            [LINEAR * score, LINEAR * value / 2, LINEAR * SQUARE * score**2, BUMP * bumps]
        )
        * present[:, None]
    )
    return features - shares @ features


def _variables(partition: Partition, rows: int) -> list[Variable]:
    if partition.column.kind not in ORDERED:
        return [Variable(_tensor(shares), torch.ones(len(shares))) for shares in partition.shares]
    counts = rows * partition.shares[0]
    freedom = np.sqrt(counts / (counts + TRUST[0] + TRUST[1] / rows))
    freedom[-1] = 1 if partition.gap else freedom[-1]
    return [Variable(*map(_tensor, (counts / rows, freedom, _features(partition, rows))))]


def _compatible(codec: CascadeCodec, rule: Rule) -> np.ndarray:
    """Mark the compatible states of a rule's two columns: those with any two ends that obey it."""
    first, second = (codec.partitions[place] for place in rule.places)
    pairs = np.indices([len(first.indices), len(second.indices)]).reshape(2, -1)
    # Only two columns are read, so the rule is moved to those of a narrow array.
    narrow, met = rule.on_two_columns(), np.zeros(pairs.shape[1], bool)
    for ends in first.ends[: 1 + first.binned]:
        for other_ends in second.ends[: 1 + second.binned]:
            met |= ~narrow.broken(np.stack([ends[pairs[0]], other_ends[pairs[1]]], 1))
    table = np.zeros((len(first.shares[0]), len(second.shares[0])), bool)
    table[first.atoms.state[pairs[0, met]], second.atoms.state[pairs[1, met]]] = True
    return table


def _factors(codec: CascadeCodec) -> Iterator[Factor]:
    """Yield the factors that tie categories to their groups, and those that enforce rules."""
    for place, variables in codec.variables.items():
        if (each := codec.partitions[place]).groups:
            table = np.full([len(shares) for shares in each.shares], FORBIDDEN)
            group, member = each.indices.T
            alone = each.shares[0][group] * each.shares[1][member]
            table[group, member] = np.log(each.atoms.share / alone)
            yield Factor(variables.start, variables.start + 1, _tensor(table))
    for rule in (rule for rule in codec.rules if rule.pairwise):
        # A computed column keeps only its empty cells as they were drawn.
        sizes = [len(codec.partitions[place].indices) for place in rule.places]
        if set(rule.value_places) & set(codec.computed) or sizes[0] * sizes[1] > MOST_CELLS:
            continue
        first, second = (codec.variables[place].start for place in rule.places)
        logs = _tensor(FORBIDDEN * ~_compatible(codec, rule))
        yield Factor(first, second, logs) if first < second else Factor(second, first, logs.T)


def _bins(codec: CascadeCodec, variables: list[Variable]) -> Bins:
    fields = []
    for place in codec.variables:
        each = codec.partitions[place]
        below, shares = each.ranks
        own = np.stack([below, shares * (each.atoms.mass > 0), each.scores(slice(None))], 1)
        none = np.zeros((sum(map(len, each.shares)), 3))
        fields.append(none if each.groups else _by_state(each, own))
    low, mass, score = _tensor(np.concatenate(fields)).T.contiguous()
    return Bins(
        variable=torch.tensor([codec.variables[place].start for place in codec.binned]),
        low=low,
        mass=mass,
        score=score,
        freedom=torch.cat([variable.freedom for variable in variables]),
        shown=torch.tensor([place not in codec.computed for place in codec.owners]),
    )


def build_cascade(
    config: Config[CascadeCodec], network: nn.Module, prior: Prior, adapt: Adapt
) -> Cascade:
    """Build the head of a cascade around `network`, with a new chain."""
    codec = config.codec
    each = (_variables(codec.partitions[place], codec.rows) for place in codec.variables)
    variables = [variable for own in each for variable in own]
    width = chain_width(codec.layout, config.network["width"])
    chain = MADE(variables, list(_factors(codec)), width)
    return Cascade(network, config.span, prior, codec.layout, _bins(codec, variables), chain)
