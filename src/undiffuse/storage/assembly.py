"""Building a model's denoiser from its config: its kind's head, around its backbone's network."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from undiffuse.backbones.custom import find_backbone
from undiffuse.core import Spectrum
from undiffuse.core.heads import Head
from undiffuse.errors import InputError, choose
from undiffuse.files.limits import MOST_VALUES
from undiffuse.kinds import KINDS
from undiffuse.parts import Config
from undiffuse.settings.shared import MOST_STEPS

MOST_LAYERS = 10_000  # The most weight tensors in a stored network.
MOST_WEIGHTS = 10**9  # The most weights in a new network. Training holds six copies or so.


def _network(config: Config, custom: nn.Module | None) -> nn.Module:
    backbone = find_backbone(config.network, custom)
    head = choose(KINDS.find(config.kind).heads, config.head, "head")
    arguments = {name: value for name, value in config.network.items() if name != "kind"}
    arguments = backbone.widened(arguments, head.copies)
    return backbone.build(backbone.aimed(arguments) if config.sampler.aimed else arguments)


def build_denoiser(config: Config, custom: nn.Module | None = None, seed: int = 0) -> Head:
    """Build an untrained denoiser. A config names no code, so a `custom` network is passed in."""
    head, backbone = (
        KINDS.find(config.kind).heads[config.head],
        find_backbone(config.network, custom),
    )
    shape = config.codec.layout.shape
    prior = config.sampler.untrained_prior(shape) if config.fitted_prior else Spectrum()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return head.build(config, _network(config, custom), prior, backbone.predicting)


def check_size(config: Config) -> None:
    """Raise an InputError if the network is too large, before any memory is taken for it."""
    with torch.device("meta"):
        weights = sum(weight.numel() for weight in _network(config, None).parameters())
    if weights > MOST_WEIGHTS:
        raise InputError(
            f"The network would have {weights:,} parameters, and the limit is {MOST_WEIGHTS:,}: "
            "give a smaller `width`, or smaller items."
        )


@contextmanager
def size_limits(config: Config, stored: int, path: Path) -> Iterator[None]:
    """Raise an InputError once a network under construction has more weights than are `stored`.

    A weight is registered before it is initialised, so its memory is never touched.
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

    sampler = config.sampler
    if size > MOST_VALUES or sampler.prior_numbers(size) > stored or sampler.steps > MOST_STEPS:
        raise InputError(
            f"{path} asks for too much: the limits are {MOST_VALUES:,} values in an item and "
            f"{MOST_STEPS:,} steps."
        )
    with register_module_parameter_registration_hook(count):
        yield
