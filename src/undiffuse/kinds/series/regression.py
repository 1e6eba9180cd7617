"""Ridge regression, whose penalty is chosen by cross-validation over blocks of time."""

from typing import NamedTuple

import torch
from torch import Tensor

FOLDS = 5
PENALTIES = (*(10 ** (k / 2) for k in range(-10, 5)), 1e9)  # Over the inputs' mean square.


class Fit(NamedTuple):
    """For each of G groups of outputs.

    Attributes:
        weights: (G, D, H).
        error: The sum of squared errors on the blocks that were left out: (G,).
        optimism: That over the errors on the rows that were fitted: (G,).
    """

    weights: Tensor
    error: Tensor
    optimism: Tensor


def ridge(x: Tensor, y: Tensor, gain: float = 0.0) -> Fit:
    """weights = (x^T x + penalty I)^-1 x^T y, with the best penalty for each group.

    Hoerl and Kennard 1970, doi:10.1080/00401706.1970.10488634.

    Args:
        x: The inputs, in order of time: (N, D).
        y: The outputs: (N, G, H).
        gain: The share of the error that a group's weights must save, or they are zero.
    """
    groups, size = y.shape[1:]
    blocks = list(zip(x.chunk(FOLDS), y.flatten(1).chunk(FOLDS), strict=True))
    grams = [(inputs.T @ inputs).double() for inputs, _ in blocks]
    moments = [(inputs.T @ outputs).double() for inputs, outputs in blocks]
    gram, moment = torch.stack(grams).sum(0), torch.stack(moments).sum(0)
    penalties = torch.tensor(PENALTIES).double() * gram.diag().mean().clamp(1e-12)
    squares = y.square().sum((0, 2)).double()

    def error(weights: Tensor, gram: Tensor, moment: Tensor) -> Tensor:
        return (weights * (gram @ weights - 2 * moment)).sum(0).view(groups, size).sum(1)

    errors = squares.repeat(len(penalties), 1)
    for own_gram, own_moment in zip(grams, moments, strict=True):
        values, basis = torch.linalg.eigh(gram - own_gram)
        rotated, tested = basis.T @ (moment - own_moment), basis.T @ own_gram @ basis
        for place, penalty in enumerate(penalties):
            weights = rotated / (values.clamp(0) + penalty)[:, None]
            errors[place] += error(weights, tested, basis.T @ own_moment)
    errors[:-1] *= 1 + gain
    best = errors.argmin(0)
    values, basis = torch.linalg.eigh(gram)
    shrunk = values.clamp(0)[:, None] + penalties[best].repeat_interleave(size)
    weights = basis @ (basis.T @ moment / shrunk)
    left_out = errors.amin(0)
    optimism = left_out / (squares + error(weights, gram, moment)).clamp(1e-12)
    return Fit(weights.view(-1, groups, size).transpose(0, 1).float(), left_out, optimism)
