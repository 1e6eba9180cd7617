"""A diffusers `AutoencoderKL` (Rombach et al. 2022, arXiv:2112.10752, section 3.1), on arrays."""

import hashlib
import os
import warnings
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from undiffuse.errors import InputError, optional
from undiffuse.runtime.devices import pick_precision

AT_ONCE = 2**16  # Pixels in one call on a CPU. Each takes about 4 kB while it is decoded.


class Autoencoder:
    """Only its config and its safetensors are read, and no code of its own is run.

    Attributes:
        factor: How many pixels a side one latent stands for.
    """

    def __init__(self, name: str) -> None:
        warnings.filterwarnings("ignore", "The `local_dir_use_symlinks`")  # It is diffusers' own.
        diffusers = optional("diffusers", "hub")
        where = "vae" if os.path.isdir(os.path.join(name, "vae")) else None
        try:
            family = diffusers.AutoencoderKL.load_config(name, subfolder=where).get("_class_name")
            if family != "AutoencoderKL":
                raise ValueError(f"it is a {family}")
            self._network = diffusers.AutoencoderKL.from_pretrained(
                name, subfolder=where, use_safetensors=True, low_cpu_mem_usage=False
            )
        except Exception as error:  # Bad ids, damaged files and network faults share no base.
            raise InputError(
                f"The autoencoder {name} cannot be loaded. It must be the folder or the Hub id of "
                f"a diffusers AutoencoderKL, in safetensors: {str(error).splitlines()[0]}"
            ) from error
        self._network.requires_grad_(False).to(memory_format=torch.channels_last)
        self.factor = 2 ** (len(self._network.config.block_out_channels) - 1)

    @cached_property
    def digest(self) -> str:
        """A hash that tells its weights from any others."""
        total = hashlib.sha256()
        for weight in self._network.parameters():
            total.update(weight.cpu().numpy().tobytes())
        return total.hexdigest()[:16]

    def batch_size(self, pixels: int, device: torch.device) -> int:
        """Of pictures of so many pixels."""
        return max(1, AT_ONCE * (1 if device.type == "cpu" else 8) // pixels)

    def _precision(self, device: torch.device) -> torch.autocast:
        self._network.to(device)
        lowered = pick_precision("auto", device) == torch.bfloat16
        return torch.autocast(device.type, torch.bfloat16 if lowered else None, lowered)

    @torch.no_grad()
    def encode(self, pictures: np.ndarray, device: torch.device) -> Tensor:
        """The mean latents, (B, C, h, w) on the CPU, of pictures from 0 to 255: (B, H, W, 3)."""
        x = torch.from_numpy(pictures.astype(np.float32)).movedim(-1, 1) / 127.5 - 1
        with self._precision(device):
            parts = x.split(self.batch_size(x[0, 0].numel(), device))
            latents = [self._network.encode(part.to(device)).latent_dist.mean for part in parts]
        return torch.cat(latents).float().cpu().contiguous()

    @torch.no_grad()
    def decode(self, latents: Tensor) -> np.ndarray:
        """The inverse of `encode`, as 8 bits. It runs on the device of the latents."""
        size = self.batch_size(latents[0, 0].numel() * self.factor**2, latents.device)
        with self._precision(latents.device):
            x = torch.cat([self._network.decode(part).sample.cpu() for part in latents.split(size)])
        return ((x.float() + 1) * 127.5).round().clamp(0, 255).byte().movedim(1, -1).numpy()


@lru_cache(maxsize=1)
def autoencoder(name: str) -> Autoencoder:
    """The one of that folder or Hub id, which is loaded once."""
    return Autoencoder(name)
