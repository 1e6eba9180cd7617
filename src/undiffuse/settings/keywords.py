"""Turning the fields of a class of settings into a function's documented keywords."""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from inspect import Parameter
from typing import Any, TypeVar, cast

from undiffuse.errors import UnknownKeyword, closest, naming_sizes
from undiffuse.settings.declaring import Settings, explain

Function = TypeVar("Function", bound=Callable[..., Any])
WRAPPER = textwrap.TextWrapper(88, " " * 4, " " * 8, break_on_hyphens=False)


def in_order(settings: type[Settings]) -> list[Field[Any]]:
    """Return the fields in the order of the help: the most used first, and shared ones last."""
    names = ["n", "minutes", "iterations", "steps"]
    names += [name for base in settings.__mro__ for name in inspect.get_annotations(base)]
    return sorted(fields(settings), key=lambda field: names.index(field.name))


def default_of(field: Field[Any]) -> Any:
    """Return a field's default, in the form that `inspect.Parameter` takes."""
    return Parameter.empty if field.default is MISSING else field.default


def type_name(annotation: Any) -> str:
    """Return a type annotation as text, without module names."""
    return re.sub(r"(\w+\.)+", "", inspect.formatannotation(annotation))


def keywords(*groups: type[Settings]) -> Callable[[Function], Function]:
    """Decorate a function that ends in `**settings`.

    Its signature then lists each field with its type and default, its docstring ends with their
    meanings, and a misspelt keyword gets a suggestion. A field that the function also names as a
    parameter may be passed by position. The docstring must end with its `Args:`, if it has any.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *named, _ = signature.parameters.values()
        parameters = {each.name: each for each in named}
        doc = inspect.cleandoc(function.__doc__ or "")
        lines = [doc] if "\nArgs:\n" in doc else [doc, "", "Args:"]
        for field in (field for group in groups for field in in_order(group)):
            keyword = Parameter(field.name, Parameter.KEYWORD_ONLY, default=default_of(field))
            parameter = parameters.get(field.name, keyword)
            parameters[field.name] = parameter.replace(annotation=field.type)
            entry = f"{field.name}: {explain(field)}"
            lines += WRAPPER.wrap(entry)

        @functools.wraps(function)
        def checked(*arguments: Any, **given: Any) -> Any:
            for name in given:
                if name not in parameters:
                    meant = closest(name, parameters)
                    hint = (
                        f"did you mean `{meant}`?" if meant else "help() lists those that it has."
                    )
                    raise UnknownKeyword(f"{function.__name__}() has no keyword {name!r}: {hint}")
            with naming_sizes(dict.fromkeys(parameters) | given):
                return function(*arguments, **given)

        checked.__doc__ = "\n".join(lines)
        full = signature.replace(parameters=list(parameters.values()))
        checked.__signature__ = full  # type: ignore[attr-defined]
        annotations = {name: each.annotation for name, each in parameters.items() if name != "self"}
        checked.__annotations__ = annotations | {"return": signature.return_annotation}
        return cast(Function, checked)

    return decorate
