"""The default for vectors with a condition."""

from torch import nn

from undiffuse.backbones.base import Arguments, Inputs
from undiffuse.backbones.mlp import MLPBackbone
from undiffuse.errors import InputError
from undiffuse.nets.inference import Inference


class InferenceBackbone(MLPBackbone):
    """An MLP behind an encoder that suits the condition."""

    name = "inference"
    support = 4

    def conditioned(self, arguments: Arguments, inputs: Inputs) -> Arguments:
        if not inputs.condition:
            raise InputError("That `network` is for vectors with a `condition`.")
        observed = {"observed": list(inputs.condition.shape), "unordered": inputs.unordered}
        return arguments | observed | {"classes": inputs.classes}

    def build(self, arguments: Arguments) -> nn.Module:
        return Inference(**arguments)


BACKBONE = InferenceBackbone()
