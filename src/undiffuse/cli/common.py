"""Options and output that the commands share."""

import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from undiffuse.errors import InputError

T = TypeVar("T")
ModelName = Annotated[
    str, Argument(metavar="MODEL", help="A model folder, a diffusers folder or a Hub id.")
]
Data = Annotated[str, Argument(help="Items or rows like the model's, as train reads them.")]
Key = Annotated[
    str | None, Option(help="Which array of an .npz or HDF5 file, or sheet of an .xlsx.")
]
Samples = Annotated[
    Path,
    Option(
        "--output", "-o", help=".png (a grid), .npy, .tif or a folder; .csv, .parquet or .xlsx."
    ),
]
Label = Annotated[str | None, Option(help="The class to draw from.")]
Condition = Annotated[
    str | None, Option(help="An array with a vector, or an aligned grid, for each item.")
]
Guidance = Annotated[float, Option(help="Above 1 trades variety for typicality; 1 is unguided.")]
Guide = Annotated[str | None, Option(help="A weaker model to guide away from.")]
GuidanceInterval = Annotated[
    tuple[float, float] | None, Option(help="Guide only between these values of sigma / alpha.")
]
Seed = Annotated[int, Option(min=0, help="Decides every random draw.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, mps.")]
BatchSize = Annotated[int | None, Option(help="Items in one network call.")]
Precision = Annotated[str, Option(help="The network's arithmetic: auto, float32 or bfloat16.")]
Force = Annotated[bool, Option("--force", help="Overwrite the output if it exists.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON on standard output.")]


READING = {
    "key": Key,
    "encoding": Annotated[str | None, Option(help="A table's, such as cp1252; by default UTF-8.")],
    "delimiter": Annotated[str | None, Option(help="Between a table's cells: ; or tab, say.")],
    "decimal": Annotated[str | None, Option(help="A table's decimal mark: . or ,")],
    "dates": Annotated[str | None, Option(help="dmy or mdy, for dates such as 01/02/2024.")],
    "missing": Annotated[str | None, Option(help="What marks a gap in a table, besides nothing.")],
    "header": Annotated[int | None, Option(help="The line with a table's column names.")],
}


def reads(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `Reading`. They arrive as its `**reading`."""
    *own, _ = inspect.signature(command).parameters.values()
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in READING.items()]
    command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
    return command


def among(arguments: dict[str, Any], settings: type) -> dict[str, Any]:
    """Those of a command's arguments that are fields of a settings class."""
    given = arguments | arguments.get("reading", {})
    return {field.name: given[field.name] for field in fields(settings) if field.name in given}


def pairs(texts: list[str] | None, flag: str) -> dict[str, str] | None:
    """From repeated NAME=VALUE options."""
    for text in (text for text in texts or () if "=" not in text):
        raise InputError(f"{flag} takes COLUMN=VALUE, and {text!r} has no equals sign.")
    return {name: value for name, _, value in (t.partition("=") for t in texts)} if texts else None


def leading() -> bool:
    """Of the processes that torchrun starts, only the first speaks and writes."""
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def say(message: str) -> None:
    if leading():
        print(message, file=sys.stderr)


def conclude(result: dict[str, Any], as_json: bool, message: str) -> None:
    say(message)
    if as_json and leading():
        print(json.dumps(result, indent=2))


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """Gives a function of the share done and a note. A log file gets a line for each tenth."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, highlight=False, markup=False)
    columns = (
        title,
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        "left  {task.description}",
    )
    silent = not (console.is_terminal and leading())
    with progress.Progress(
        *columns, console=console, disable=silent, refresh_per_second=2, speed_estimate_period=3600
    ) as bar:
        bar.add_task("", total=1)
        (task,) = bar.tasks

        def update(share: float, note: str) -> None:
            before = task.completed
            bar.update(task.id, completed=share, description=note)
            if silent and int(10 * share) > int(10 * before) and (spent := task.elapsed or 0) > 2:
                say(f"{title} {share:4.0%}  {spent * (1 / share - 1):.0f} s left  {note}")

        yield update


def counted(
    title: str, batches: Iterable[T], count: int, items: Callable[[T], Any] = lambda batch: batch
) -> Iterator[T]:
    """Pass `batches` on, with a progress bar over their `count` items."""
    with progress_bar(title) as update:
        done = 0
        for batch in batches:
            done += len(items(batch))
            update(done / count, f"{done:,} of {count:,}")
            yield batch
