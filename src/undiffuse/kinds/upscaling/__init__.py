"""Super-resolution: a model of the detail that interpolating a small image lacks."""

from undiffuse.kinds.upscaling.kind import UpscalingKind

KIND = UpscalingKind()
