"""Inexact ways to make a solver's calls cheaper, among which a calibration chooses."""

from dataclasses import dataclass

from torch import Tensor

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.runtime.requests import Request, requesting


@dataclass(frozen=True)
class Shortcuts:
    """A choice of shortcuts. The first two affect only published networks.

    Attributes:
        bfloat16: Whether the network computes in bfloat16.
        int8: Whether its wide convolutions compute in 8-bit integers.
        unguided_below: The sigma / alpha below which a call leaves guidance out (Kynkäänniemi et
            al. 2024, arXiv:2404.07724).
    """

    bfloat16: bool = False
    int8: bool = False
    unguided_below: float = 0.0

    def __str__(self) -> str:
        named = {
            "bfloat16": self.bfloat16,
            "int8 convolutions": self.int8,
            "a guidance interval": self.unguided_below,
        }
        return ", ".join(name for name, taken in named.items() if taken)


class WithShortcuts(Denoiser):
    """A denoiser that takes shortcuts.

    Args:
        guided: The denoiser with its guidance, if it has any.
        plain: The same without guidance.
        shortcuts: The shortcuts to take.
    """

    def __init__(self, guided: Denoiser, plain: Denoiser, shortcuts: Shortcuts) -> None:
        super().__init__(guided.span, guided.prior)
        self.guided, self.plain, self.shortcuts = guided, plain, shortcuts

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the pair for x, (B, ...), at one level for the whole batch."""
        taken = self.shortcuts
        denoiser = self.plain if level.ratio < taken.unguided_below else self.guided
        with requesting(Request(taken.bfloat16, taken.int8)):
            return denoiser(x, level, condition)
