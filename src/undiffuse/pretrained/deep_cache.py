"""Reusing a diffusers U-Net's deep features from one call in the next.

They change little between nearby noise levels, so a call that takes them as they were needs only
the outermost blocks: the first on the way down, and the last two on the way up. This is DeepCache,
of Ma, Fang and Wang 2023, arXiv:2312.00858.

Both calls go to views of the U-Net, which share its layers and leave it as it is.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from undiffuse.runtime.requests import current_request

PLAIN_BLOCKS = ("DownBlock2D", "CrossAttnDownBlock2D", "UpBlock2D", "CrossAttnUpBlock2D")


class _Function(nn.Module):
    """A function in the place of a layer."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.forward = function


def _view(module: Any, **parts: Any) -> Any:
    """Return a copy of `module` in which some parts are others. A list stands for a ModuleList."""
    view = copy.copy(module)
    view._modules = dict(module._modules)
    for name, part in parts.items():
        setattr(view, name, nn.ModuleList(part) if isinstance(part, list) else part)
    return view


def _layers(block: Any, which: slice, **others: Any) -> Any:
    """Return a view of a block with only some of its residual layers, and their attentions."""
    names = [name for name in ("resnets", "attentions") if hasattr(block, name)]
    return _view(block, **{name: [*getattr(block, name)][which] for name in names}, **others)


def _keeping(unet: Any, features: dict[nn.Module, Tensor]) -> Any:
    """Return a view of the whole U-Net that leaves its deep features in `features`."""
    *coarser, finest = unet.up_blocks
    *before, layer, last = finest.resnets

    def keep(joined: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        features[unet] = joined[:, : -unet.config.block_out_channels[0]]  # The rest is the skip.
        return layer(joined, *arguments, **keywords)

    finest = _view(finest, resnets=[*before, _Function(keep), last])
    return _view(unet, up_blocks=[*coarser, finest])


def _shallow(unet: Any, deep: Tensor) -> Any:
    """Return a view of the U-Net's outermost blocks, between which `deep` stands for the rest."""

    def middle(x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        # A guided call has a double batch, with the conditional half last.
        return deep[-len(x) :] if len(x) <= len(deep) else torch.cat([deep, deep])

    return _view(
        unet,
        down_blocks=[_layers(unet.down_blocks[0], slice(1), downsamplers=None)],
        mid_block=_Function(middle),
        up_blocks=[_layers(unet.up_blocks[-1], slice(-2, None))],
    )


def as_requested(network: Any) -> Any:
    """Return the network to call: a view of a U-Net if features are requested, or else itself."""
    request = current_request()
    features = request.features
    # A view of a compiled network would not be compiled.
    if features is None or not hasattr(network, "up_blocks") or network._compiled_call_impl:
        return network
    outermost = network.down_blocks[0], network.up_blocks[-1]
    if any(type(block).__name__ not in PLAIN_BLOCKS for block in outermost):
        return network
    if request.reuse and network in features:
        return _shallow(network, features[network])
    return _keeping(network, features)
