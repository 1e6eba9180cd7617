"""Finely solved trajectories of the probability-flow ODE."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import scipy
import torch
from torch import Tensor

from undiffuse.core import Condition, Denoiser, Level
from undiffuse.sampling import Solver, trajectory


@dataclass(frozen=True)
class Reference:
    """N finely solved trajectories, on one grid of L levels.

    Attributes:
        ratios: The grid's falling values of sigma / alpha, (L,).
        states: x / norm at each of those levels, and then the clean end, (L + 1, N, ...).
        condition: What the denoiser was told about each trajectory.
    """

    ratios: Tensor
    states: Tensor
    condition: Condition

    @staticmethod
    @torch.no_grad()
    def solve(
        denoiser: Denoiser,
        x: Tensor,
        levels: Sequence[Level],
        solver: Solver,
        condition: Condition,
    ) -> Reference:
        """Solve a batch, and keep every state.

        Args:
            denoiser: The model.
            x: The batch at the first level, (N, ...).
            levels: L falling levels, and then the clean one.
            solver: A deterministic solver.
            condition: What the denoiser is told about each item.
        """
        path = [(x, levels[0]), *trajectory(denoiser, x, levels, solver, condition)]
        ratios = torch.stack([level.ratio for level in levels[:-1]])
        return Reference(ratios, torch.stack([x / level.norm for x, level in path]), condition)

    @staticmethod
    def join(parts: Sequence[Reference]) -> Reference:
        """Concatenate the trajectories of references on the same grid."""
        states = torch.cat([part.states for part in parts], 1)
        return Reference(
            parts[0].ratios, states, Condition.join([part.condition for part in parts])
        )

    def tensors(self) -> dict[str, Tensor]:
        """Return the named tensors that a model folder stores."""
        return {"ratios": self.ratios, "states": self.states} | self.condition.tensors()

    @staticmethod
    def from_tensors(tensors: dict[str, Tensor], device: torch.device) -> Reference:
        """Rebuild the trajectories from the result of `tensors`. The levels stay on the CPU."""
        condition = Condition.from_tensors(tensors).to(device)
        return Reference(tensors["ratios"], tensors["states"].to(device), condition)

    def __len__(self) -> int:
        return self.states.shape[1]

    def __getitem__(self, rows: slice | Tensor) -> Reference:
        return Reference(self.ratios, self.states[:, rows], self.condition[rows])

    def at(self, ratio: Tensor) -> Tensor:
        """Interpolate the states, by a cubic in the angle atan(r) through the nearest four levels.

        Args:
            ratio: A value r of sigma / alpha within the grid, a scalar.

        Returns:
            The states x / norm at that level, (N, ...).
        """
        first = int(((self.ratios > ratio).sum() - 2).clamp(0, len(self.ratios) - 4))
        angles = self.ratios[first : first + 4].atan()
        cubic = scipy.interpolate.BarycentricInterpolator(angles, torch.eye(4), rng=0)
        weights = cubic(float(ratio.atan()))
        return torch.tensordot(self.states.new_tensor(weights), self.states[first : first + 4], 1)
