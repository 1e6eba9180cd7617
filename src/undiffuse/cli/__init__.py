"""The command line: flags, progress and messages. PyTorch is imported only inside commands."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Iterable
from typing import Annotated

import typer

from undiffuse import __version__
from undiffuse.cli import console, judging, making, using
from undiffuse.cli.flags import Command, as_flags
from undiffuse.errors import InputError

ABOUT = "Diffusion models for images, arrays and tables: your data in, a generative model out."
COMMANDS = *making.COMMANDS, *using.COMMANDS, *judging.COMMANDS


def _version(asked: bool) -> None:
    if asked:
        print(f"undiffuse {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _app(commands: Iterable[Command]) -> typer.Typer:
    made = typer.Typer(
        help=ABOUT,
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in commands:
        made.command()(command)
    return made


app = _app(COMMANDS)


def _spare_collections() -> None:
    """Keep the garbage collector from searching all of PyTorch's objects on import and at exit.

    Young garbage is collected as often as before. Only the command's own process may do this.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 500)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake exits 2, with one sentence and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A column's name may be beyond the terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        _spare_collections()
    # Typer builds every flag of every command that it has, which is slower than most answers.
    first = sys.argv[1:2] if arguments is None else arguments[:1]
    named = [command for command in COMMANDS if command.__name__ in first]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place, **named: console.say(str(message))
            _app(named or COMMANDS)(arguments, prog_name="undiffuse")
    except (InputError, OSError) as error:
        print(f"Error: {as_flags(str(error))}", file=sys.stderr)
        sys.exit(2)
