"""`Config`: everything that describes a model besides its weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from undiffuse.core import Discrete, Schedule
from undiffuse.core.denoiser import Span
from undiffuse.core.schedules import SCHEDULES
from undiffuse.errors import choose
from undiffuse.parts.channels import ChannelCodec
from undiffuse.parts.codec import Codec
from undiffuse.parts.samplers import Sampler

KindsCodec = TypeVar("KindsCodec", bound=Codec, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Config(Generic[KindsCodec]):
    """A model's description. `storage` maps it to and from each format's schema.

    Attributes:
        kind: The name of the model's kind of data.
        codec: The map between the user's items and the tensors that are diffused.
        network: The name of the backbone, under "kind", and that backbone's arguments.
        head: What the network predicts.
        schedule: A schedule's name, or DDPM's betas.
        span: The range of sigma / alpha that the denoiser knows.
        sampler: The model's way of sampling, with its defaults.
        fitted_prior: Whether the prior was fitted to data, and is not just standard normal.
        classes: The number of training items in each class, by the class's name.
        condition: The codec of the vector or grid that the model is conditioned on, if any.
        known_cells: Whether the model was trained to be given some of an item's values.
        calibrations: The calibrated solvers, each with its error beside the best standard one's.
        origin: The training data's digest, how it was split, and how its items were cut.
        training: The report of the run that made the model.
    """

    kind: str
    codec: KindsCodec
    network: dict[str, Any]
    head: str
    schedule: str | list[float]
    span: Span
    sampler: Sampler
    fitted_prior: bool = True
    classes: dict[str, int] = field(default_factory=dict)
    condition: ChannelCodec | None = None
    known_cells: bool = False
    calibrations: list[dict[str, Any]] = field(default_factory=list)
    origin: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)


def build_schedule(schedule: str | Sequence[float]) -> Schedule:
    """Build a noise schedule from its name, or from DDPM's betas."""
    if isinstance(schedule, str):
        return choose(SCHEDULES, schedule, "schedule")()
    return Discrete(schedule)
