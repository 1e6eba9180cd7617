"""Registries of kinds, recipes and backbones, to which outside code can add."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from undiffuse.errors import choose

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """A registry maps names to kinds, recipes or backbones, and imports each on first use.

    A program adds one with `register`. An installed package adds one with an entry point in
    `group`, and then the command line finds it too.

    Args:
        what: The word for an entry in messages, such as "kind".
        group: The name of the entry point group that installed packages add to.
        built_in: The location of each of the library's own entries, as `module:attribute`.
    """

    def __init__(self, what: str, group: str, built_in: Mapping[str, str]) -> None:
        self._what, self._group, self._built_in = what, group, built_in

    @cached_property
    def _entries(self) -> dict[str, T | EntryPoint]:
        ours = (EntryPoint(name, place, self._group) for name, place in self._built_in.items())
        return {point.name: point for point in (*ours, *entry_points(group=self._group))}

    def register(self, name: str, entry: T) -> None:
        """Add `entry` under `name`, which must be new."""
        if name in self:
            raise ValueError(f"There is already a {self._what} named {name!r}.")
        if getattr(entry, "name", name) != name:
            raise ValueError(
                f"A {self._what} that has a name is registered under it, not {name!r}."
            )
        self._entries[name] = entry

    def unregister(self, name: str) -> None:
        """Remove the entry `name`."""
        del self._entries[name]

    def find(self, name: str) -> T:
        """Return the entry `name`, or raise an InputError that lists the valid names."""
        return choose(self, name, self._what)

    def __getitem__(self, name: str) -> T:
        entry = self._entries[name]
        return entry.load() if isinstance(entry, EntryPoint) else entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
