"""Turning settings into flags, both in a command's signature and in the text of messages."""

import ast
import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, fields
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin

from typer import Option

from undiffuse import settings
from undiffuse.errors import InputError, naming_sizes
from undiffuse.files.disk.output import writing_to
from undiffuse.settings import Settings
from undiffuse.settings.declaring import explain
from undiffuse.settings.keywords import default_of, in_order

Command = Callable[..., None]
KEYWORDS = {"output", "items"} | {
    field.name
    for group in vars(settings).values()
    if inspect.isclass(group) and issubclass(group, Settings)
    for field in fields(group)
}


def flag(keyword: str) -> str:
    """Return a keyword's flag: `noise_std` gives --noise-std, and `from_` gives --from."""
    return f"-{keyword}" if len(keyword) == 1 else f"--{keyword.rstrip('_').replace('_', '-')}"


def _respelt(match: re.Match[str]) -> str:
    keyword, text = match.groups()
    if keyword not in KEYWORDS:
        return match[0]
    try:
        value = True if text is None else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        value = text
    if isinstance(value, dict):
        value = " ".join(f"{name}={entry}" for name, entry in value.items())
    if value is False:
        return f"--no-{flag(keyword)[2:]}"
    return flag(keyword) if value is True else f"{flag(keyword)} {value}"


def as_flags(message: str) -> str:
    """Respell `noise_std` as --noise-std, `labels="none"` as --labels none, and so on."""
    return re.sub(r"`(\w+)(?:=([^`]+))?`", _respelt, message)


def _types(field: Field[Any]) -> list[Any]:
    """Return the types that a setting takes, other than None."""
    members = get_args(field.type) if isinstance(field.type, UnionType) else [field.type]
    return [member for member in members if member is not NoneType]


def _is_mapping(field: Field[Any]) -> bool:
    return get_origin(_types(field)[0]) is Mapping


def _parameter(field: Field[Any]) -> Parameter:
    """Return a setting as a Typer option.

    A setting of several types takes text. A list or a mapping takes its flag once for each entry.
    """
    first, *others = _types(field)
    repeated = get_origin(first) is list
    given_as: Any = list[str] if repeated or _is_mapping(field) else str if others else first
    names = flag(field.name)
    if given_as is bool and field.default is None:
        names += f"/--no-{names[2:]}"
    meaning = as_flags(explain(field)) + (
        " Give COLUMN=VALUE for each column." if _is_mapping(field) else ""
    )
    meaning += " Repeat the flag to give several." * repeated
    annotation = Annotated[given_as | None, Option(names, help=meaning)]
    return Parameter(
        field.name, Parameter.KEYWORD_ONLY, default=default_of(field), annotation=annotation
    )


def _mapping(texts: list[str] | None, keyword: str) -> dict[str, str] | None:
    """Parse the COLUMN=VALUE texts of a repeated flag."""
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"`{keyword}` takes COLUMN=VALUE, and {text!r} has no equals sign.")
    return dict(text.split("=", 1) for text in texts) if texts else None


def command(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Replace each parameter that is a class of settings by a flag for each of its fields.

    The fields named in `without` get no flag. A parameter of type `Path` is taken to be an output.
    """

    def decorate(function: Command) -> Command:
        groups: dict[str, type[Settings]] = {}
        parameters = []
        for parameter in inspect.signature(function).parameters.values():
            group = parameter.annotation
            if inspect.isclass(group) and issubclass(group, Settings):
                groups[parameter.name] = group
                parameters += [_parameter(f) for f in in_order(group) if f.name not in without]
            else:
                parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

        def gathered(group: type[Settings], given: dict[str, Any]) -> Settings:
            values = {}
            for field in (field for field in fields(group) if field.name not in without):
                value = given.pop(field.name)
                values[field.name] = _mapping(value, field.name) if _is_mapping(field) else value
            return group(**values)

        @functools.wraps(function)
        def run(**given: Any) -> None:
            outputs = [value for value in given.values() if isinstance(value, Path)]
            with naming_sizes(dict(given)), writing_to(outputs):
                chosen = {name: gathered(group, given) for name, group in groups.items()}
                function(**given, **chosen)

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
