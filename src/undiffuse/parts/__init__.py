"""The record of a model that jobs take and return: its config, codec and denoiser."""

from undiffuse.parts.channels import ChannelCodec
from undiffuse.parts.codec import Codec
from undiffuse.parts.config import Config, build_schedule
from undiffuse.parts.layout import Layout
from undiffuse.parts.model import Attachments, ModelParts

__all__ = [
    "Attachments",
    "ChannelCodec",
    "Codec",
    "Config",
    "Layout",
    "ModelParts",
    "build_schedule",
]
