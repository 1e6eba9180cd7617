"""The batch and the network that suit the data and the budget.

Sizes follow from a nominal speed for each kind of device, never from a clock, so that the same
command always builds the same network.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from undiffuse.core import Level
from undiffuse.core.layout import Layout
from undiffuse.core.mixed import inputs
from undiffuse.core.processes import team
from undiffuse.errors import InputError, choose
from undiffuse.model import Model
from undiffuse.settings import Running, Training

WIDTHS = (16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
UPDATES = 2500  # What a run of two minutes should afford; longer runs grow as the root of time.


def _seconds(settings: Running) -> float:
    """The time allowed, or the time that the iterations stand for."""
    return settings.seconds or 120 * (settings.iterations or 0) / UPDATES


def batch_size(layout: Layout, settings: Running, device: torch.device) -> int:
    """512 vectors or 32 small images. Large items get fewer; long runs and accelerators more."""
    size = max(8, min(32, 2**15 // math.prod(layout.spatial))) if layout.spatial else 512
    size *= 4 if device.type != "cpu" else 2 if _seconds(settings) > 900 else 1
    return size * (team.size if device.type != "cpu" else 1)


def _speed(settings: Running, device: torch.device, precision: torch.dtype) -> float:
    """Operations a second. With --iterations alone, the count of cores decides nothing."""
    threads = min(8, torch.get_num_threads()) * team.size if settings.seconds else 2
    speed = 3.6e10 * threads if device.type == "cpu" else 2e12
    return speed * (1.45 if precision == torch.bfloat16 else 1)


def _operations(settings: Training, device: torch.device, precision: torch.dtype) -> float:
    """The floating-point operations that one update may cost."""
    return _speed(settings, device, precision) * math.sqrt(120 * _seconds(settings)) / UPDATES


def calls(model: Model, settings: Running, precision: torch.dtype) -> float:
    """On how many items the whole budget could call the model."""
    layout = model.codec.layout
    if settings.iterations:
        return (
            6
            * settings.iterations
            * (settings.batch_size or batch_size(layout, settings, model.device))
        )
    with FlopCounterMode(display=False) as counter:
        x = torch.zeros(1, *layout.shape, device=model.device)
        model.denoiser(x, Level.unit(model.config.sampler.span[1] / 2), model.labels(None, 1))
    return (
        _seconds(settings)
        * _speed(settings, model.device, precision)
        / (counter.get_total_flops() + 1e5)
    )


def _unet(layout: Layout, width: int) -> tuple[dict[str, Any], float]:
    """Arguments, and multiplications an item. Stages halve until one sees the whole."""
    patch = 1 if math.prod(layout.spatial) <= 100 else 2
    positions = [math.prod(math.ceil(n / patch) for n in layout.spatial)]
    while positions[-1] > 16:
        factor = patch * 2 ** len(positions)
        positions.append(math.prod(math.ceil(n / factor) for n in layout.spatial))
    widths = [width * min(stage + 1, 4) for stage in range(len(positions))]
    blocks = {1: [4], 2: [2, 2]}.get(len(positions), [2] * (len(positions) - 1) + [1])
    stages = zip(positions, widths, blocks, strict=True)
    cost = sum(p * w**2 * b * 2 * 3 ** len(layout.spatial) for p, w, b in stages)
    shape = {"channels": layout.channels, "spatial": list(layout.spatial)}
    return {"kind": "unet", **shape, "widths": widths, "blocks": blocks, "patch": patch}, cost


def _mlp(layout: Layout, width: int) -> tuple[dict[str, Any], float]:
    cost = 6 * width**2 + 2 * width * layout.size + 400 * width
    return {"kind": "mlp", "size": layout.size, "width": width, "blocks": 3}, cost


def _transformer(
    layout: Layout, width: int, blocks: int = 4, tokens: int = 64
) -> tuple[dict[str, Any], float]:
    """The finest patches that make no more than that many tokens."""
    counts = {
        p: math.prod(math.ceil(n / p) for n in layout.spatial)
        for p in range(1, max(layout.spatial) + 1)
    }
    patch = next(side for side, count in counts.items() if count <= tokens)
    shape = {"channels": layout.channels, "spatial": list(layout.spatial), "patch": patch}
    cost = blocks * counts[patch] * width * (12 * width + 2 * counts[patch])
    return {"kind": "transformer", **shape, "width": width, "blocks": blocks}, cost


def _large_unet(layout: Layout, width: int) -> tuple[dict[str, Any], float]:
    """At width 128, about the size of DDPM's network for CIFAR-10."""
    stages = {"widths": [width, *[2 * width] * 3], "blocks": [6, 8, 8, 10]}
    return _unet(layout, width)[0] | stages | {"patch": math.ceil(max(layout.spatial) / 64)}, 0


def _large_transformer(layout: Layout, width: int) -> tuple[dict[str, Any], float]:
    """At width 1,024, DiT-L's shape."""
    return _transformer(layout, width, 24, 256)


# Each design, and its width if the budget does not choose one.
DESIGNS: dict[str, tuple[Callable[[Layout, int], tuple[dict[str, Any], float]], int | None]] = {
    "unet": (_unet, None),
    "mlp": (_mlp, None),
    "transformer": (_transformer, None),
    "unet-large": (_large_unet, 128),
    "transformer-large": (_large_transformer, 1024),
}


def rows(
    layout: Layout, count: int, settings: Training, device: torch.device, precision: torch.dtype
) -> tuple[dict[str, Any], int]:
    """The network and the batch for a table of `count` rows."""
    batch = settings.batch_size or min(1024, max(128, count // 4), 2**19 // layout.size)
    # The head costs about half as much again as the network.
    allowed, extra = _operations(settings, device, precision) / (9 * batch), inputs(layout)
    fitting = [
        w for w in WIDTHS if _mlp(layout, w)[1] + w * extra <= allowed and w <= 3 * count**0.5
    ]
    return _mlp(layout, settings.width or max([128, *fitting]))[0] | {"inputs": extra}, batch


def network(
    kind: str,
    layout: Layout,
    values: int,
    settings: Training,
    batch: int,
    device: torch.device,
    precision: torch.dtype,
) -> dict[str, Any]:
    """The widest network that the budget can train and `values` numbers of data can support."""
    if kind == "auto":
        kind = "unet" if layout.spatial else "mlp"
    design, fixed = choose(DESIGNS, kind, "network")
    if kind != "mlp" and not layout.spatial:
        raise InputError(f"A {kind} needs a grid: if these are signals, add --channel-axis none.")
    # A network narrower than its input cannot pass the noise through.
    narrowest = 16 if kind == "unet" else 64
    entering = layout.size if kind == "mlp" else layout.channels * 2 ** len(layout.spatial)
    widths = [w for w in WIDTHS if w >= max(narrowest, 2 * entering)] or [WIDTHS[-1]]
    allowed = _operations(settings, device, precision) / (6 * batch)
    supported = max(32, values**0.25) * (1 if kind == "unet" else 10)
    fitting = [w for w in widths if design(layout, w)[1] <= allowed and w <= supported]
    arguments = design(layout, settings.width or fixed or max(fitting, default=widths[0]))[0]
    return arguments | ({"positions": not settings.crop} if arguments["kind"] == "unet" else {})
