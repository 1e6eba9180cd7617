"""All that describes a model besides its weights, and how to build its denoiser from that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from undiffuse.core import Discrete, Preconditioned, Predicting, Schedule, Spectrum
from undiffuse.core.bounded import OUTPUTS, Bounded
from undiffuse.core.clusters import Clusters
from undiffuse.core.denoiser import Span
from undiffuse.core.heads import TARGETS, Head, Standardised
from undiffuse.core.mixed import Mixed
from undiffuse.core.schedules import SCHEDULES
from undiffuse.data.codec import Codec
from undiffuse.data.noise import Noise
from undiffuse.errors import InputError, choose
from undiffuse.nets import MLP, Transformer, UNet
from undiffuse.nets.foreign import DiffusersUNet

NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "unet": UNet,
    "mlp": MLP,
    "transformer": Transformer,
    "diffusers": DiffusersUNet,
}


@dataclass(frozen=True)
class Sampler:
    """How a model is sampled unless the caller says otherwise."""

    solver: str
    steps: int
    grid: str
    span: Span
    clip: bool
    variance: str = "posterior"


@dataclass(frozen=True)
class Student:
    """A few-step generator. An `aimed` one is told its target level.

    `ratios` are the levels that it was trained at, if it knows only some, and `steps` the counts of
    calls that it can then stop after. `gamma` is `Hop`'s. `guidance` is what was distilled in.
    `clusters` counts those of its prior, if it has any.
    """

    method: str
    aimed: bool
    gamma: float
    ratios: list[float] | None = None
    steps: list[int] | None = None
    guidance: dict[str, Any] = field(default_factory=dict)
    clusters: int = 0


@dataclass(frozen=True)
class Config:
    """`network` holds a "kind" and its arguments; `classes` holds each class's count of items.

    `origin` tells of the training data: its digest, how it was split, and how its items were cut.
    """

    network: dict[str, Any]
    head: str
    schedule: str | list[float]
    span: Span
    codec: Codec
    sampler: Sampler
    classes: dict[str, int] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    calibrations: list[dict[str, Any]] = field(default_factory=list)
    student: Student | None = None
    condition: Codec | None = None
    origin: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Config:
        """The inverse of `dataclasses.asdict` and JSON."""
        codec, sampler, build = fields["codec"], fields["sampler"], lambda parts: Codec(**parts)
        if fields["head"] == "mixed":
            from undiffuse.tables.codec import TableCodec  # Only tables wait for pandas.

            build = TableCodec.from_json
        noise = Noise(**codec["noise"]) if codec.get("noise") else None
        nested: dict[str, Any] = {
            "span": tuple(fields["span"]),
            "codec": build(codec | {"shape": tuple(codec["shape"]), "noise": noise}),
            "sampler": Sampler(**sampler | {"span": tuple(sampler["span"])}),
            "condition": Codec(**own | {"shape": tuple(own["shape"])})
            if (own := fields.get("condition"))
            else None,
            "student": Student(**fields["student"]) if fields.get("student") else None,
        }
        return Config(**fields | nested)


def build_schedule(schedule: str | Sequence[float]) -> Schedule:
    """From a name, or from DDPM betas."""
    if isinstance(schedule, str):
        return choose(SCHEDULES, schedule, "schedule")()
    return Discrete(schedule)


def build_denoiser(config: Config, custom: nn.Module | None = None) -> Head:
    """An untrained denoiser. A config never names code, so a custom network must be handed in."""
    arguments = dict(config.network)
    kind = arguments.pop("kind")
    if (kind == "custom") != (custom is not None):
        raise InputError(
            "This model has a custom network: in Python, pass it to load() as network=."
            if custom is None
            else "This model builds its own network: leave network= out."
        )
    if config.head == "bounded":
        arguments |= {
            key: OUTPUTS * arguments[key] for key in arguments.keys() & {"channels", "size"}
        }
    if config.student and config.student.aimed:
        arguments["aimed"] = True
    network = choose(NETWORKS, kind, "network")(**arguments) if custom is None else custom
    choose(dict.fromkeys(["edm", "bounded", "mixed", *TARGETS]), config.head, "head")
    schedule = build_schedule(config.schedule)
    shape, student = config.codec.layout.shape, config.student
    prior = Clusters(shape, student.clusters) if student and student.clusters else Spectrum(shape)
    if kind == "diffusers":  # Its checkpoint says nothing of the data, but a student has samples.
        return Predicting(network, config.head, schedule, config.span, prior if student else None)
    if config.head == "edm":
        return Preconditioned(network, config.span, prior)
    if config.head == "mixed":
        if (shares := getattr(config.codec, "shares", None)) is None:
            raise InputError("--head mixed is for tables.")
        return Mixed(network, config.span, prior, config.codec.layout, shares)
    if config.head == "bounded":
        return Bounded(network, config.span, prior, *config.codec.bounds())
    standardised = Standardised(network, config.head, schedule)
    return Predicting(standardised, config.head, schedule, config.span, prior)
