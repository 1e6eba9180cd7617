"""An empty backbone for published pipelines, whose head brings the network along."""

from torch import nn

from undiffuse.backbones.base import Arguments, Backbone
from undiffuse.backbones.sizing import Demand
from undiffuse.errors import InputError


class PipelineBackbone(Backbone):
    name = "pipeline"

    def design(self, demand: Demand) -> Arguments:
        raise InputError("A pipeline's network comes with its checkpoint, and is not trained here.")

    def build(self, arguments: Arguments) -> nn.Module:
        return nn.Identity()


BACKBONE = PipelineBackbone()
