"""The network for a simulator's parameters, with its encoders of observations."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from undiffuse.nets.layers import by_name
from undiffuse.nets.mlp import MLP

SUMMARY = 32  # The length of a learned summary. All sizes here are hand-set.
MOST_CORRELATED = 8  # Trials with more values get no correlations in their summary.


class TrialsEncoder(nn.Module):
    """A permutation-invariant summary of repeated trials: (B, C, trials) to (B, size).

    It holds their means, standard deviations and correlations, and the mean of learned features of
    each trial, as in Deep Sets (Zaheer et al. 2017, arXiv:1703.06114).
    """

    pairs: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        paired = channels if channels <= MOST_CORRELATED else 0
        self.register_buffer("pairs", torch.triu_indices(paired, paired, 1), persistent=False)
        self.first, self.second = nn.Linear(2 * channels, SUMMARY), nn.Linear(SUMMARY, SUMMARY // 2)
        self.size = 3 * channels + self.pairs.shape[1] + SUMMARY // 2

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean(2, keepdim=True)
        deviation = ((x - mean).square().mean(2, keepdim=True) + 1e-8).sqrt()
        standard = (x - mean) / deviation
        correlation = (standard[:, self.pairs[0]] * standard[:, self.pairs[1]]).mean(2)
        learned = silu(self.second(silu(self.first(torch.cat([x, standard], 1).mT)))).mean(1)
        moments = torch.cat([mean, deviation, deviation.log() / 2], 1)[..., 0]
        return torch.cat([moments, torch.atanh(0.999 * correlation), learned.to(x.dtype)], 1)


class GridEncoder(nn.Module):
    """A summary of a series, an image or a volume: (B, C, *spatial) to (B, size).

    Strided convolutions halve it down to a few places. Those say where things are, and each stage's
    mean says how much there is of them. The first also gives the log power of its filters.
    """

    size = SUMMARY

    def __init__(self, channels: int, spatial: list[int]) -> None:
        super().__init__()
        convolution = [nn.Conv1d, nn.Conv2d, nn.Conv3d][len(spatial) - 1]
        kernel = 3 if spatial[1:] else 5
        widths, self.stages = [channels], nn.ModuleList()
        while not self.stages or math.prod(spatial) > 4 ** min(2, len(spatial)):
            widths.append(min(32, 16 * len(widths)))
            self.stages.append(convolution(widths[-2], widths[-1], kernel, 2, kernel // 2))
            nn.init.kaiming_normal_(self.stages[-1].get_parameter("weight"))
            spatial = [(side + 1) // 2 for side in spatial]
        self.leave = nn.Linear(
            widths[1] + sum(widths[1:]) + widths[-1] * math.prod(spatial), SUMMARY
        )

    def forward(self, x: Tensor) -> Tensor:
        means: list[Tensor] = []
        for stage in self.stages:
            x = stage(x)
            means += [] if means else [(x.flatten(2).square().mean(2) + 1e-3).log()]
            x = silu(x)
            means.append(x.flatten(2).mean(2))
        return self.leave(torch.cat([*means, x.flatten(1)], 1))


class InferenceNetwork(nn.Module):
    """An `MLP` that gets a summary of the observation both as an input and as its `vector`.

    Args:
        size: How many numbers an item holds.
        width: The hidden width.
        blocks: The number of residual blocks.
        observed: The observation's channels, and then the sizes of any axes.
        unordered: Whether the observation's one axis counts trials.
        classes: The number of classes, or 0 for no label.
        aimed: Whether it takes a flow map's `gap`.
        transform: The size of an augmentation's vector, or 0 for none.
    """

    def __init__(
        self,
        size: int,
        width: int,
        blocks: int,
        observed: list[int],
        unordered: bool = False,
        classes: int = 0,
        aimed: bool = False,
        transform: int = 0,
    ) -> None:
        super().__init__()
        self.observed, (channels, *spatial) = observed, observed
        self.encoder = (
            (TrialsEncoder(channels) if unordered else GridEncoder(channels, spatial))
            if spatial
            else None
        )
        self.summary = 1 + (self.encoder.size if self.encoder else channels)
        self.transform, told = transform, self.summary + transform
        self.mlp = MLP(size, width, blocks, classes, aimed, told, size + told)

    def summarise(self, vector: Tensor) -> Tensor:
        """Encode observations. In sampling on a CPU, equal neighbours share one encoding."""
        if self.encoder is None:
            return vector
        x, given = vector[:, :-1].unflatten(1, self.observed), vector[:, -1:]
        if self.training or torch.compiler.is_compiling() or vector.device.type != "cpu":
            summary = self.encoder(x)
        else:
            new = torch.cat([given.new_ones(1).bool(), (vector[1:] != vector[:-1]).any(1)])
            summary = self.encoder(x[new])[new.cumsum(0) - 1]
        return torch.cat([summary * given, given], 1)

    def forward(
        self,
        x: Tensor,
        time: Tensor,
        label: Tensor | None = None,
        gap: Tensor | None = None,
        *,
        vector: Tensor | None = None,
        transform: Tensor | None = None,
    ) -> Tensor:
        """Run the MLP on x. `vector` is the flat observation, and a flag that it is given."""
        label, vector, _ = by_name(label, vector, None)
        summary = (
            x.new_zeros(x.shape[0], self.summary) if vector is None else self.summarise(vector)
        )
        transform = x.new_zeros(x.shape[0], self.transform) if transform is None else transform
        summary = torch.cat([summary, transform], 1)
        # A posterior may be a hundredth of its prior's width, which bfloat16 would hardly resolve.
        with torch.autocast(x.device.type, enabled=False):
            return self.mlp(torch.cat([x, summary], 1), time, label, gap, vector=summary)
