"""A LoRA for a published U-Net on pixels: its network, its backbone and the plan that trains it."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from undiffuse.backbones.base import Arguments, Backbone
from undiffuse.backbones.sizing import Allowance, Demand
from undiffuse.core import Schedule
from undiffuse.errors import InputError
from undiffuse.files.photographs.folder import Framing, read_photographs, summarise_headers
from undiffuse.kinds import Plan, kind_of
from undiffuse.parts import ModelParts
from undiffuse.pretrained import diffusers_unet
from undiffuse.pretrained.lora.adapter import Adapter, Layers, layers_of, merged
from undiffuse.pretrained.lora.recipe import Adapting
from undiffuse.pretrained.unet import DiffusersUNet
from undiffuse.runtime.processes import team
from undiffuse.settings import Training

# Such a U-Net has little attention, so its convolutions are adapted too.
ADAPTED = ("to_q", "to_k", "to_v", "to_out.0", "conv1", "conv2", "conv_shortcut", "time_emb_proj")
RATE, BATCH_ON_CPU = 1e-3, 4  # Hand-set.
# Hand-set: the mean and the deviation of log(sigma / alpha). Half of DDPM's uniform timesteps hide
# the image, and teach an adapter little.
SHIFT, SPREAD = -0.3, 1.6


class _Base:
    """A checkpoint's frozen network. It is loaded at its first use, and copies share it."""

    def __init__(self, source: str, digest: str) -> None:
        self._source, self._digest = source, digest

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @cached_property
    def network(self) -> DiffusersUNet:
        model = diffusers_unet.open_source(self._source)
        if model.digest() != self._digest:
            raise InputError(
                f"The checkpoint {self._source} has other weights than this LoRA was trained for: "
                "restore them."
            )
        assert isinstance(model.denoiser.network, DiffusersUNet)
        return model.denoiser.network


class AdaptedUNet(nn.Module):
    """A published U-Net with a LoRA. Only the adapter's weights are this module's.

    Args:
        source: The checkpoint's Hub id, or the absolute path of its folder.
        digest: The hash of its weights.
        steps: The number of steps of its schedule.
    """

    def __init__(self, source: str, digest: str, steps: int, rank: int, layers: Layers) -> None:
        super().__init__()
        self.adapter, self.steps, self._base = Adapter(rank, layers), steps, _Base(source, digest)

    def _adapted(self) -> DiffusersUNet:
        network, device = self._base.network, next(self.parameters()).device
        self.adapter.attach(network.unet)
        return network if network.unet.conv_in.weight.device == device else network.to(device)

    @property
    def unet(self) -> nn.Module:
        """A copy of diffusers' U-Net, with the LoRA merged into its weights."""
        return merged(self._adapted().unet)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        """Return the U-Net's output for x, (B, C, H, W), at `time`, (B,)."""
        return self._adapted()(x, time)


class AdaptedBackbone(Backbone):
    """The backbone that rebuilds a LoRA, and finds its checkpoint again."""

    name = "diffusers-lora"

    def design(self, demand: Demand) -> Arguments:
        raise InputError("A LoRA needs its checkpoint: give that as `init`, and a rank as `lora`.")

    def build(self, arguments: Arguments) -> nn.Module:
        return AdaptedUNet(**arguments)

    def predicting(self, network: nn.Module, target: str, schedule: Schedule) -> nn.Module:
        return network


BACKBONE = AdaptedBackbone()


def _new_network(init: ModelParts, rank: int | None) -> Arguments:
    if not (source := init.config.training.get("source")):
        raise InputError(
            "A LoRA names the files of its checkpoint, and `init` has none: export it to a folder, "
            "and give that."
        )
    return {
        "kind": BACKBONE.name,
        "source": source,
        "digest": init.digest(),
        "steps": init.config.network["steps"],
        "rank": rank,
        "layers": layers_of(init.denoiser.get_submodule("network.unet"), ADAPTED),
    }


def plan(data: Any, settings: Training, allowance: Allowance, init: ModelParts) -> Plan:
    """Plan a LoRA for the U-Net of `init`, or more training of the LoRA that `init` is.

    Images are cut and resized to the checkpoint's size, and subfolders are no classes.
    """
    config, (height, width, channels) = init.config, init.codec.shape
    recipe = replace(Adapting.of(config, "log-normal", SHIFT, settings), spread=SPREAD)
    is_new = "rank" not in config.network
    network = _new_network(init, settings.lora) if is_new else config.network
    size = settings.size or (height if height == width and not settings.crop else None)
    if not (settings.size or settings.crop) and channels in (1, 3) and summarise_headers(data):
        framing = Framing((height, width), grey=channels == 1)
        data, size = read_photographs(Path(data), framing, allowance.track, classes=False), None
    labels = "none" if settings.labels is None else settings.labels
    usual = (
        BATCH_ON_CPU * team.size * settings.accumulate if allowance.device.type == "cpu" else None
    )
    settings = replace(settings, size=size, labels=labels, batch_size=settings.batch_size or usual)
    whole = kind_of(init).plan(data, settings, allowance, config)
    return replace(
        whole,
        config=replace(whole.config, network=network),
        recipe=recipe,
        judge=None,
        from_init=not is_new,
        learning_rate=RATE,
    )
