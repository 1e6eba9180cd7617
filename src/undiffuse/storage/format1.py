"""Format 1, which release 0.1.0 wrote, and its migration to format 2. The schema never changes."""

from typing import Any, Literal

import msgspec
from msgspec.structs import asdict
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.storage.format2 import Schema, Span


class Noise(Schema, frozen=True):
    """The noise model of a codec for noisy data, in format 1."""

    floor: list[float]
    gain: list[float] | None


class Column(Schema, frozen=True):
    """A table's column in format 1.

    `form` is a date's (pattern, bare, decimals, zone) or a number's (decimals, fixed, width,
    prefix, suffix, mark).
    """

    name: str | bool | int | float
    kind: str
    dtype: str | None
    marker: str
    categories: list[str | bool | int | float]
    form: dict[str, str | bool | int | None]
    step: float
    start: int


class Distribution(Schema, frozen=True):
    """The distribution of a column's values or peaks. An ordered one has `step` and `monthly`."""

    values: list[float]
    shares: list[float]
    step: float | msgspec.UnsetType = msgspec.UNSET
    monthly: bool | msgspec.UnsetType = msgspec.UNSET


class Codec(Schema, frozen=True):
    """A codec in format 1. Only a table's has the last five fields, and it uses no others."""

    shape: list[int]
    dtype: str
    channel_axis: int | None
    offset: list[float]
    scale: list[float]
    low: list[float]
    high: list[float]
    clip: bool
    noise: Noise | None
    columns: list[Column] = msgspec.field(default_factory=list)
    marginals: list[Distribution] = msgspec.field(default_factory=list)
    peaks: list[Distribution] = msgspec.field(default_factory=list)
    gaps: list[float] = msgspec.field(default_factory=list)
    rows: int = 0


class Sampler(Schema, frozen=True):
    """The default sampling settings in format 1."""

    solver: str
    steps: int
    grid: str
    span: Span
    clip: bool
    variance: str


class Student(Schema, frozen=True):
    """The record of a distilled model in format 1."""

    method: str
    aimed: bool
    gamma: float
    ratios: list[float] | None
    steps: list[int] | None
    guidance: dict[str, Any]
    clusters: int


class Folder(Schema, frozen=True):
    """The whole `config.json` of format 1."""

    format: Literal[1]
    network: dict[str, Any]
    head: str
    schedule: str | list[float]
    span: Span
    codec: Codec
    sampler: Sampler
    classes: dict[str, int]
    training: dict[str, Any]
    calibrations: list[dict[str, Any]]
    student: Student | None
    condition: Codec | None
    origin: dict[str, Any]
    attachments: list[str] = msgspec.field(default_factory=list)


CHANNELS = ("shape", "dtype", "channel_axis", "offset", "scale", "low", "high", "clip")
CODEC_FIELDS = {
    "array": CHANNELS,
    "noisy": (*CHANNELS, "noise"),
    "table": ("columns", "marginals", "peaks", "gaps", "rows"),
}


def _codec(codec: Codec, kind: str) -> dict[str, Any]:
    return {name: msgspec.to_builtins(getattr(codec, name)) for name in CODEC_FIELDS[kind]}


def _sampler(sampler: Sampler, student: Student | None) -> dict[str, Any]:
    if student is None:
        return {"type": "solving", "aimed": False} | asdict(sampler)
    shared = {name: getattr(sampler, name) for name in ("span", "clip", "variance", "steps")}
    return {"type": "student", "counts": student.steps} | asdict(student) | shared


def migrate(fields: dict[str, Any]) -> dict[str, Any]:
    """Check the fields of a `config.json` of format 1, and return those of format 2."""
    old = msgspec.convert(fields, Folder)
    kind = "table" if old.head == "mixed" else "noisy" if old.codec.noise else "array"
    kept = "network", "head", "schedule", "span", "classes", "origin", "attachments"
    return {name: getattr(old, name) for name in kept} | {
        "format": 2,
        "kind": kind,
        "codec": _codec(old.codec, kind),
        "sampler": _sampler(old.sampler, old.student),
        "fitted_prior": old.network["kind"] != "diffusers" or old.student is not None,
        "condition": _codec(old.condition, "array") if old.condition else None,
        "known_cells": kind == "table" and old.student is None,
        "calibrations": [entry | {"conditioned": False} for entry in old.calibrations],
        "training": migrate_report(old.training),
    }


def migrate_report(report: dict[str, Any]) -> dict[str, Any]:
    """Rename the inputs in a run's report or checkpoint that format 1 spelt as flags."""
    inputs = {name.replace("--", ""): value for name, value in report.get("inputs", {}).items()}
    return report | {"inputs": inputs} if inputs else report


def migrate_attachment(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Split the condition of reference trajectories, which format 1 held as one tensor."""
    others = {name: tensor for name, tensor in tensors.items() if name != "labels"}
    return others | Condition.of_labels(tensors.get("labels")).tensors()
