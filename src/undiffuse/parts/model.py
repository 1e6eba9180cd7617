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
    """What a job knows of a model. No job changes any of it.

    Attributes:
        config: Its description.
        denoiser: Its head and network, at full precision, on tensors that `codec` has encoded.
        attachments: The tensors of its calibrated solvers.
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
        """Where the network runs."""
        return self.denoiser.prior.mean.device

    @property
    def crop(self) -> Crop:
        """The side of the crops that the model was trained on, or their sizes, if it was."""
        crop = self.config.origin.get("crop")
        return tuple(crop) if isinstance(crop, list) else crop

    @property
    def parameters(self) -> int:
        """How many weights the network has."""
        return self.denoiser.count()

    def batch_size(self, backward: bool = False) -> int:
        """Enough items to keep the device busy, and on a CPU few enough to stay in its cache."""
        values = (2**16 if self.device.type == "cpu" else 2**21) // (2 if backward else 1)
        return min(4096, max(1, values // self.codec.layout.size))

    def require_memory(self, count: int, backward: bool = False) -> None:
        """Refuse a batch of `count` items that a CPU's memory cannot hold. A GPU says so itself."""
        large = count > UNCHECKED * self.batch_size()
        if large and self.device.type == "cpu" and self.parameters:
            item = torch.zeros(1, *self.codec.layout.shape)
            memory.require_for_batch(self.denoiser, item, count, backward)

    def require_score(self, purpose: str) -> Head:
        """The denoiser, for a `purpose` that needs it to be one."""
        sampler = self.config.sampler
        if not sampler.has_score:
            raise InputError(
                f"This model is a {sampler.title}, and only samples. {purpose} needs a score: use "
                "a diffusion model, such as its teacher."
            )
        return self.denoiser

    def digest(self) -> str:
        """A hash that tells these weights from any others."""
        return self.denoiser.digest()
