"""The denoising loss for photographs, with a perceptual term in pretrained features."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, one_hot

from undiffuse.core import Condition, Denoiser, Draws, Level
from undiffuse.core.condition import Conditioning
from undiffuse.objectives.levels import Levels

# Hand-set: the noise level below which the loss weight stops growing, as errors are invisible.
FAINT = 0.4
# Hand-set: the share of a run before the perceptual term starts. It costs as much as the network.
ONSET = 0.35
SHIFTS = 4  # The period, in pixels, of the strides of the features' first layers.


def shifted(images: Tensor, offsets: Tensor) -> Tensor:
    """Move each image, (B, C, H, W), by its own whole `offsets`, (B, 2), and repeat its edges."""
    down, across = (
        one_hot((torch.arange(n).to(offset) - offset[:, None]).clamp(0, n - 1), n).to(images)
        for n, offset in zip(images.shape[2:], offsets.T, strict=True)
    )
    return down[:, None] @ images @ across[:, None].mT


class Perceptual(nn.Module):
    """The squared error of the clean estimate D, and late in a run that of its features f_l.

        loss = (1 + 1 / max(sigma, 0.4)^2) mean (D - clean)^2
               + sum over l of mean over positions (1 - cos(f_l(D), f_l(clean)))

    The first term is EDM's, capped as in Hang et al. 2023, arXiv:2303.09556. The second is LPIPS
    (Zhang et al. 2018, arXiv:1801.03924) with even weights, used as by Lin and Yang 2024,
    arXiv:2401.00110. Its minimiser is not the posterior mean, so the term applies only to items
    whose condition holds a representation vector. The one network thus has two modes. With a
    vector it is trained for the eye. Without one it stays a plain denoiser of the data, so
    likelihoods, denoising and inpainting still have a true score.

    Both images are first shifted by the same few pixels, at random. Otherwise the network learns to
    draw a lattice that is in step with the strides of f, which takes it for texture.

    Args:
        denoiser: The denoiser to train.
        levels: The quantile function of sigma / alpha.
        features: A fixed function from a batch to its layers of features, each (B, C, ...), or
            None to leave the perceptual term out.
    """

    def __init__(
        self, denoiser: Denoiser, levels: Levels, features: Callable[[Tensor], list[Tensor]] | None
    ) -> None:
        super().__init__()
        self.denoiser, self.levels, self.features = denoiser, levels, features

    def forward(
        self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float = 0.0
    ) -> Tensor:
        """Return each item's loss, (B,). `progress` is the share of the run that is over."""
        sigma = self.levels(draws.stratified().to(clean))
        level = Level(torch.ones_like(sigma), sigma)
        estimate = self.denoiser(level.mix(clean, draws.normal(clean)), level, condition).clean
        loss = (1 + sigma.clamp(min=FAINT) ** -2) * (estimate - clean).square().flatten(1).mean(1)
        vector = Condition.read(condition).vector
        if self.features is None or vector is None or progress < ONSET:
            return loss
        offsets = torch.stack([draws.uniform(), draws.uniform()], 1).to(clean.device)
        offsets = (SHIFTS * offsets).long() - SHIFTS // 2
        with torch.no_grad():
            targets = self.features(shifted(clean, offsets))
        for layer, target in zip(self.features(shifted(estimate, offsets)), targets, strict=True):
            alike = cosine_similarity(layer.float(), target.float()).flatten(1).mean(1)
            loss = loss + vector.given[:, 0] * (1 - alike)
        return loss
