"""A simulated accelerator, which computes on the CPU and refuses what the real one would.

A tensor is on the device if its storage carries a mark. `_Calls` sees each Python call to PyTorch:
it answers `.device`, and makes a copy for each move. `_Kernels` sees the operations that a call
comes down to: it checks their operands, and marks their results.

A CUDA graph is a list of operations with the very tensors and numbers that they had, which a replay
runs again without any of the Python around them.

It knows nothing of a real device's kernels, rounding, memory or speed.
"""

import functools
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torchgen
import yaml
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

CPU, META = torch.device("cpu"), torch.device("meta")
# Operations that take a CPU tensor of no dimensions as a number, and those that take CPU indices.
TAKE_NUMBERS = {
    *("add", "sub", "rsub", "mul", "div", "pow", "eq", "ne", "lt", "le", "gt", "ge"),
    *("bitwise_and", "bitwise_or", "where", "masked_fill", "fill", "index_put"),
}
TAKE_INDICES = {"index", "index_put", "_index_put_impl"}
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2"}


class DeviceFault(Exception):
    """The device refused an operation. This is no RuntimeError, which the library might catch."""


@dataclass(frozen=True)
class Hardware:
    """A device is described by its type, the dtypes it lacks, and its CUDA properties."""

    type: str
    lacks: tuple[torch.dtype, ...] = ()
    capability: tuple[int, int] | None = None
    multiprocessors: int = 0
    gibibytes: int = 0


HARDWARE = {
    "mac": Hardware("mps", (torch.float64,)),
    "gtx1080": Hardware("cuda", (torch.bfloat16,), (6, 1), 20, 8),
    "t4": Hardware("cuda", (torch.bfloat16,), (7, 5), 40, 15),
    "a100": Hardware("cuda", (), (8, 0), 108, 40),
    "h200": Hardware("cuda", (), (9, 0), 132, 140),
}


@functools.cache
def missing_on_mps():
    """Return the operations that have no MPS kernel, by PyTorch's native_functions.yaml."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    rows = yaml.load(table.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    entries = {row["func"].partition("(")[0]: row for row in rows}

    def implemented(entry):
        backends = {name for names in entry.get("dispatch", ()) for name in names.split(", ")}
        if any(name == "MPS" or name.startswith("Composite") for name in backends):
            return True
        if delegate := entry.get("structured_delegate"):
            return implemented(entries[delegate])
        return not backends  # Then it is composed of other operations.

    # Where PyTorch picks a kernel "for_cpu" here, it would pick another on the device.
    return {name for name, row in entries.items() if not implemented(row) and "for_cpu" not in name}


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _placed(tensor):
    return getattr(_storage(tensor), "on_device", False)


def _mark(tensor, on_device=True):
    _storage(tensor).on_device = on_device
    return tensor


def _launches(op):
    """Tell whether an operation is a kernel, and not a view or an allocation."""
    free = any(word in op.name() for word in ("empty", "_unsafe_view", "profiler"))
    return not (free or op.is_view or torch.Tag.inplace_view in op.tags)


class _Graph(TorchDispatchMode):
    """This stand-in for `torch.cuda.CUDAGraph` records the kernels that run within it."""

    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if _launches(op):
            with torch._C.DisableTorchFunction():
                self.kernels.append(
                    tree_map_only(Tensor, Tensor.detach, (op, args, kwargs, result))
                )
        return result

    def replay(self):
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for op, args, kwargs, kept in self.kernels:
                result = op(*args, **kwargs or {})
                for place, value in zip(_tensors([kept]), _tensors([result]), strict=True):
                    place.copy_(value)


class _Kernels(TorchDispatchMode):
    """This mode checks each operation of a call that involves the device.

    Attributes:
        launches: The number of kernels so far, outside replays. A list of tensors takes one.
    """

    def __init__(self, hardware):
        super().__init__()
        self.hardware, self.backward, self.destination = hardware, False, None
        self.launches, self.capturing = 0, False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op.name().removeprefix("aten::")
        with torch._C.DisableTorchFunction():
            operands = [*_tensors(args), *_tensors(kwargs.values())]
            if kwargs.get("device") == META or any(tensor.is_meta for tensor in operands):
                return op(*args, **kwargs)  # Forward-mode derivatives work shapes out there.
            hosted = [tensor for tensor in operands if not _placed(tensor)]
            moving = self.destination is not None
            if operands and len(hosted) == len(operands) and not (self.backward or moving):
                return op(*args, **kwargs)
            self.launches += _launches(op)
            crossing = hosted and (self.destination or name == "copy_") and not self.backward
            if name in WAITING or crossing or self.destination is False or kwargs.get("generator"):
                self.refuse_in_capture(name)
            if self.hardware.type == "mps" and name in missing_on_mps():
                raise DeviceFault(f"{name} is not implemented for mps")
            if name == "_efficientzerotensor" and not args[0]:  # The tangent of a Python number.
                return op(*args, **kwargs)
            if self.backward:  # Its devices and types are those of the forward pass.
                return op(*args, **kwargs)
            if hosted and not moving:
                self._check_mixing(name, args, hosted)
            result = op(*args, **kwargs)
            for tensor in _tensors([result]) if self.destination is not False else ():
                if not any(_storage(tensor) is _storage(operand) for operand in hosted):
                    self.admit(tensor, name)
            return result

    def refuse_in_capture(self, name):
        if self.capturing:
            raise DeviceFault(f"{name} needs the host, which a CUDA graph cannot hold")

    def admit(self, tensor, name):
        if tensor.dtype in self.hardware.lacks:
            raise DeviceFault(f"{name} gives {tensor.dtype}, which this device lacks")
        return _mark(tensor)

    def _check_mixing(self, name, args, hosted):
        base = name.partition(".")[0]
        if base == "copy_":
            return
        for tensor in hosted:
            written = base.endswith("_") and tensor is args[0]
            is_number = tensor.ndim == 0 and base.rstrip("_") in TAKE_NUMBERS and not written
            is_index = base.rstrip("_") in TAKE_INDICES and any(tensor is i for i in args[1])
            if not (is_number or is_index):
                raise DeviceFault(f"{name} mixes devices: {tuple(tensor.shape)} is on the CPU")


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_device = torch.device(device).type != "cpu"


class _Calls(TorchFunctionMode):
    def __init__(self, hardware):
        super().__init__()
        self.hardware, self.device = hardware, torch.device(hardware.type, 0)
        self.kernels, self.calls = _Kernels(hardware), 0

    def _names_device(self, device):
        kind = torch.device(device).type
        if kind not in ("cpu", "meta", self.device.type):
            raise RuntimeError(f"There is no {kind} device.")
        return kind == self.device.type

    def _run(self, func, args, kwargs, backward=False, destination=None):
        self.calls += 1
        self.kernels.backward, self.kernels.destination = backward, destination
        with self.kernels:
            return func(*args, **kwargs)

    def _check_gradients(self, tensors):
        """Autograd casts a gradient to its tensor's type before it moves it to the CPU."""
        for tensor in tensors if torch.is_grad_enabled() else ():
            if tensor.requires_grad and tensor.dtype in self.hardware.lacks:
                raise DeviceFault(f"a gradient needs {tensor.dtype}, which this device lacks")

    def _to(self, tensor, *args, copy=False, **kwargs):
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        source = _placed(tensor)
        if args and isinstance(args[0], Tensor):
            target = _placed(args[0])
        else:
            target = source if device is None else self._names_device(device)
        if not (source or target):
            return tensor.to(*args, copy=copy, **kwargs)
        if dtype in self.hardware.lacks:
            raise DeviceFault(f"to() casts to {dtype}, which this device lacks")
        self._check_gradients([tensor])
        options = {"copy": copy or source != target} | ({"memory_format": layout} if layout else {})
        return self._run(tensor.to, [dtype or tensor.dtype], options, destination=target)

    def _attribute(self, name, tensor, value):
        if name == "grad" and value is not None:
            return _mark(value, _placed(tensor))
        if name in ("device", "is_cpu", "is_cuda", "is_mps") and _placed(tensor):
            return self.device if name == "device" else name == f"is_{self.device.type}"
        return value

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(getattr(func.__self__, "__name__", ""), args[0], func(*args))
        if name in ("__set__", "device", "_parse_to", "_has_compatible_shallow_copy_type"):
            return func(*args, **kwargs)
        if name == "to":
            return self._to(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return self._to(args[0], name)
        if name == "type_as":
            return self._to(*args)
        if name == "pin_memory":
            if self.device.type != "cuda" or _placed(args[0]):
                raise DeviceFault("only a CPU tensor can be pinned, and only for CUDA")
            return args[0].clone()
        operands = [*_tensors(args), *_tensors(kwargs.values())]
        involved = any(map(_placed, operands))
        if name in ("numpy", "__array__") and involved and not kwargs.get("force"):
            raise DeviceFault("NumPy cannot read a tensor on the device")
        if name in ("tolist", "__repr__", "__format__") or (name == "numpy" and involved):
            return func(*args, **kwargs)
        if name == "__deepcopy__":
            return _mark(func(*args, **kwargs), involved)
        destination = None
        if kwargs.get("device") is not None:
            involved = destination = self._names_device(kwargs["device"])
            kwargs = kwargs | {"device": CPU} if involved else kwargs
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "on_device", False) != involved:
            raise DeviceFault(f"{name} has a generator of another device")
        if not involved:
            return func(*args, **kwargs)
        if name in ("tensor", "as_tensor", "new_tensor"):
            self.kernels.refuse_in_capture(name)
            return self.kernels.admit(func(*args, **kwargs).clone(), name)
        self._check_gradients(operands)
        result = self._run(func, args, kwargs, name in ("backward", "grad"), destination)
        if name == "grad":
            for gradient, tensor in zip(result, _tensors([args[1]]), strict=True):
                self._attribute("grad", tensor, gradient)
        return result


def _group_by_device(lists, with_indices=False):
    """Group tensors in Python, since PyTorch's C++ function sees all of them on the CPU."""
    groups = defaultdict(list)
    for index, tensor in enumerate(lists[0]):
        groups[tensor.device, tensor.dtype].append(index)
    return {
        key: ([[each[i] for i in indices] if each else [] for each in lists], indices)
        for key, indices in groups.items()
    }


def _cuda_functions(hardware):
    capability = hardware.capability
    card = SimpleNamespace(
        major=capability[0],
        minor=capability[1],
        multi_processor_count=hardware.multiprocessors,
        total_memory=hardware.gibibytes * 2**30,
    )

    def is_bf16_supported(including_emulation=True):
        return including_emulation or capability >= (8, 0)

    return {
        "device_count": lambda: 1,
        "get_device_capability": lambda device=None: capability,
        "get_device_properties": lambda device=None: card,
        "is_bf16_supported": is_bf16_supported,
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda device=None: (2**33, 2**34),
        "set_device": lambda device: None,
    }


def _graph_functions(kernels):
    @contextmanager
    def capture(graph, **options):
        with mock.patch.object(kernels, "capturing", True), graph:
            yield

    return {
        "CUDAGraph": _Graph,
        "graph": capture,
        "graph_pool_handle": lambda: (0, 1),
        "Stream": lambda device: None,
        "stream": nullcontext,
        "synchronize": lambda device=None: None,
        "default_generators": [mock.Mock()],
    }


@contextmanager
def simulated(name):
    """Simulate the device of this name in `HARDWARE`, and yield a mode that counts `calls`."""
    import torch._dynamo  # It asks about the hardware once, as it is imported.

    hardware, autocast = HARDWARE[name], torch.autocast.__init__
    calls = _Calls(hardware)
    functions = {
        "is_available": lambda: True,
        "manual_seed": lambda seed: None,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: None,
    }
    if hardware.capability:
        functions |= _cuda_functions(hardware) | _graph_functions(calls.kernels)
    with pytest.MonkeyPatch.context() as patch:
        for backend in (torch.cuda, torch.mps):
            patch.setattr(backend, "is_available", lambda: False)
        for function, stand_in in functions.items():
            patch.setattr(getattr(torch, hardware.type), function, stand_in)
        patch.setattr(torch, "Generator", _Generator)
        patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", _group_by_device)
        patch.setattr(
            torch.autocast,
            "__init__",
            lambda self, device_type, *args, **kwargs: autocast(self, "cpu", *args, **kwargs),
        )
        with calls:
            yield calls
