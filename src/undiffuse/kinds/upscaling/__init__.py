"""Enlarging pictures: a model of the detail that interpolation lacks."""

from undiffuse.kinds.upscaling.kind import UpscalingKind

KIND = UpscalingKind()
