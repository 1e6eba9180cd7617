"""A Gaussian's closed-form flow, and chosen draws, for the checks of flow maps."""

from torch import Tensor

from undiffuse.core import Denoiser, Draws, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.identities.bench import double
from undiffuse.oracles import Gaussian

MEAN, VARIANCES = double([0.5, -1.0]), double([2.5, 0.3])


def gaussian() -> Gaussian:
    """Build the Gaussian in the plane whose flow is `gaussian_flow`."""
    return Gaussian(MEAN, VARIANCES.diag())


def gaussian_flow(x: Tensor, level: Level, target: Level) -> Tensor:
    """Carry x (B, 2) along the exact flow of `gaussian`, which keeps each value's z-score."""
    (alpha_t, sigma_t), (alpha_s, sigma_s) = level.like(x), target.like(x)
    stretch = (alpha_s**2 * VARIANCES + sigma_s**2) / (alpha_t**2 * VARIANCES + sigma_t**2)
    return alpha_s * MEAN + stretch.sqrt() * (x - alpha_t * MEAN)


class ExactHead(Denoiser):
    """The perfectly trained head of an aimed flow map of `gaussian`.

    Like a network, it knows its target only through `gap`. Its pair mixes to x at the level of x,
    and to the exact flow at the angle that lies `gap` below.
    """

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, gap: Tensor | float = 0.0
    ) -> Prediction:
        """Give the pair for x (B, 2). With no gap it is the exact denoiser's."""
        angle = level.ratio.atan() - gap
        (alpha_t, sigma_t), (alpha_s, sigma_s) = (
            level.like(x),
            Level(angle.cos(), angle.sin()).like(x),
        )
        std_t, std_s = (
            (alpha**2 * VARIANCES + sigma**2).sqrt()
            for alpha, sigma in ((alpha_t, sigma_t), (alpha_s, sigma_s))
        )
        # The two equations are solved in a form that does not divide by the gap.
        shared = (x - alpha_t * MEAN) / std_t * (sigma_t * alpha_s + alpha_t * sigma_s)
        return Prediction(
            MEAN + VARIANCES * shared / (sigma_t * std_s + sigma_s * std_t),
            shared / (alpha_t * std_s + alpha_s * std_t),
        )


class Chosen(Draws):
    """Draws that hand an objective chosen numbers in place of random ones.

    Args:
        place: The items' places on the ladder: a number, or (B,).
        noise: Their noise, (B, ...).
        pick: The uniform numbers by which it picks their targets: a number, or (B,).
    """

    def __init__(self, place: Tensor | float, noise: Tensor, pick: Tensor | float = 0.0) -> None:
        super().__init__([0], range(len(noise)), len(noise))
        self.place, self.noise, self.pick = place, noise, pick

    def stratified(self) -> Tensor:
        """Give the places, (B,)."""
        return self.place * self.noise.new_ones(len(self.noise))

    def uniform(self) -> Tensor:
        """Give the picks, (B,)."""
        return self.pick * self.noise.new_ones(len(self.noise))

    def normal(self, like: Tensor) -> Tensor:
        """Give the noise."""
        return self.noise
