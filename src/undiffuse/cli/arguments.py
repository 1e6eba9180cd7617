"""The arguments and options that several commands share, other than settings."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def output(meaning: str) -> Any:
    """Declare a command's --output option, with its help text."""
    return Option("--output", "-o", help=meaning)


ModelName = Annotated[
    str,
    Argument(
        metavar="MODEL", help="A model folder, a diffusers folder, a .safetensors file or a Hub id."
    ),
]
ItemsName = Annotated[str, Argument(help="Data like the model's, in any format that train reads.")]
ModelFolder = Annotated[Path, output("The model folder to write.")]
ItemsFile = Annotated[
    Path,
    output(
        "The output: .png (a grid), .npy, .tif or a folder; for a table, .csv, .parquet or .xlsx."
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON on standard output.")]
FOR_TABLES = ("encoding", "delimiter", "decimal", "dates", "header")
