"""Ridge regression, whose penalty is chosen by cross-validation over blocks of time."""

import torch
from torch import Tensor

FOLDS = 5
PENALTIES = (*(10 ** (k / 2) for k in range(-10, 5)), 1e9)  # Relative to the inputs' mean square.


def _error_saved(
    fitted: tuple[Tensor, Tensor], tested: tuple[Tensor, Tensor], penalties: Tensor, size: int
) -> Tensor:
    """Find the squared error that each penalty saves in each group of outputs: (penalties, G).

    `fitted` and `tested` are (x^T x, x^T y) of two sets of rows. In the first one's eigenbasis the
    weights are diag(s) R, so the error is a quadratic form in the shrinkage s.
    """
    values, basis = torch.linalg.eigh(fitted[0])
    shrinkage = 1 / (values.clamp(0) + penalties[:, None])
    rotated, gram = basis.T @ fitted[1], basis.T @ tested[0] @ basis
    linear = (rotated * (basis.T @ tested[1])).unflatten(1, (-1, size)).sum(2)
    forms = (gram * (group @ group.T) for group in rotated.split(size, 1))
    squares = [(shrinkage @ form * shrinkage).sum(1) for form in forms]
    return 2 * shrinkage @ linear - torch.stack(squares, 1)


def ridge(x: Tensor, y: Tensor, gain: float = 0.0) -> Tensor:
    """Fit weights = (x^T x + penalty I)^-1 x^T y, with the best penalty for each group.

    Hoerl and Kennard 1970, doi:10.1080/00401706.1970.10488634.

    Args:
        x: The inputs, in order of time: (N, D).
        y: The outputs: (N, G, H).
        gain: The share of the error that a group's weights must save, or they are zero.

    Returns:
        The weights: (G, D, H).
    """
    groups, size = y.shape[1:]
    blocks = list(zip(x.chunk(FOLDS), y.flatten(1).chunk(FOLDS), strict=True))
    grams = [(inputs.T @ inputs).double() for inputs, _ in blocks]
    moments = [(inputs.T @ outputs).double() for inputs, outputs in blocks]
    gram, moment = torch.stack(grams).sum(0), torch.stack(moments).sum(0)
    penalties = torch.tensor(PENALTIES).double() * gram.diag().mean().clamp(1e-12)
    squares = y.square().sum((0, 2)).double()
    errors = squares.repeat(len(penalties), 1)
    for own in zip(grams, moments, strict=True):
        errors -= _error_saved((gram - own[0], moment - own[1]), own, penalties, size)
    errors[:-1] *= 1 + gain
    best = errors.argmin(0)
    values, basis = torch.linalg.eigh(gram)
    shrunk = values.clamp(0)[:, None] + penalties[best].repeat_interleave(size)
    weights = basis @ (basis.T @ moment / shrunk)
    return weights.view(-1, groups, size).transpose(0, 1).float()
