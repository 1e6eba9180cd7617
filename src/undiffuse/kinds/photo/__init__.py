"""Photographs: 8-bit images, with training defaults that favour good-looking samples."""

from undiffuse.kinds.photo.kind import PhotoKind

KIND = PhotoKind()
