"""Limits on what a config may ask to have built."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from undiffuse.data.limits import MOST_VALUES
from undiffuse.errors import InputError
from undiffuse.storage.config import Config

MOST_LAYERS = 10_000  # Tensors of weights.
MOST_STEPS = 100_000


@contextmanager
def limited(config: Config, stored: int, path: Path) -> Iterator[None]:
    """Stops the building of a network once it has more weights than the `stored` ones.

    A weight is registered before it is filled, so that its memory is never touched.
    """
    layers, weights, size = 0, 0, config.codec.layout.size

    def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        nonlocal layers, weights
        layers, weights = layers + 1, weights + weight.numel()
        if layers > MOST_LAYERS or weights > stored:
            raise InputError(
                f"{path} does not fit its weights: it asks for a network of more than the "
                f"{stored:,} that are stored, or of more than {MOST_LAYERS:,} layers."
            )

    clusters = config.student.clusters if config.student else 0
    if size > MOST_VALUES or clusters * size > stored or config.sampler.steps > MOST_STEPS:
        raise InputError(
            f"{path} asks for too much: the limits are {MOST_VALUES:,} values in an item and "
            f"{MOST_STEPS:,} steps."
        )
    with register_module_parameter_registration_hook(count):
        yield
