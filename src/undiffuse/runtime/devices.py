"""Choosing the device and the precision that networks run in, and moving tensors there."""

import ctypes
import os
import platform
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from undiffuse.errors import InputError, choose


def keep_freed_memory() -> None:
    """Have glibc reuse up to 256 MB of freed tensors, process-wide.

    Left alone, it returns them to the system after each step and faults them in again in the next.
    The 256 MB are hand-set, and trade resident memory for speed.
    """
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # The options' numbers in malloc.h.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**28)
        mallopt(mmap_threshold, 2**25)  # The upper limit that mallopt(3) gives for 64 bits.


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    alone = int(os.environ.get("WORLD_SIZE", 1)) == 1  # Processes cannot share tensors on MPS.
    return "mps" if alone and torch.mps.is_available() else "cpu"


def _take_own_gpu(rank: int) -> None:
    """Select this process's GPU.

    If there are too few, every process raises the same error, as only the first may get to print.
    """
    processes, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", rank + 1)), torch.cuda.device_count()
    if processes > gpus:
        raise InputError(
            f"This machine runs {processes} processes but has {gpus} GPU(s), and each needs its "
            f'own: start at most {gpus}, or use `device="cpu"`.'
        )
    torch.cuda.set_device(rank)


def pick_device(name: str | torch.device) -> torch.device:
    """Return the named device. "auto" tries CUDA, MPS and then the CPU.

    Under torchrun, "cuda" is this process's own GPU.
    """
    chosen = _best_device() if name == "auto" else str(name)
    if chosen == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        _take_own_gpu(int(os.environ["LOCAL_RANK"]))
    try:
        return torch.zeros(1, device=chosen).device
    except (RuntimeError, AssertionError, ImportError) as error:
        if name == "auto":
            reason = str(error).partition("\n")[0]
            raise InputError(
                f'PyTorch cannot use the GPU ({reason}): use `device="cpu"`.'
            ) from error
        raise InputError(f"`device={chosen!r}` is not available here: use auto or cpu.") from error


def cpu_capabilities() -> Mapping[str, Any]:
    """Return the processor's name and instruction sets, or nothing from an older PyTorch."""
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


def pick_precision(name: str, device: torch.device) -> torch.dtype:
    """Return the named dtype. "auto" is bfloat16 on hardware that computes in it, else float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)  # A T4 only emulates it.
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    fastest = torch.bfloat16 if native else torch.float32
    types = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
    return choose({"auto": fastest} | types, name, "precision")


def pick_training_precision(name: str, device: torch.device) -> torch.dtype:
    """Return the named dtype, where "auto" is float16 on a card with tensor cores for it alone.

    These are the cards of compute capability 7, such as the T4 and the V100. Only training takes
    that risk unasked, since it notices an overflow and its weights adapt to the narrow range.
    """
    seventh = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 7
    return pick_precision("float16" if name == "auto" and seventh else name, device)


def widest(device: torch.device) -> torch.dtype:
    """Return the most precise dtype that `device` has: float64, except on MPS."""
    return torch.float32 if device.type == "mps" else torch.float64


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """Convert a tensor to float64, and move it to the CPU if its device lacks that dtype."""
    return (tensor if widest(tensor.device) == torch.float64 else tensor.cpu()).double()


@contextmanager
def without_tf32() -> Iterator[None]:
    """Switch off TF32, as a context or a decorator, so that float32 on CUDA keeps its 23 bits.

    By default cuDNN's convolutions round to TF32's 10 bits, which a difference of two nearby
    outputs does not survive. The switches are the whole process's, so never yield from within.
    """
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    with ExitStack() as undo:
        # PyTorch has two sets of switches, and refuses to read the older once the newer are used.
        with suppress(RuntimeError):
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                undo.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            if cudnn.allow_tf32:
                undo.callback(setattr, cudnn, "allow_tf32", True)
                cudnn.allow_tf32 = False
        for newer in (cudnn.conv, matmul) if hasattr(cudnn, "conv") else ():
            if newer.fp32_precision == "tf32":
                undo.callback(setattr, newer, "fp32_precision", "tf32")
                newer.fp32_precision = "ieee"
        yield


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to `device`. A copy from the CPU to CUDA does not wait for queued work."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def _abandon(pool: tuple[int, int], device: torch.device) -> None:
    """Tell the allocator that a failed capture is over, which PyTorch up to 2.11 does not.

    Until it knows, it gives back no cached memory, not even to avoid running out.
    """
    names = "_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"  # New and old.
    end = next((getattr(torch._C, name) for name in names if hasattr(torch._C, name)), None)
    if end:
        with suppress(RuntimeError):  # The capture never began, or PyTorch has ended it.
            end(device.index, pool)
            torch._C._cuda_releasePool(device.index, pool)


def captured(work: Callable[[], torch.Tensor], device: torch.device) -> Callable[[], torch.Tensor]:
    """Run `work` once, record it as a CUDA graph, and return a function that replays it.

    Each replay returns the same tensor. `work` must not wait for the device or copy from the CPU.
    """
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    generator = torch.cuda.default_generators[device.index]
    spare, pool = generator.clone_state(), torch.cuda.graph_pool_handle()
    torch.cuda.synchronize(device)
    try:
        # After a failed capture, `torch.cuda.graph` does not put the former stream back itself.
        with torch.cuda.stream(stream):
            work()  # Libraries allocate and tune in their first call on a stream.
            # Another thread may be preparing a batch, which the default mode would forbid.
            with torch.cuda.graph(
                graph, pool=pool, stream=stream, capture_error_mode="thread_local"
            ):
                result = work()
    except Exception:
        generator.graphsafe_set_state(spare)  # It may be left capturing, and refuse to draw.
        _abandon(pool, device)
        raise
    finally:
        torch.cuda.synchronize(device)

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay


class Placed:
    """A cache of constant tensors, which copies them once to each device and dtype.

    Args:
        *tables: The tensors to keep.
    """

    def __init__(self, *tables: torch.Tensor) -> None:
        self._tables = tables
        self._copies: dict[tuple[torch.device, torch.dtype], list[torch.Tensor]] = {}

    def __call__(self, like: torch.Tensor) -> list[torch.Tensor]:
        """Return the tensors on the device and in the dtype of `like`."""
        key = like.device, like.dtype
        if key not in self._copies:
            self._copies[key] = [table.to(*key) for table in self._tables]
        return self._copies[key]
