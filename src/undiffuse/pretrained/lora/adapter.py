"""The weights of a LoRA, as a module of their own that peft's layers compute with."""

import copy
import warnings
import weakref
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from undiffuse.errors import optional

NAME = "undiffuse"  # Among a network's adapters.
Layers = Mapping[str, Sequence[int]]  # The shape of each adapted layer's weight, by its name.


def layers_of(network: nn.Module, endings: tuple[str, ...]) -> dict[str, list[int]]:
    """List the linear layers and the convolutions whose names have one of these `endings`."""
    named = ((name, layer) for name, layer in network.named_modules() if name.endswith(endings))
    return {
        n: [*layer.weight.shape] for n, layer in named if isinstance(layer, nn.Linear | nn.Conv2d)
    }


def _key(layer: str) -> str:
    return layer.replace(".", "/")  # The name of a parameter cannot hold a point.


class Adapter(nn.Module):
    """The low-rank updates of a frozen network's layers: Hu et al. 2021, arXiv:2106.09685, eq. 3.

        output = W x + B A x,    A: (rank, inputs),    B: (outputs, rank)

    B starts at zero. The network is no part of this module, so an EMA, a checkpoint and a model's
    folder hold only A and B. Several adapters can take turns on one network.
    """

    def __init__(self, rank: int, layers: Layers) -> None:
        super().__init__()
        self.rank, self.layers = rank, layers
        self.lora_A, self.lora_B = nn.ParameterDict(), nn.ParameterDict()
        for name, (outputs, *inputs) in layers.items():
            first = self.lora_A[_key(name)] = nn.Parameter(torch.empty(rank, *inputs))
            nn.init.kaiming_uniform_(first, 5**0.5)  # As peft does.
            self.lora_B[_key(name)] = nn.Parameter(
                torch.empty(outputs, rank, *[1] * len(inputs[1:]))
            )
            nn.init.zeros_(self.lora_B[_key(name)])

    def attach(self, network: nn.Module) -> None:
        """Make `network` compute with these weights, until another adapter is attached to it."""
        if (attached := vars(network).get("_attached")) and attached() is self:
            return
        if not attached:
            peft = optional("peft", "hub")
            config = peft.LoraConfig(
                r=self.rank, lora_alpha=self.rank, target_modules=[*self.layers]
            )
            with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
                peft.inject_adapter_in_model(config, network, NAME, low_cpu_mem_usage=True)
            for layer in network.modules():  # peft has switched off any other LoRAs.
                if isinstance(layer, peft.tuners.lora.LoraLayer):
                    layer.set_adapter([*layer.lora_A], inference_mode=True)
                    layer.cast_input_dtype_enabled = False  # Autocast saves two copies.
        for name in self.layers:
            layer = network.get_submodule(name)
            layer.get_submodule(f"lora_A.{NAME}").weight = self.lora_A[_key(name)]
            layer.get_submodule(f"lora_B.{NAME}").weight = self.lora_B[_key(name)]
        vars(network)["_attached"] = weakref.ref(self)


def for_diffusers(weights: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    """Name an adapter's weights as `load_lora_weights` takes them, for the network `part`."""
    found = ((key.split("."), weight) for key, weight in weights.items() if "lora_" in key)
    return {
        f"{part}.{layer.replace('/', '.')}.{factor}.weight": weight.detach().cpu().contiguous()
        for (*_, factor, layer), weight in found
    }


def merged(network: nn.Module) -> nn.Module:
    """Return a copy of a network in which each layer with LoRAs has become plain: W + B A."""
    network = copy.deepcopy(network)
    for name, layer in list(network.named_modules()):
        if hasattr(layer, "lora_A") and hasattr(layer, "merge"):
            if not (layer.disable_adapters or layer.merged):
                layer.merge()
            network.set_submodule(name, layer.get_submodule("base_layer"))
    return network
