"""Latent diffusion on photographs (Rombach et al. 2022, arXiv:2112.10752)."""

from undiffuse.kinds.latent.kind import LatentKind

KIND = LatentKind()
