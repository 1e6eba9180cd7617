"""The backbone of published pipelines. It builds only a LoRA, as the head brings the network."""

from torch import nn

from undiffuse.backbones.base import Arguments, Backbone
from undiffuse.backbones.sizing import Demand
from undiffuse.errors import InputError
from undiffuse.pretrained.lora.adapter import Adapter


class PipelineBackbone(Backbone):
    name = "pipeline"

    def design(self, demand: Demand) -> Arguments:
        raise InputError("A pipeline's network comes with its checkpoint: give that as `init`.")

    def build(self, arguments: Arguments) -> nn.Module:
        if "rank" not in arguments:
            return nn.Identity()
        return Adapter(arguments["rank"], arguments["layers"])


BACKBONE = PipelineBackbone()
