"""Finely solved trajectories of the probability-flow ODE."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from scipy.interpolate import BarycentricInterpolator
from torch import Tensor

from undiffuse.core import Denoiser, Level
from undiffuse.sampling import Solver, trajectory


@dataclass(frozen=True)
class Reference:
    """`states` (L + 1, N, ...) holds x / norm at the L falling `ratios`, and then the end."""

    ratios: Tensor
    states: Tensor
    labels: Tensor | None = None

    @staticmethod
    @torch.no_grad()
    def solve(
        denoiser: Denoiser,
        x: Tensor,
        levels: Sequence[Level],
        solver: Solver,
        labels: Tensor | None,
    ) -> Reference:
        path = [(x, levels[0]), *trajectory(denoiser, x, levels, solver, labels)]
        ratios = torch.stack([level.ratio for level in levels[:-1]])
        return Reference(ratios, torch.stack([x / level.norm for x, level in path]), labels)

    @staticmethod
    def join(parts: Sequence[Reference]) -> Reference:
        labels = [part.labels for part in parts if part.labels is not None]
        states = torch.cat([part.states for part in parts], 1)
        return Reference(parts[0].ratios, states, torch.cat(labels) if labels else None)

    def __len__(self) -> int:
        return self.states.shape[1]

    def __getitem__(self, rows: slice | Tensor) -> Reference:
        labels = None if self.labels is None else self.labels[rows]
        return Reference(self.ratios, self.states[:, rows], labels)

    def at(self, ratio: Tensor) -> Tensor:
        """x / norm at any level between, by the cubic in the angle through the nearest four."""
        first = int(((self.ratios > ratio).sum() - 2).clamp(0, len(self.ratios) - 4))
        angles = self.ratios[first : first + 4].atan()
        weights = BarycentricInterpolator(angles, torch.eye(4), rng=0)(float(ratio.atan()))
        return torch.tensordot(self.states.new_tensor(weights), self.states[first : first + 4], 1)
