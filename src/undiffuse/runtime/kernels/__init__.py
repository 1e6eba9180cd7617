"""Faster float32 kernels for large networks on x86 CPUs, which equal PyTorch's up to rounding.

Within `fast_kernels()`, each convolution, linear layer and attention is offered to the kernel of
that name here. A kernel takes it only for shapes and processors on which it was measured to gain,
and the rest goes to PyTorch. The network itself is not changed.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from undiffuse.runtime.kernels import products, winograd

# Each kernel has the signature of the function that it replaces, and returns None to decline.
KERNELS: dict[Callable[..., Tensor], Callable[..., Tensor | None]] = {
    functional.conv2d: winograd.conv2d,
    functional.linear: products.linear,
    functional.scaled_dot_product_attention: products.attention,
}


def _is_plain(tensor: Tensor) -> bool:
    """Return whether a tensor is an ordinary, dense float32 one on the CPU."""
    ordinary = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return ordinary and tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() > 0


class _FastKernels(TorchFunctionMode):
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
        if (kernel := KERNELS.get(function)) and not torch.is_autocast_enabled("cpu"):
            tensors = [each for each in (*arguments, *keywords.values()) if torch.is_tensor(each)]
            result = kernel(*arguments, **keywords) if all(map(_is_plain, tensors)) else None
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


def fast_kernels(x: Tensor) -> AbstractContextManager[object]:
    """Return the context in which to call a network on x, so that it uses the faster kernels.

    The context does nothing on a GPU, in bfloat16, which is faster as it is, and without AVX2.
    """
    if _is_transformed() or not _is_plain(x) or torch.is_autocast_enabled("cpu"):
        return nullcontext()
    if not torch.empty(0).is_cpu:  # The kernels make their tables on the default device.
        return nullcontext()
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    has_avx = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return _FastKernels() if has_onednn and has_avx else nullcontext()
