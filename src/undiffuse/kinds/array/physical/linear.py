"""Giving a model with transforms a linear codec, for denoising and restoring.

Measurement noise and operators are linear in the data's units, not in the transformed values.
"""

from dataclasses import replace

import torch
from torch import Tensor

from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.physical.in_data_units import InDataUnits
from undiffuse.parts import ModelParts

STRATA = 256  # The number of Gaussian quantiles from which the data's mean and scale are found.


def with_linear_codec(model: ModelParts[ArrayCodec]) -> ModelParts[ArrayCodec]:
    """Return the model under a linear codec. `InDataUnits` takes over any nonlinear transform."""
    codec = model.codec
    plain = replace(codec, transforms=[each.without_curve() for each in codec.transforms])
    if not codec.is_nonlinear:
        return ModelParts(replace(model.config, codec=plain), model.denoiser, model.attachments)
    quantiles = torch.special.ndtri((torch.arange(STRATA).double() + 0.5) / STRATA)
    spatial = [1] * len(codec.layout.spatial)
    typical = codec.decode_tensor(
        quantiles.reshape(-1, 1, *spatial).expand(-1, len(codec.low), *spatial)
    )
    scale = float(typical.var(0).mean().sqrt())
    plain = replace(plain, offset=typical.mean(0).ravel().tolist(), scale=[scale] * len(codec.low))

    def bend(y: Tensor) -> Tensor:
        return codec.encode_tensor(plain.decode_tensor(y))

    def unbend(x: Tensor) -> Tensor:
        return plain.encode_tensor(codec.decode_tensor(x))

    denoiser = InDataUnits(model.require_score("Denoising"), bend, unbend).to(model.device)
    return ModelParts(replace(model.config, codec=plain), denoiser, model.attachments)
