"""The kind for arrays without noise: images, fields, signals and vectors."""

from undiffuse.kinds.array.kind import ArrayKind

KIND = ArrayKind()
