"""Faster kernels for large networks on x86 CPUs. Unasked, they equal PyTorch's up to rounding.

Within `fast_kernels()`, each convolution, linear layer and attention is offered to the kernel of
that name here. A kernel takes it only for shapes and processors on which it was measured to gain,
and the rest goes to PyTorch. The network itself is not changed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from undiffuse.runtime.devices import pick_precision
from undiffuse.runtime.kernels import bfloat16, int8, products, winograd
from undiffuse.runtime.requests import current_request

# Each kernel has the signature of the function that it replaces, and returns None to decline.
Kernels = dict[Callable[..., Tensor], Callable[..., Tensor | None]]
KERNELS: Kernels = {
    functional.conv2d: winograd.conv2d,
    functional.linear: products.linear,
    functional.scaled_dot_product_attention: products.attention,
}
BFLOAT16: Kernels = {
    functional.group_norm: bfloat16.group_norm,
    functional.linear: bfloat16.linear,
    functional.scaled_dot_product_attention: bfloat16.attention,
}
INT8: Kernels = {functional.conv2d: int8.conv2d}


def _is_plain(tensor: Tensor, halved: bool = False) -> bool:
    """Return whether a tensor is ordinary, dense and on the CPU: float32, or `halved` bfloat16."""
    ordinary = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    typed = tensor.dtype == torch.float32 or (halved and tensor.dtype == torch.bfloat16)
    return ordinary and tensor.is_cpu and typed and tensor.numel() > 0


class _FastKernels(TorchFunctionMode):
    """A mode that offers each call to the kernels in `tables`, under autocast only if `halved`."""

    def __init__(self, tables: list[Kernels], halved: bool) -> None:
        super().__init__()
        self._tables, self._halved = tables, halved

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        keywords = keywords or {}
        if torch.compiler.is_compiling():  # A part of the network may be compiled by itself.
            return function(*arguments, **keywords)
        for kernel in (table[function] for table in self._tables if function in table):
            tensors = [each for each in (*arguments, *keywords.values()) if torch.is_tensor(each)]
            plain = all(_is_plain(each, self._halved) for each in tensors)
            if plain and torch.is_autocast_enabled("cpu") == self._halved:
                result = kernel(*arguments, **keywords)
                if result is not None:
                    return result
        return function(*arguments, **keywords)


def _is_transformed() -> bool:
    """Return whether PyTorch is tracing, counting or differentiating forward what it runs."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
    )


def _has_vector_units() -> bool:
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(has_onednn) and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@contextmanager
def fast_kernels(x: Tensor) -> Iterator[None]:
    """Call a network on x within this context, so that it uses the faster kernels.

    The exact ones serve float32 on a CPU with AVX2. The inexact ones serve a `Request` for them, if
    the hardware has units for their type. A caller's autocast to bfloat16 gets that type's kernels.
    """
    lowered = torch.is_autocast_enabled(x.device.type)
    if lowered and x.is_cpu and torch.get_autocast_dtype("cpu") == torch.bfloat16:
        with nullcontext() if _is_transformed() else _FastKernels([BFLOAT16], halved=True):
            yield
        return
    if _is_transformed() or x.dtype != torch.float32 or lowered:
        yield
        return
    request = current_request()
    halved = request.bfloat16 and pick_precision("auto", x.device) == torch.bfloat16
    tables = [INT8] * request.int8 + [BFLOAT16 if halved else KERNELS]
    # The kernels make their tables on the default device.
    usable = _is_plain(x) and torch.empty(0).is_cpu and _has_vector_units()
    with (
        torch.autocast(x.device.type, torch.bfloat16) if halved else nullcontext(),
        _FastKernels(tables, halved) if usable else nullcontext(),
    ):
        yield
