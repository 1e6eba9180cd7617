"""Deciding whether and how a run compiles its network with torch.compile."""

from importlib.util import find_spec

import torch
from torch import nn

from undiffuse.errors import InputError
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


def compile_for_training(network: nn.Module, settings: Training, device: torch.device) -> None:
    """Compile the network on request, or by default for a long run on a GPU that can compile.

    A small network's time goes on launching kernels, which a CUDA graph does at once.
    """
    cuda = device.type == "cuda"
    long = (settings.seconds or 0) >= 300 or (settings.iterations or 0) >= 20_000
    if cuda and long and not _obstacle(device) if settings.compile is None else settings.compile:
        small = sum(weight.numel() for weight in network.parameters()) < 2e7
        graphs = cuda and small and settings.accumulate * team.size == 1
        network.compile(mode="reduce-overhead" if graphs else None, dynamic=False)
