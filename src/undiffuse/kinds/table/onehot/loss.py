"""The denoising loss for rows of numbers and one-hot categories."""

from torch import Tensor, nn

from undiffuse.core import Draws, Level
from undiffuse.core.condition import Conditioning
from undiffuse.kinds.table.onehot.head import OneHotHead
from undiffuse.objectives.levels import Levels


class OneHotLoss(nn.Module):
    """The objective that noises rows to random levels of norm 1 and takes `OneHotHead.loss`.

    Args:
        denoiser: The head to train.
        levels: The quantile function of sigma / alpha.
    """

    def __init__(self, denoiser: OneHotHead, levels: Levels) -> None:
        super().__init__()
        self.denoiser, self.levels = denoiser, levels

    def forward(
        self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float = 0.0
    ) -> Tensor:
        """Return the loss of each row of `clean`, (B, D), as (B,).

        Arguments are as in `Denoising`.
        """
        level = Level.unit(self.levels(draws.stratified().to(clean)))
        return self.denoiser.loss(clean, level.mix(clean, draws.normal(clean)), level, condition)
