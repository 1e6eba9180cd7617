"""Giving a model with transforms a linear codec, for denoising.

Noise is added in the data's units, and not to the transformed values.
"""

from dataclasses import replace

import torch
from torch import Tensor

from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.physical.in_data_units import InDataUnits
from undiffuse.parts import ModelParts

QUANTILES = 256  # The number of Gaussian quantiles from which the data's mean and scale are found.


def with_linear_codec(model: ModelParts[ArrayCodec]) -> ModelParts[ArrayCodec]:
    """Return the model under a linear codec. `InDataUnits` takes over any nonlinear transform."""
    codec = model.codec
    linear = replace(codec, transforms=[each.without_curve() for each in codec.transforms])
    if not codec.is_nonlinear:
        return ModelParts(replace(model.config, codec=linear), model.denoiser, model.attachments)
    quantiles = torch.special.ndtri((torch.arange(QUANTILES).double() + 0.5) / QUANTILES)
    spatial = [1] * len(codec.layout.spatial)
    typical = codec.decode_tensor(
        quantiles.reshape(-1, 1, *spatial).expand(-1, len(codec.low), *spatial)
    )
    scale = float(typical.var(0).mean().sqrt())
    offset = typical.mean(0).ravel().tolist()
    linear = replace(linear, offset=offset, scale=[scale] * len(codec.low))

    def transform(y: Tensor) -> Tensor:
        return codec.encode_tensor(linear.decode_tensor(y))

    def inverse(x: Tensor) -> Tensor:
        return linear.encode_tensor(codec.decode_tensor(x))

    denoiser = InDataUnits(model.require_score("Denoising"), transform, inverse).to(model.device)
    return ModelParts(replace(model.config, codec=linear), denoiser, model.attachments)
