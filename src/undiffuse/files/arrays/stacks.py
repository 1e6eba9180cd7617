"""Turning arrays with named axes into `Items`, from one file or from all files of a folder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files import pairing
from undiffuse.files.arrays import agreement
from undiffuse.files.disk.chunk_cache import ChunkCache
from undiffuse.files.disk.damage import naming_damage
from undiffuse.files.disk.lazy import LazyItems, LazySource
from undiffuse.files.disk.mapped import ScratchFile
from undiffuse.files.gaps.declared import Marker
from undiffuse.files.geometry import channel_axis
from undiffuse.files.items import Items
from undiffuse.files.metadata.arrangement import (
    Arrangement,
    Crop,
    as_learned,
    by_position,
    by_role,
    grid_rank,
)
from undiffuse.files.metadata.axes import (
    Axis,
    anonymous_axes,
    infer_roles,
    list_axes,
    override_roles,
)
from undiffuse.files.metadata.joining import join_metadata
from undiffuse.files.metadata.orientation import is_placed, orient
from undiffuse.files.metadata.record import VARIABLE, Metadata

MOST_LOADED = 2**28  # Data of more bytes than this stays in its files.


@dataclass(frozen=True)
class Stack:
    """An array with its metadata, before its axes are divided into items.

    Attributes:
        values: An array-like with a shape and a dtype, indexed by one slice for each axis.
        chunks: The shape of its storage chunks, if it has any.
        compressed: Whether a chunk has to be decoded whole.
        declared: Whether the file names its axes or their spacing. If not, roles are guesses.
        strict: Whether unknown axes are an error, instead of being read by position.
    """

    values: Any
    metadata: Metadata
    origin: str
    markers: tuple[Marker, ...] = ()
    notices: tuple[str, ...] = ()
    chunks: tuple[int, ...] | None = None
    compressed: bool = False
    declared: bool = True
    strict: bool = True

    @classmethod
    def plain(cls, values: Any, origin: str, markers: tuple[Marker, ...] = ()) -> "Stack":
        """Wrap an array whose axes have no names yet."""
        metadata = Metadata(".npy", Arrangement(anonymous_axes(values.shape)))
        return cls(values, metadata, origin, markers, declared=False)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.metadata.arrangement.axes


@dataclass(frozen=True)
class AxisOptions:
    """The arguments of `sources.read` that decide how axes become items, under their names."""

    axes: str | None = None
    crop: Crop = None
    rank: int | None = None
    axis: int | str = "auto"
    channels: int | None = None
    learned: Metadata | None = None
    like: Items | None = None

    @property
    def stated_rank(self) -> int | None:
        """The number of grid axes that a model or the crop's shape demands, if any."""
        if self.rank is None and isinstance(self.crop, tuple | list):
            return len(self.crop)
        return self.rank


def _roles(stack: Stack, options: AxisOptions) -> tuple[Axis, ...]:
    """Return a stack's axes with their roles. The setting `axes` omits the axis of variables."""
    several = len(stack.metadata.variables) > 1
    own = [axis for axis in stack.axes if not (several and axis.name == VARIABLE)]
    unnamed = stack.metadata.container == "ndarray" and stack.metadata.affine is None
    text = options.axes
    rest = iter(override_roles(own, text, stack.origin, unnamed) if text else infer_roles(own))
    return tuple(next(rest) if axis in own else axis for axis in stack.axes)


def _has_grid(axes: Sequence[Axis], options: AxisOptions) -> bool:
    """Return whether the axes' roles define a grid.

    Rows along a single spatial axis are vectors, unless they are cropped or a model expects a grid.
    """
    roles = [axis.role for axis in axes]
    if not all(roles) or any(roles.count(role) > 1 for role in "CYX") or options.rank == 0:
        return False
    if options.axes:
        return bool(set(roles) & set("ZYX") or options.stated_rank)
    spatial = len(set(roles) & set("ZYX"))
    return spatial > 1 or (spatial == 1 and bool(options.crop or options.rank))


def _refuse_ambiguity(stack: Stack, axes: Sequence[Axis], options: AxisOptions) -> None:
    """Raise an InputError if axes without a grid cannot safely be read by position."""
    roles = [axis.role for axis in axes]
    twice = [axis for axis in axes if axis.role in tuple("CYX") and roles.count(axis.role) > 1]
    unknown = [axis for axis in axes if not axis.role and not axis.anonymous]
    evident = len(axes) == 1 or (roles[0] in ("T", "N") and len(axes) <= 3)
    doubtful = {"Y", "X"} <= set(roles) or (stack.strict and not evident)
    if twice and len(stack.metadata.variables) > 1 and twice[0].role == "C":
        raise InputError(
            f"{stack.origin} has channels of its own among {list_axes(axes)}, so `key` can name "
            "only one variable. Or give that axis another role with `axes`."
        )
    if options.axis == "auto" and (twice or (unknown and doubtful)):
        example = ("N" * len(axes) + "CYX"[len(axes) < 4 :])[-len(stack.metadata.dims) :]
        raise InputError(
            f"The axes of {stack.origin} are {list_axes(axes)}, and it is not clear how to take "
            f"{list_axes(twice or unknown)}. Give a letter for each, such as `axes={example!r}`: "
            "T is time, Z depth, C channels, Y and X the plane, and N counts items."
        )


def _arranged(stack: Stack, axes: tuple[Axis, ...], rank: int, options: AxisOptions) -> Arrangement:
    """Arrange axes by role, or by position if there is no grid or `channel_axis` disagrees."""
    if (
        options.learned
        and not options.axes
        and (same := as_learned(axes, options.learned.arrangement))
    ):
        return same
    if not _has_grid(axes, options):
        _refuse_ambiguity(stack, axes, options)
        return by_position(axes, options.axis)
    found = by_role(axes, rank, stack.origin)
    by_places = len(axes) - 1 - (options.axis != "none")
    if options.axis == "auto" or options.rank not in (None, by_places):
        return found
    shape, count = found.item_shape, len(found.item) + 1
    own = channel_axis(shape, found.channel_axis)
    if str(options.axis) in (("none",) if own is None else (str(own), str(own - count))):
        return found
    if options.axes or len(stack.metadata.variables) > 1:
        raise InputError(
            f"`channel_axis={options.axis!r}` contradicts the axes of {stack.origin} ({found}): "
            "leave it out."
        )
    return by_position(axes, options.axis)


def _fast_reader(stack: Stack, arrangement: Arrangement, scratch: ScratchFile) -> Any:
    """Return a stack's values in a form from which an item or a crop is quick to read."""
    if isinstance(stack.values, np.ndarray):
        return stack.values
    chunks = stack.chunks or (1,) * len(stack.axes)
    counting = arrangement.order[: len(arrangement.counting)]
    shared = math.prod(chunks[axis] for axis in counting) > 1 and bool(arrangement.grid)
    strided = len(chunks) - 1 in counting and arrangement.shape[-1] > 1 and not stack.chunks
    if stack.compressed or shared or strided:
        return ChunkCache(stack.values, chunks, arrangement.order, scratch)
    return stack.values


def _dtype(stacks: Sequence[Stack]) -> np.dtype:
    """Return the stacks' common dtype, or raise an InputError if they have none or are empty."""
    first, *_ = dtypes = [np.dtype(stack.values.dtype).newbyteorder("=") for stack in stacks]
    for stack, dtype in zip(stacks, dtypes, strict=True):
        if dtype.kind not in "buif":
            raise InputError(f"{stack.origin} holds {dtype} values, but real numbers are needed.")
        if not math.prod(stack.values.shape) or not stack.axes:
            raise InputError(f"{stack.origin} holds no items: its shape is {stack.values.shape}.")
        if dtype != first and not dtype.kind == first.kind == "f":
            raise InputError(
                f"{stack.origin} is {dtype} but {stacks[0].origin} is {first}, so their units "
                "differ: convert them to one depth."
            )
    return np.result_type(*set(dtypes))


def _loaded(stack: Stack, arrangement: Arrangement, dtype: np.dtype) -> np.ndarray:
    with naming_damage(stack.origin):
        values = np.asarray(stack.values[tuple(slice(0, size) for size in arrangement.shape)])
    return np.asarray(arrangement.to_items(values), dtype, order="C")


def _arrays(stacks: Sequence[Stack], found: Sequence[Arrangement], dtype: np.dtype) -> Any:
    """Load the items into memory if they are small, and otherwise read them on demand."""
    pairs = list(zip(stacks, found, strict=True))
    if sum(math.prod(each.shape) for each in found) * dtype.itemsize > MOST_LOADED:
        scratch = ScratchFile()
        return LazyItems(
            [LazySource(_fast_reader(s, each, scratch), each, s.origin) for s, each in pairs], dtype
        )
    batches = [_loaded(stack, each, dtype) for stack, each in pairs]
    if len({batch.shape[1:] for batch in batches}) > 1:
        return [item for batch in batches for item in batch]
    return np.concatenate(batches) if batches[1:] else batches[0]


def _refuse_mismatched_files(stacks: Sequence[Stack], records: Sequence[Metadata]) -> None:
    """Raise an InputError if files differ from the first in their axes, variables or units."""

    def kind(each: Arrangement) -> tuple[Any, ...]:
        return len(each.item), each.channel and each[each.channel].size, each.channel_axis

    first, other = records[0], stacks[0].origin
    for stack, own in zip(stacks[1:], records[1:], strict=True):
        if kind(own.arrangement) != kind(first.arrangement):
            raise InputError(
                f"{stack.origin} and {other} differ in their axes or channels: one has "
                f"{own.arrangement}, and the other {first.arrangement}."
            )
        agreement.require_same_variable(own, first, stack.origin, other)
        agreement.require_same_quantities(own, first, stack.origin, other)


def _aligned(records: Sequence[Metadata], options: AxisOptions) -> list[Metadata]:
    """Orient each source like its paired data, or else the training data, or else the first."""
    if options.like and options.like.metadata:
        likes = pairing.counterparts_of(len(records), options.like)
    else:
        learned = options.learned if is_placed(options.learned) else None
        likes = [learned or records[0]] * len(records)
    paired = bool(options.like and options.like.metadata)
    return [
        replace(own, arrangement=orient(own, like or own, paired))
        for own, like in zip(records, likes, strict=True)
    ]


def _is_ambiguous(stack: Stack, found: Arrangement) -> bool:
    """Return whether the axes could well be read another way, which earns a notice."""
    long = [axis for axis in found.axes if axis.size > 1]
    pairs = zip(stack.axes, found.axes, strict=True)
    return (
        any(own.role != taken.role and own.size > 1 and not own.anonymous for own, taken in pairs)
        or any(axis.role == "Z" or (axis.role == "T" and axis.name in found.item) for axis in long)
        or sum(axis.name in found.counting for axis in long) > 1
        or (found.count == 1 and any(axis.role == "C" and axis.size > 4 for axis in long))
    )


def to_items(stacks: Sequence[Stack], options: AxisOptions, folder: str | None = None) -> Items:
    """Return the items of one source, or of all the files of `folder`."""
    dtype, roles = _dtype(stacks), [_roles(stack, options) for stack in stacks]
    rank = options.stated_rank or grid_rank(roles, options.crop)
    found = [_arranged(s, axes, rank, options) for s, axes in zip(stacks, roles, strict=True)]
    records = _aligned(
        [s.metadata.arranged(a) for s, a in zip(stacks, found, strict=True)], options
    )
    found = [each.arrangement for each in records]
    _refuse_mismatched_files(stacks, records)
    if options.learned:
        for stack, own in zip(stacks, records, strict=True):
            agreement.require_same_quantities(
                own, options.learned, stack.origin, "the training data"
            )
    first, start, gaps = found[0], 0, []
    for stack, each in zip(stacks, found, strict=True):
        rows = frozenset(range(start, start + each.count)) if folder and stack.markers else None
        gaps += [replace(marker, rows=rows) for marker in stack.markers]
        start += each.count
    notices = [*next((stack.notices for stack in stacks if stack.notices), ())]
    if not (options.axes or options.learned) and _is_ambiguous(stacks[0], first):
        others = f" The other files of {folder} are taken likewise." if stacks[1:] else ""
        notices.append(f"Taking {stacks[0].origin} as {first}.{others} `axes` changes that.")
    timed = bool(first.counting) and first[first.counting[0]].role == "T"
    files = zip((stack.origin for stack in stacks), records, strict=True)
    return Items(
        _arrays(stacks, found, dtype),
        folder or stacks[0].origin,
        notices=tuple(notices),
        gaps=tuple(gaps),
        channel_axis=first.channel_axis,
        ordered=timed and (first[first.counting[0]].size > 1 or first.count == 1 < len(stacks)),
        metadata=join_metadata(records) if folder else records[0],
        files=tuple(files) if folder else (),
    )
