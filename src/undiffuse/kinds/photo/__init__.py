"""Photographs: arrays of 8-bit pictures, with the defaults that make samples worth a look."""

from undiffuse.kinds.photo.kind import PhotoKind

KIND = PhotoKind()
