"""Deciding whether and how a run compiles its network with torch.compile, and uses CUDA graphs."""

from importlib.util import find_spec

import torch
from torch import nn

from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.nets import MLP, Transformer, UNet
from undiffuse.objectives import Denoising
from undiffuse.runtime.processes import team
from undiffuse.settings import Training

OLDEST_CARD = (7, 0)  # The compute capability that PyTorch's compiler needs.


def _obstacle(device: torch.device) -> str | None:
    """Return the reason why nothing can be compiled for a CUDA device, or None."""
    if find_spec("triton") is None:
        return "Triton is not installed"
    if torch.cuda.get_device_capability(device) < OLDEST_CARD:
        return "it is too old for Triton"
    try:  # Triton also needs a C compiler, Python's headers and a driver that suits it.
        torch.compile(lambda x: x.sin() + 1)(torch.zeros(2, device=device))
    except Exception as error:
        return str(error).strip().partition("\n")[0]
    return None


def check_compiler(settings: Training, device: torch.device) -> None:
    """Refuse `compile` on a GPU that cannot compile. Call this before the run writes anything."""
    if settings.compile and device.type == "cuda" and (obstacle := _obstacle(device)):
        raise InputError(f"Nothing compiles for this GPU ({obstacle}): leave `compile` out.")


def _bound_by_launches(network: nn.Module, settings: Training, device: torch.device) -> bool:
    """Tell whether a CUDA graph would pay. It keeps its memory, which a large network needs."""
    small = sum(weight.numel() for weight in network.parameters()) < 2e7
    return device.type == "cuda" and small and settings.accumulate * team.size == 1


def suits_a_graph(
    objective: nn.Module, head: Head, settings: Training, device: torch.device
) -> bool:
    """Tell whether each whole update is to run as one CUDA graph.

    A graph runs no Python, and no check of one update can show that Python would do the same at
    every later one. So only the plain regression of a built-in network qualifies.
    """
    known = type(objective) is Denoising and type(head.bare) in (MLP, Transformer, UNet)
    known = known and isinstance(settings.network, str)  # The user's own may have hooks.
    return known and settings.compile is not False and _bound_by_launches(head, settings, device)


def compile_for_training(
    network: nn.Module, settings: Training, device: torch.device, in_graph: bool = False
) -> None:
    """Compile the network on request, or by default for a long run on a GPU that can compile.

    A small network gets CUDA graphs of its own, unless it is `in_graph` with the whole update.
    """
    cuda = device.type == "cuda"
    long = (settings.seconds or 0) >= 300 or (settings.iterations or 0) >= 20_000
    if cuda and long and not _obstacle(device) if settings.compile is None else settings.compile:
        graphs = _bound_by_launches(network, settings, device) and not in_graph
        network.compile(mode="reduce-overhead" if graphs else None, dynamic=False)
