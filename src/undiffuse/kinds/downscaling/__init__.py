"""Statistical downscaling: sampling fine fields, given coarse ones of any extent."""

from undiffuse.kinds.downscaling.kind import DownscalingKind

KIND = DownscalingKind()
