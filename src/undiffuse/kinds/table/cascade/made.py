"""MADE, a masked autoregressive network for the discrete states of a row."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, linear, silu

from undiffuse.nets.layers import zeroed

BLOCKS = 2
FORBIDDEN = -1e4  # A log-factor that leaves a state no probability, unless all have it.


def sum_embeddings(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Sum rows of an embedding table, (T, W), with indices and weights (B, V), to (B, W)."""
    if table.device.type == "cpu":
        return embedding_bag(rows, table, per_sample_weights=weights.to(table), mode="sum")
    return table.new_zeros(len(rows), len(table)).scatter_(1, rows, weights.to(table)) @ table


class Variable(NamedTuple):
    """A discrete variable with K states.

    Attributes:
        shares: Each state's share of the data: (K,).
        freedom: The scale of each state's own weights: (K,).
        features: For ordered states, the features through which they share weights: (K, R).
    """

    shares: Tensor
    freedom: Tensor
    features: Tensor | None = None


class Factor(NamedTuple):
    """A fixed log-factor, (K first, K second), between a variable and a later one."""

    first: int
    second: int
    table: Tensor


class DrawnStates(NamedTuple):
    """The result of `MADE.draw`.

    Attributes:
        states: The index of each variable's state: (B, V).
        leftover: Where each uniform number fell within its state's interval, which is uniform
            again: (B, V).
        log_probability: The log-probability with which each state was drawn: (B, V).
    """

    states: Tensor
    leftover: Tensor
    log_probability: Tensor


class _Block(nn.Module):
    """A gated residual block, h + output(silu(gate(h)) value(h)), that starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.value = nn.Linear(width, width), nn.Linear(width, width)
        self.output = zeroed(nn.Linear(width, width, bias=False))

    def forward(self, hidden: Tensor, mask: Tensor, kept: Tensor | float) -> Tensor:
        """Apply the block to all units, (B, W), using only the weights that `mask` allows."""
        gate, value = (linear(hidden, f.weight * mask, f.bias) for f in (self.gate, self.value))
        return hidden + linear(silu(gate) * value * kept, self.output.weight * mask)

    def first(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Apply the block to the first n units alone, (B, n), which depend on no others."""
        own = slice(hidden.shape[1])
        gate, value, output = (
            f.weight[own, own] * mask[own, own] for f in (self.gate, self.value, self.output)
        )
        gated = silu(linear(hidden, gate, self.gate.bias[own]), inplace=True)
        return hidden.addmm(gated.mul_(linear(hidden, value, self.value.bias[own])), output.T)

    def extend(self, hidden: Tensor, units: Tensor, new: slice) -> Tensor:
        """Apply the block to the `new` units alone, in layout (W, B).

        `units` holds the gated products so far, and is extended in place.
        """
        weight = torch.cat([f.weight[new, : new.stop] for f in (self.gate, self.value)])
        shift = torch.cat([f.bias[new, None] for f in (self.gate, self.value)])
        gate, value = torch.addmm(shift, weight, hidden[: new.stop]).chunk(2)
        units[new] = silu(gate) * value
        return hidden[new].addmm(self.output.weight[new, : new.stop], units[: new.stop])


class MADE(nn.Module):
    """An autoregressive model of V discrete variables, any of which may be given ("told").

        p(s | told) = prod_v softmax(log share + factors + F_v(s_1 ... s_{v-1}, told))[s_v]

    A hidden unit of degree d sees only the first d variables, and F_v only units of degree below v
    (Germain, Gregor, Murray and Larochelle 2015, arXiv:1502.03509). So one pass scores a whole row,
    and a draw computes each unit once. All units see the states that are told. The blocks are
    residual, and gated as in Shazeer 2020, arXiv:2002.05202. F starts at zero.

    A state's weights are its own, times its `freedom`, plus a linear map of its `features`.

    Args:
        variables: The variables in the order in which they are drawn. They have T states in all.
        factors: Fixed log-factors on pairs of variables, such as forbidden combinations.
        width: The number of hidden units, W.
    """

    owner: Tensor
    starts: Tensor
    degree: Tensor
    shares: Tensor
    freedom: Tensor
    features: Tensor

    def __init__(
        self, variables: Sequence[Variable], factors: Sequence[Factor], width: int
    ) -> None:
        super().__init__()
        count, self.sizes = len(variables), [len(variable.shares) for variable in variables]
        bounds = list(accumulate(self.sizes, initial=0))
        self.spans = [slice(*ends) for ends in pairwise(bounds)]
        plain = width // 6  # These units see only what is told.
        spread = 1 + torch.arange(width - plain) * (count - 1) // (width - plain)
        degree = torch.cat([torch.zeros(plain, dtype=torch.long), spread.clamp(max=count - 1)])
        self.ends = [int((degree <= place).sum()) for place in range(count)]

        self.featured = [variable.features is not None for variable in variables]
        blocks = [v.features for v in variables if v.features is not None] or [torch.zeros(0, 1)]
        constants = {
            "owner": torch.arange(count).repeat_interleave(torch.tensor(self.sizes)),
            "starts": torch.tensor(bounds[:-1]),
            "degree": degree,
            "shares": torch.cat([variable.shares for variable in variables]),
            "freedom": torch.cat([variable.freedom for variable in variables]),
            "features": torch.cat(blocks),
        }
        self.pairs = [(factor.first, factor.second) for factor in factors]
        constants |= {f"factor_{i}": factor.table for i, factor in enumerate(factors)}
        for name, tensor in constants.items():
            self.register_buffer(name, tensor, persistent=False)

        # Each holds three sets of weights: for an earlier state, for a told state, and for a logit.
        self.own = nn.Parameter(torch.empty(bounds[-1], 3 * width))
        self.shared = nn.Parameter(torch.empty(len(blocks), self.features.shape[1], 3 * width))
        for weights, scale in (self.own, 0.4), (self.shared, 0.3):
            nn.init.normal_(weights, std=scale / count**0.5)
            nn.init.zeros_(weights[..., 2 * width :])
        self.rest = nn.Parameter(torch.zeros(width))
        self.bias = nn.Parameter(torch.zeros(bounds[-1]))
        self.blocks = nn.ModuleList(_Block(width) for _ in range(BLOCKS))

    def _tables(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each state's weights as an earlier state, as a told state, and for its logit."""
        blocks = self.features.split([*compress(self.sizes, self.featured)])
        mapped = map(torch.mm, blocks, self.shared.unbind())
        smooth = torch.cat(
            [
                next(mapped) if featured else self.own.new_zeros(size, self.own.shape[1])
                for size, featured in zip(self.sizes, self.featured, strict=True)
            ]
        )
        before, told, output_weights = smooth.addcmul(self.own, self.freedom[:, None]).chunk(3, 1)
        later = self.degree > self.owner[:, None]
        return (
            before * later,
            told.contiguous(),
            output_weights * ~later * (4 / len(self.degree) ** 0.5),
        )

    def _factors(self, place: int, states: Tensor, seen: Tensor, told: Tensor) -> list[Tensor]:
        """Return a variable's log-factors, (B, K), from earlier states and later told ones."""
        found = []
        for number, (first, second) in enumerate(self.pairs):
            if place == second:
                table = self.get_buffer(f"factor_{number}")
                found.append(table[states[:, first]] * seen[:, first, None])
            elif place == first:
                table = self.get_buffer(f"factor_{number}").T
                found.append(table[states[:, second]] * told[:, second, None])
        return found

    def forward(
        self, states: Tensor, seen: Tensor, told: Tensor, kept: Tensor | None = None
    ) -> Tensor:
        """Return each state's log-probability, given the row's earlier states and its told ones.

        Args:
            states: The index of each variable's state: (B, V).
            seen: A mask of the variables that later ones may depend on: (B, V).
            told: A mask of the variables that all may depend on: (B, V).
            kept: Factors on the blocks' units, for dropout: (B, BLOCKS, W).

        Returns:
            The log-probabilities: (B, T).
        """
        before, told_weights, output_weights = self._tables()
        rows, mask = states + self.starts, self.degree[:, None] >= self.degree
        hidden = (
            sum_embeddings(before, rows, seen)
            + sum_embeddings(told_weights, rows, told)
            + self.rest
        )
        for number, block in enumerate(self.blocks):
            hidden = block(hidden, mask, 1.0 if kept is None else kept[:, number])
        logits = linear(hidden, output_weights, self.bias + self.shares.log()).split(self.sizes, 1)
        return torch.cat(
            [
                sum(self._factors(place, states, seen, told), own).log_softmax(1)
                for place, own in enumerate(logits)
            ],
            1,
        )

    @torch.no_grad()
    def conditionals(
        self, states: Tensor, told: Tensor, groups: Sequence[slice]
    ) -> Iterator[Tensor]:
        """Yield each variable's log-probabilities, (B, K), given the other told states.

        Args:
            states: The index of each variable's state: (B, V).
            told: A mask of the known variables: (B, V).
            groups: For each variable, the variables of its column. The later of those are hidden.
        """
        before, told_weights, output_weights = self._tables()
        rows, mask = states + self.starts, self.degree[:, None] >= self.degree
        whole = (
            sum_embeddings(before, rows, told)
            + sum_embeddings(told_weights, rows, told)
            + self.rest
        )
        bias = self.bias + self.shares.log()
        for place, (span, end, group) in enumerate(zip(self.spans, self.ends, groups, strict=True)):
            own, others = slice(place, group.stop), told.clone()
            hidden = (whole - sum_embeddings(told_weights, rows[:, own], told[:, own]))[:, :end]
            others[:, own] = False
            for block in self.blocks:
                assert isinstance(block, _Block)
                hidden = block.first(hidden, mask)
            logits = linear(hidden, output_weights[span, :end], bias[span])
            yield sum(self._factors(place, states, others, others), logits).log_softmax(1)

    def _logits(self, states: Tensor, told: Tensor) -> Iterator[Tensor]:
        """Yield each variable's logits, (K, B).

        A state is read only after its logits are yielded.
        """
        before, told_weights, output_weights = self._tables()
        seen, bias = torch.ones_like(told), self.bias + self.shares.log()
        # Units run down the first axis, so that those of one degree lie together.
        stream = self.rest.new_empty(1 + BLOCKS, len(self.rest), len(states))
        units, stream[0] = torch.empty_like(stream[1:]), self.rest[:, None]
        if told.any():
            stream[0] += sum_embeddings(told_weights, states + self.starts, told).T
        for place, (first, end) in enumerate(pairwise([0, *self.ends])):
            new, span = slice(first, end), self.spans[place]
            if place and first < end:
                earlier = states[:, :place] + self.starts[:place]
                stream[0, new] += sum_embeddings(
                    before[:, new].contiguous(), earlier, seen[:, :place]
                ).T
            for number, block in enumerate(self.blocks if first < end else ()):
                assert isinstance(block, _Block)
                stream[number + 1, new] = block.extend(stream[number], units[number], new)
            logits = torch.addmm(bias[span, None], output_weights[span, :end], stream[-1, :end])
            yield sum((factor.T for factor in self._factors(place, states, seen, told)), logits)

    @torch.no_grad()
    def log_probability(self, states: Tensor) -> Tensor:
        """Return each state's log-probability, (B, V), with nothing told.

        The result equals that of `forward`, at half the cost.
        """
        each = zip(
            self._logits(states, torch.zeros_like(states, dtype=torch.bool)), states.T, strict=True
        )
        return torch.cat([logits.log_softmax(0).gather(0, own[None]) for logits, own in each]).T

    @torch.no_grad()
    def draw(
        self, states: Tensor, told: Tensor, uniform: Tensor, tilts: dict[int, Tensor]
    ) -> DrawnStates:
        """Draw the states that are not told, each by the inverse of its distribution function.

        Args:
            states: The state indices, of which only the told ones matter: (B, V).
            told: A mask of the told variables: (B, V).
            uniform: A number from 0 to 1 for each variable: (B, V).
            tilts: A log-factor on each state, (K,), for some variables, keyed by their index.
        """
        states, leftovers, chances = states.clone(), [], []
        for place, own in enumerate(self._logits(states, told)):
            logits = own + tilts[place][:, None] if place in tilts else own
            # The clamp avoids denormal numbers.
            odds = (logits - logits.amax(0)).clamp_(min=-60).exp_()
            tops = odds.cumsum(0)
            level = uniform[:, place].clamp(1e-9, 1 - 1e-7) * tops[-1]
            chosen = (tops[:-1] < level).sum(0, keepdim=True, dtype=torch.int16).long()
            above = (tops.gather(0, chosen) - level) / odds.gather(0, chosen)
            leftovers.append(1 - above.clamp(0, 1))
            chances.append(odds.gather(0, chosen) / tops[-1])
            states[:, place] = states[:, place].where(told[:, place], chosen[0])
        return DrawnStates(states, torch.cat(leftovers).T, torch.cat(chances).T.log())
