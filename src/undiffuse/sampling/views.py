"""One denoiser's estimates of a frame from several views of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.core.condition import Condition, Conditioning
from undiffuse.core.conditioning import map_items


class View(NamedTuple):
    """A symmetry and a shift under which a denoiser sees a frame.

    Attributes:
        transform: 1 for each axis that is mirrored, and then for a swap of the last two. It is what
            the network is told. If it is empty, nothing is done or told.
        shift: How many values are then left off the start of each axis.
    """

    transform: tuple[int, ...]
    shift: tuple[int, ...]

    def _steps(self) -> list[Callable[[Tensor], Tensor]]:
        """Return the mirroring and the swap of axes, each of which is its own inverse."""
        axes = len(self.shift)
        mirrored = [axis for axis, done in enumerate(self.transform[:axes], 2) if done]
        return [lambda x: x.flip(mirrored), lambda x: x.mT if any(self.transform[axes:]) else x]

    def apply(self, x: Tensor) -> Tensor:
        """Return frames, (B, C, *spatial), as they are seen in this view."""
        mirror, swap = self._steps()
        return swap(mirror(x))[:, :, *(slice(start, None) for start in self.shift)]

    def undo(self, x: Tensor) -> Tensor:
        """Undo `apply`, with zeros for what was left off."""
        mirror, swap = self._steps()
        return mirror(swap(pad(x, [side for n in reversed(self.shift) for side in (n, 0)])))


def views(axes: int, transforms: int, count: int = 8, period: int = 4) -> list[View]:
    """List views whose symmetries and shifts differ as much as can be. The first is plain.

    Args:
        axes: The number of the grid's axes.
        transforms: The length of the vector that the network is told, or 0.
        count: How many views there are.
        period: The shift under which the network is equivariant.
    """
    found = []
    for number in range(count):
        bits = [(number >> place) & 1 for place in range(3)]
        transform = (*bits, sum(bits) % 2)[:transforms]
        shift = (number // 2, number + number // 4, number + number // 2)[:axes]
        found.append(View(transform, tuple(step % period for step in shift)))
    return found


class SelfEnsemble(Denoiser):
    """The mean of a fully convolutional denoiser's estimates, over views of the whole frame.

        clean = mean over views T of T^-1 inner(T x)

    A network's errors follow its orientation and its grid of patches, so they partly cancel. This
    is the geometric self-ensemble of Lim et al. 2017, arXiv:1707.02921, with shifts as well.

    Args:
        inner: A denoiser that takes grids of any size.
        views: The views to average. The first must have no shift.
    """

    def __init__(self, inner: Denoiser, views: Sequence[View]) -> None:
        super().__init__(inner.span)
        self.inner, self.views = inner, views

    def _seen(self, x: Tensor, level: Level, condition: Conditioning, view: View) -> Tensor:
        def as_seen(part: Tensor) -> Tensor:
            return view.apply(part) if part.shape[2:] == x.shape[2:] else part

        condition = map_items(condition, as_seen, len(x))
        if view.transform:
            transform = x.new_tensor(view.transform).expand(len(x), -1)
            if isinstance(condition, Mapping):
                condition = {**condition, "transform": transform}
            else:
                condition = Condition.read(condition) | Condition.of(transform=transform)
        return self.inner(view.apply(x), level, condition).clean

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the pair for frames x, `(B, C, *spatial)`. A condition's grids cover them."""
        total, count = torch.zeros_like(x), torch.zeros_like(x[:1, :1])
        for view in self.views:
            if max(view.shift) < min(x.shape[2:]) / 2:
                clean = self._seen(x, level, condition, view)
                total = total + view.undo(clean)
                count = count + view.undo(torch.ones_like(clean[:1, :1]))
        return Prediction.from_clean(total / count, x, level)
