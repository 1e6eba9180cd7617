"""Declaring a setting with its default, help text and limits, and checking its value."""

from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields
from typing import Any

from undiffuse.errors import InputError


@dataclass(frozen=True)
class Limits:
    """The range of numbers from `low` to `high` that a setting accepts.

    Attributes:
        above: Whether `low` itself is excluded.
        whole: Whether only integers are accepted.
    """

    low: float
    high: float
    above: bool = False
    whole: bool = False

    def __contains__(self, value: Any) -> bool:
        try:
            return bool(self.low <= value <= self.high and not (self.above and value == self.low))
        except (TypeError, ValueError):
            return False

    def __str__(self) -> str:
        low, high = (f"{end:,}" if isinstance(end, int) else f"{end:g}" for end in self.ends)
        return f"above {low} and at most {high}" if self.above else f"from {low} to {high}"

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high


def positive(most: float) -> Limits:
    """Return the limits of a number above 0, up to `most`."""
    return Limits(0, most, above=True)


def count(most: int) -> Limits:
    """Return the limits of an integer from 1 to `most`."""
    return Limits(1, most, whole=True)


def setting(
    default: Any,
    meaning: str,
    limits: Limits | None = None,
    *,
    choices: tuple[str, ...] = (),
    recorded: bool = True,
    particular: bool = False,
) -> Any:
    """Declare a field of a `Settings` class.

    Args:
        default: The default value. None usually means that the value is chosen automatically.
        meaning: The help text, which names other settings in backticks.
        limits: The range of a number.
        choices: The only values allowed, if there is such a list.
        recorded: Whether a run stores the value in its model folder.
        particular: Whether only the kinds that list the setting in `accepts` take it.
    """
    about = {"meaning": meaning, "limits": limits, "choices": choices}
    return field(default=default, metadata=about | {"recorded": recorded, "particular": particular})


def explain(setting: Field[Any]) -> str:
    """Return a setting's help text, followed by its limits."""
    meaning, limits = setting.metadata["meaning"], setting.metadata["limits"]
    return f"{meaning} Must be {limits}." if limits else meaning


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The base of all settings checks each field's limits. Subclasses add rules between fields."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is None and each.default is None:
                continue
            limits, choices = each.metadata["limits"], each.metadata["choices"]
            if limits and value not in limits:
                shown = repr(value) if isinstance(value, str) else value
                raise InputError(f"`{each.name}` must be {limits}, not {shown}.")
            if limits and limits.whole:
                if value != int(value):
                    raise InputError(f"`{each.name}` must be a whole number, not {value}.")
                object.__setattr__(self, each.name, int(value))
            if choices and value not in choices:
                listed = " or ".join(map(repr, choices))
                raise InputError(f"`{each.name}` must be {listed}, not {value!r}.")

    def stated(self, *names: str) -> list[str]:
        """Return the `names` whose values differ from their defaults."""
        defaults = {each.name: each.default for each in fields(self)}

        def differs(value: Any, default: Any) -> bool:
            return value is not None and (default is None or value != default)

        return [name for name in names if differs(getattr(self, name), defaults[name])]

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Raise an InputError, "`name` reason.", if any of `names` differs from its default."""
        if stated := self.stated(*names):
            raise InputError(f"`{stated[0]}` {reason}.")

    def among(self, other: type["Settings"]) -> dict[str, Any]:
        """Return the values of the fields that the class `other` has too."""
        return {
            each.name: vars(self)[each.name] for each in fields(other) if each.name in vars(self)
        }
