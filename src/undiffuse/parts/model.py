"""The record of a model's parts."""

from typing import Generic

import torch
from torch import Tensor

from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.parts.batches import memory
from undiffuse.parts.batches.cropper import Crop
from undiffuse.parts.config import Config, KindsCodec, build_schedule
from undiffuse.runtime.devices import keep_freed_memory

Attachments = dict[str, dict[str, Tensor]]  # Further files of tensors, by name.
UNCHECKED = 16  # So many of a model's usual batches fit in any machine's memory.


class ModelParts(Generic[KindsCodec]):
    """A model's config, denoiser and codec, as jobs take them. No job changes any of these.

    Attributes:
        config: The model's description.
        denoiser: The head and the network, in float32, on tensors that `codec` has encoded.
        codec: The map between the user's items and those tensors.
        schedule: The noise schedule on which the solvers' levels lie.
        attachments: Further tensors by name, such as those of calibrated solvers.
    """

    def __init__(
        self, config: Config[KindsCodec], denoiser: Head, attachments: Attachments | None = None
    ) -> None:
        keep_freed_memory()
        self.config, self.attachments = config, attachments or {}
        self.denoiser = denoiser.eval().requires_grad_(False).at_precision(torch.float32)
        self.codec, self.schedule = config.codec, build_schedule(config.schedule)

    @property
    def device(self) -> torch.device:
        """The device that the network runs on."""
        return next(self.denoiser.get_submodule("prior").buffers()).device

    @property
    def crop(self) -> Crop:
        """The side of the crops that the model was trained on, or their sizes, if it was."""
        crop = self.config.origin.get("crop")
        return tuple(crop) if isinstance(crop, list) else crop

    @property
    def parameters(self) -> int:
        """The number of the network's weights."""
        return self.denoiser.count()

    def batch_size(self, backward: bool = False) -> int:
        """Return a batch size that keeps the device busy, and on a CPU fits in its cache."""
        values = (2**16 if self.device.type == "cpu" else 2**21) // (2 if backward else 1)
        return min(4096, max(1, values // self.codec.layout.size))

    def require_memory(self, count: int, backward: bool = False) -> None:
        """Refuse a batch of `count` items that a CPU's memory cannot hold. A GPU says so itself."""
        large = count > UNCHECKED * self.batch_size()
        if large and self.device.type == "cpu" and self.parameters:
            item = torch.zeros(1, *self.codec.layout.shape)
            memory.require_for_batch(self.denoiser, item, count, backward)

    def require_score(self, purpose: str) -> Head:
        """Return the denoiser, or refuse `purpose` if the model is a generator with no score."""
        sampler = self.config.sampler
        if not sampler.has_score:
            raise InputError(
                f"This model is a {sampler.title}, and only samples. {purpose} needs a score: use "
                "a diffusion model, such as its teacher."
            )
        return self.denoiser

    def digest(self) -> str:
        """Return a hash that tells the model's weights from any others."""
        return self.denoiser.digest()
