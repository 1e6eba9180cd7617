"""The kind for noisy arrays, which is trained without their clean counterparts."""

from undiffuse.kinds.noisy.kind import NoisyKind

KIND = NoisyKind()
