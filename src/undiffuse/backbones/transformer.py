"""Two presets of the built-in diffusion transformer."""

import math
from typing import ClassVar

from torch import nn

from undiffuse.backbones.base import Arguments
from undiffuse.backbones.built_in import BuiltIn
from undiffuse.nets import Transformer
from undiffuse.parts.layout import Layout


def _tokens(layout: Layout, patch: int) -> int:
    return math.prod(math.ceil(side / patch) for side in layout.spatial)


class TransformerBackbone(BuiltIn):
    """This backbone builds a transformer on the finest patches within `most_tokens`."""

    name = "transformer"
    blocks: ClassVar[int] = 4
    most_tokens: ClassVar[int] = 64

    def _patch(self, layout: Layout) -> int:
        sides = range(1, max(layout.spatial) + 1)
        return next(side for side in sides if _tokens(layout, side) <= self.most_tokens)

    def entering(self, layout: Layout) -> int:
        super().entering(layout)  # It refuses vectors.
        return layout.channels * self._patch(layout) ** len(layout.spatial)

    def arguments(self, layout: Layout, width: int) -> Arguments:
        shape = {"channels": layout.channels, "spatial": list(layout.spatial)}
        return shape | {"patch": self._patch(layout), "width": width, "blocks": self.blocks}

    def multiplications(self, layout: Layout, width: int) -> float:
        tokens = _tokens(layout, self._patch(layout))
        return self.blocks * tokens * width * (12 * width + 2 * tokens)

    def captioned(self, arguments: Arguments, size: int) -> Arguments:
        return arguments | {"text": size}

    def augmented(self, arguments: Arguments, size: int) -> Arguments:
        return arguments | {"transform": size}

    def build(self, arguments: Arguments) -> nn.Module:
        return Transformer(**arguments)


class LargeTransformer(TransformerBackbone):
    """A transformer of DiT-L's shape (Peebles and Xie 2023, arXiv:2212.09748, table 1)."""

    blocks, most_tokens, fixed_width = 24, 256, 1024


SMALL, LARGE = TransformerBackbone(), LargeTransformer()
