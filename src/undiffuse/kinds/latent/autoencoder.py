"""The autoencoder of a latent diffusion model (Rombach et al. 2022, arXiv:2112.10752, section 3.1).

Our own models of latents and published pipelines both call theirs through `Autoencoder`.
"""

import hashlib
import os
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from undiffuse.errors import InputError, optional
from undiffuse.kinds.latent import taef2
from undiffuse.parts.channels import rounded
from undiffuse.runtime.devices import pick_precision
from undiffuse.runtime.kernels import fast_kernels

AT_ONCE = 2**16  # The pixels in one call on a CPU. Each takes about 4 kB while it is decoded.
FAMILIES = ("AutoencoderKL", "AutoencoderTiny")
TINY = 1e6  # Operations for each pixel. TAEF2 takes half of it, and Stable Diffusion's four times.


def to_pixels(images: np.ndarray) -> Tensor:
    """Convert images from 0 to 255, (B, H, W, 3), to a tensor from -1 to 1, (B, 3, H, W)."""
    return torch.from_numpy(images.astype(np.float32)).movedim(-1, 1) / 127.5 - 1


def to_float_images(pixels: Tensor) -> Tensor:
    """Convert a tensor from -1 to 1, (B, 3, H, W), to whole numbers to 255, (B, H, W, 3)."""
    return rounded((pixels + 1) * 127.5).movedim(1, -1)


def to_images(pixels: Tensor) -> np.ndarray:
    """Convert a tensor from -1 to 1, (B, 3, H, W), to 8-bit images, (B, H, W, 3)."""
    return to_float_images(pixels).to("cpu", torch.uint8).numpy()


def downsampling_factor(config: Mapping[str, Any]) -> int:
    """Return how many pixels along each side one latent covers, given an autoencoder's config."""
    stages = config.get("encoder_block_out_channels") or config["block_out_channels"]
    return int(2 ** (len(stages) - 1))


class FromDiffusers(nn.Module):
    """A diffusers `AutoencoderKL`, `AutoencoderTiny` or `VQModel`, on plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.factor = model, downsampling_factor(model.config)

    def encode(self, pixels: Tensor) -> Tensor:
        """Return the mean latents of pixels from -1 to 1."""
        (found,) = self.model.encode(pixels, return_dict=False)
        return found if isinstance(found, Tensor) else found.mode()

    def decode(self, latents: Tensor) -> Tensor:
        """Return the pixels of latents."""
        return self.model.decode(latents).sample


class Autoencoder:
    """Runs an autoencoder's network in small enough batches, with gradients only for its input.

    Args:
        network: The network.
        precision: The precision of autocast. With float32 there is none, and the network computes
            in the type of its weights.
        placed: Whether a pipeline looks after the network's device. Otherwise it is moved to that
            of each call's input.

    Attributes:
        factor: The number of pixels along each side that one latent covers.
    """

    def __init__(
        self, network: FromDiffusers | taef2.TAEF2, precision: str = "float32", placed: bool = False
    ) -> None:
        self._placed = placed
        self._network, self._precision, self.factor = network, precision, network.factor

    @cached_property
    def operations(self) -> float:
        """The operations that encoding takes for each pixel. Decoding takes up to twice as many."""
        pixels = next(self._network.parameters()).new_zeros(1, 3, *[4 * self.factor] * 2)
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            self._network.encode(pixels)
        return counter.get_total_flops() / pixels[0, 0].numel()

    @property
    def is_tiny(self) -> bool:
        """Whether decoding costs no more than sampling does, so that a run can look at samples."""
        return self.operations < TINY

    @cached_property
    def digest(self) -> str:
        """A hash that tells the network's weights from any others."""
        total = hashlib.sha256()
        for weight in self._network.parameters():
            total.update(weight.cpu().float().numpy().tobytes())
        return total.hexdigest()[:16]

    def _in_batches(self, call: Callable[[Tensor], Tensor], x: Tensor, pixels: int) -> Tensor:
        """Apply `call` to x a few items at a time, where each item's image has `pixels` pixels."""
        device, size = x.device, AT_ONCE * (1 if x.device.type == "cpu" else 8) // pixels
        dtype = next(
            (self._network if self._placed else self._network.to(device)).parameters()
        ).dtype
        lowered = pick_precision(self._precision, device) == torch.bfloat16
        parts = x.to(dtype).split(max(1, size))

        def run(part: Tensor) -> Tensor:
            with (
                torch.set_grad_enabled(part.requires_grad),
                torch.autocast(device.type, torch.bfloat16 if lowered else None, lowered),
                fast_kernels(part),
            ):
                return call(part).float()

        if len(parts) > 1 and parts[0].requires_grad:  # Only one part's activations are held.
            return torch.cat([checkpoint(run, part, use_reentrant=False) for part in parts])
        return torch.cat([*map(run, parts)])

    def encode(self, pixels: Tensor) -> Tensor:
        """Return the mean latents, (B, C, h, w), of pixels from -1 to 1, (B, 3, H, W)."""
        return self._in_batches(self._network.encode, pixels, pixels[0, 0].numel()).contiguous()

    def decode(self, latents: Tensor) -> Tensor:
        """Return the pixels from -1 to 1, (B, 3, H, W), of latents, (B, C, h, w)."""
        count = latents[0, 0].numel() * self.factor**2
        return self._in_batches(self._network.decode, latents, count).clamp(-1, 1)


def _load_with_diffusers(name: str) -> FromDiffusers:
    warnings.filterwarnings("ignore", "The `local_dir_use_symlinks`")  # diffusers itself sets it.
    diffusers = optional("diffusers", "hub")
    where = "vae" if os.path.isdir(os.path.join(name, "vae")) else None
    family = diffusers.AutoencoderKL.load_config(name, subfolder=where).get("_class_name")
    if family not in FAMILIES:
        raise ValueError(f"it is a {family}")
    return FromDiffusers(
        getattr(diffusers, family).from_pretrained(
            name, subfolder=where, use_safetensors=True, low_cpu_mem_usage=False
        )
    )


@lru_cache(maxsize=1)
def load_autoencoder(name: str) -> Autoencoder:
    """Load the autoencoder of a folder or a Hub id, or return it again if it was the last one.

    Only its config and its safetensors are read, so no code from the repository runs.
    """
    try:
        network: Any = taef2.load(name) if taef2.is_named_by(name) else _load_with_diffusers(name)
    except InputError:
        raise
    except Exception as error:  # Bad ids, damaged files and network faults share no base class.
        raise InputError(
            f"The autoencoder {name} cannot be loaded. It must be the folder or the Hub id of "
            f"TAEF2, or of a diffusers {' or '.join(FAMILIES)} in safetensors: "
            f"{str(error).partition(chr(10))[0]}"
        ) from error
    return Autoencoder(network.requires_grad_(False).to(memory_format=torch.channels_last), "auto")
