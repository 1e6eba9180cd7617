"""All levels and weights at once, by gradient descent on the distance at the end point.

Least squares aims each step at the reference's own state. The input that serves the later steps
best lies a little elsewhere, and only a gradient through the denoiser can tell where.
"""

import torch
from torch import Tensor, nn

from undiffuse.core import Denoiser, Level
from undiffuse.runtime.devices import widest
from undiffuse.sampling import solve
from undiffuse.sampling.calibrated import Calibration
from undiffuse.sampling.calibration.reference import Reference
from undiffuse.sampling.calibration.regression import Fit

# Both are hand-set scales of parameters, so they act as learning rates: more adapts sooner, and
# follows the noise of a few trajectories further.
LEVEL_UNIT = 0.1  # Of a level's shift, in log(sigma / alpha).
BAND_UNIT = 0.1  # Of the change in one band alone, against the change that all bands share.


def distances(denoiser: Denoiser, calibration: Calibration, reference: Reference) -> Tensor:
    """Run a calibrated solver from the reference's starts, and measure its error at the end.

    Args:
        denoiser: The model.
        calibration: The solver.
        reference: N finely solved trajectories.

    Returns:
        The mean squared distance of each, (N,).
    """
    levels = calibration.levels(Level.unit(reference.ratios[0]))
    end = solve(denoiser, reference.states[0], levels, calibration.solvers(), reference.condition)
    return (end - reference.states[-1]).square().flatten(1).mean(1)


class Refinement(nn.Module):
    """An objective whose parameters are changes to a fit, in units that make them comparable.

        weights = fitted weights + units (common + BAND_UNIT per_band),
        ratios = fitted ratios exp(LEVEL_UNIT shifts).

    The shifts move only the levels that the denoiser is told: the states follow from the weights.
    The common change is shared by all bands, and so is learned from far more values.

    Args:
        fit: The least-squares fit to start from, with its units.
        denoiser: The model that the solver calls.
    """

    def __init__(self, fit: Fit, denoiser: Denoiser) -> None:
        super().__init__()
        self.fit, self.denoiser = fit, denoiser
        ratios, device = fit.calibration.ratios, fit.units[0].device
        self.shifts = nn.Parameter(torch.zeros_like(ratios, dtype=widest(device), device=device))
        self.per_band = nn.ParameterList(torch.zeros_like(units[:, :, :1]) for units in fit.units)
        self.common = nn.ParameterList(torch.zeros_like(units[0, :, :1]) for units in fit.units)

    def calibration(self) -> Calibration:
        """Apply the present changes to the fit. The result is differentiable in them."""
        start = self.fit.calibration
        steps = zip(start.weights, self.fit.units, self.per_band, self.common, strict=True)
        weights = [
            fitted + (units @ (BAND_UNIT * per_band + common))[..., 0].T
            for fitted, units, per_band, common in steps
        ]
        shifts = self.shifts.cpu().double()  # As the levels of every grid are.
        if not self.fit.units[0].any():  # A jump that is not fitted holds only for its own level.
            shifts = torch.cat([shifts.new_zeros(1), shifts[1:]])
        ratios = (start.ratios * (LEVEL_UNIT * shifts).exp()).clamp(*self.denoiser.span)
        return Calibration(start.bands, ratios, weights)

    def forward(self, reference: Reference, progress: float) -> Tensor:
        """Give the loss (N,) of each trajectory of `reference`, at any `progress`.

            loss = sqrt(mean squared distance / the fit's error^2 + 0.1)

        The root keeps the few trajectories that change course from drowning the rest. The hand-set
        0.1 bounds its slope near 0.
        """
        squares = distances(self.denoiser, self.calibration(), reference)
        return (squares / self.fit.error**2 + 0.1).sqrt()
