"""Write `src/undiffuse/__init__.pyi`, from which editors and type checkers learn each keyword.

The keywords are added at run time from the classes of settings, which static tools cannot follow.
"""

import inspect
import textwrap
from pathlib import Path

import undiffuse
from undiffuse.settings.keywords import type_name

STUB = Path(__file__).parent.parent / "src" / "undiffuse" / "__init__.pyi"
HEADER = """\
# Generated from undiffuse.settings by `make stubs`. Do not edit.

from collections.abc import Callable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, Self

from numpy import ndarray
from torch import Tensor
from torch.nn import Module

from undiffuse.api import TrainingProgress
from undiffuse.errors import InputError
from undiffuse.kinds.results import DenoisingJob, Scores
from undiffuse.parts import ModelParts
from undiffuse.runtime.progress import Progress
from undiffuse.sampling import Solver
from undiffuse.settings.types import Array, Loader, Pipeline

__version__: str
"""


def docstring(thing):
    return textwrap.indent(f'"""{inspect.getdoc(thing)}\n"""', " " * 4)


def definition(function):
    signature, lines = inspect.signature(function), []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in lines:
            lines.append("*")
        line = parameter.name
        if parameter.annotation is not parameter.empty:
            line += f": {type_name(parameter.annotation)}"
        if parameter.default is not parameter.empty:
            line += f" = {parameter.default!r}"
        lines.append(line)
    parameters = "".join(f"    {line},\n" for line in lines)
    returns = type_name(signature.return_annotation)
    return f"def {function.__name__}(\n{parameters}) -> {returns}:\n{docstring(function)}\n"


def stub():
    members = []
    for member in vars(undiffuse.Model).values():
        if isinstance(member, property):
            members.append("@property\n" + definition(member.fget))
        elif inspect.isfunction(member):
            members.append(definition(member))
    model = f"class Model(ModelParts[Any]):\n{docstring(undiffuse.Model)}\n\n"
    model += textwrap.indent("\n".join(members), " " * 4)
    public = (getattr(undiffuse, name) for name in undiffuse.__all__)
    functions = [definition(each) for each in public if inspect.isfunction(each)]
    names = "".join(f"    {name!r},\n" for name in undiffuse.__all__)
    return "\n".join([HEADER + f"__all__ = [\n{names}]\n", model, *functions])


if __name__ == "__main__":
    STUB.write_text(stub(), "utf-8")
