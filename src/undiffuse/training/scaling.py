"""Loss scaling, which keeps small gradients from rounding to zero in float16."""

import torch
from torch import Tensor, nn

# The first two are the defaults of PyTorch's GradScaler, and the limits are hand-set.
FIRST, PATIENCE = 2.0**16, 2000
LOWEST, HIGHEST = 2.0**-8, 2.0**24


class LossScale(nn.Module):
    """A gradient scaler: the factor on the loss during a backward pass in float16.

    The factor halves when a gradient overflows, and doubles after `PATIENCE` updates in a row in
    which none does: Micikevicius et al. 2018, arXiv:1710.03740, section 3.2. Unlike PyTorch's
    GradScaler, it tells an overflow from a loss that is not finite, which no factor would mend.

    Attributes:
        factor: The present factor, a power of 2.
        streak: The number of updates since an overflow or a doubling.
    """

    factor: Tensor
    streak: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("factor", torch.tensor(FIRST))
        self.register_buffer("streak", torch.tensor(0.0))

    def adapt(self, loss: Tensor, norm: Tensor) -> Tensor:
        """Adapt to a batch's loss and gradient norm, and return whether the factor was too high."""
        overflow = loss.isfinite() & ~norm.isfinite() & (self.factor > LOWEST)
        streak = (self.streak + 1) * ~overflow
        due = streak >= PATIENCE
        self.factor.copy_((self.factor * (1 + due) / (1 + overflow)).clamp(max=HIGHEST))
        self.streak.copy_(streak * ~due)
        return overflow
