"""Format 2 of `config.json`, which is the one that is written.

These classes are the format. They change only with its number, whatever becomes of `Config`, whose
docstring explains their fields. "codec" and "network" belong to the kind and the backbone.
"""

from dataclasses import asdict
from typing import Any, Literal

import msgspec

from undiffuse import parts, samplers
from undiffuse.errors import InputError
from undiffuse.kinds import KINDS

Span = tuple[float, float]


class Schema(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """No field without a default may be missing, and none unknown."""


class Sampler(Schema, frozen=True, tag_field="type"):
    steps: int
    span: Span
    clip: bool
    variance: str
    aimed: bool


class Solving(Sampler, frozen=True, tag="solving"):
    solver: str
    grid: str
    guidance: float = 1.0


class Student(Sampler, frozen=True, tag="student"):
    method: str
    gamma: float
    ratios: list[float] | None
    counts: list[int] | None
    guidance: dict[str, Any]
    clusters: int
    rank: int = 0
    classes: int = 0


class Calibration(Schema, frozen=True):
    name: str
    steps: int
    guidance: dict[str, Any]
    conditioned: bool
    error: float
    standard_solver: str
    standard_error: float
    used: bool
    fitted_noises: int
    held_out_noises: int
    seconds: float


class Folder(Schema, frozen=True):
    format: Literal[2]
    kind: str
    codec: dict[str, Any]
    network: dict[str, Any]
    head: str
    schedule: str | list[float]
    span: Span
    sampler: Solving | Student
    fitted_prior: bool
    classes: dict[str, int]
    condition: dict[str, Any] | None
    known_cells: bool
    calibrations: list[Calibration]
    origin: dict[str, Any]
    training: dict[str, Any]
    attachments: list[str]


SAMPLERS: dict[str, type[samplers.Sampler]] = {
    "solving": samplers.Solving,
    "student": samplers.Student,
}


def to_fields(config: parts.Config, attachments: list[str]) -> dict[str, Any]:
    """What `config.json` is to hold."""
    tags = {sampler: tag for tag, sampler in SAMPLERS.items()}
    if (tag := tags.get(type(config.sampler))) is None:
        raise InputError("A folder holds only the samplers Solving and Student, and no subclass.")
    converted = {
        "format": 2,
        "codec": config.codec.to_json(),
        "sampler": {"type": tag} | asdict(config.sampler),
        "condition": config.condition.to_json() if config.condition else None,
        "attachments": attachments,
    }
    fields = vars(config) | converted
    return {name: fields[name] for name in Folder.__struct_fields__}


def to_config(fields: dict[str, Any]) -> tuple[parts.Config, list[str]]:
    """The config that checked fields describe, and the names of its attachments."""
    folder = msgspec.convert(fields, Folder)
    sampler = SAMPLERS[fields["sampler"]["type"]](**msgspec.structs.asdict(folder.sampler))
    kind = KINDS.find(folder.kind)
    config = parts.Config(
        kind=folder.kind,
        codec=kind.codec.from_json(folder.codec),
        network=folder.network,
        head=folder.head,
        schedule=folder.schedule,
        span=folder.span,
        sampler=sampler,
        fitted_prior=folder.fitted_prior,
        classes=folder.classes,
        condition=kind.condition_codec.from_json(folder.condition) if folder.condition else None,
        known_cells=folder.known_cells,
        calibrations=[msgspec.structs.asdict(entry) for entry in folder.calibrations],
        origin=folder.origin,
        training=folder.training,
    )
    return config, folder.attachments
