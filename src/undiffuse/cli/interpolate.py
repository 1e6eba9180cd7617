"""`undiffuse interpolate`."""

from typing import Annotated

from typer import Option

from undiffuse.cli import common
from undiffuse.errors import InputError
from undiffuse.settings import ENCODING_STEPS, Reading


def interpolate(
    source: common.ModelName,
    data: common.Data,
    output: common.Samples,
    items: Annotated[tuple[int, int], Option(help="Which two items of DATA.")] = (0, 1),
    n: Annotated[int, Option("-n", help="How many, both ends included.")] = 8,
    steps: Annotated[int, Option(help="Network calls each way.")] = ENCODING_STEPS,
    label: common.Label = None,
    key: common.Key = None,
    device: common.Device = "auto",
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Go from one item to another, through the noises that encode them."""
    from undiffuse.data.writers import refuse_existing, write
    from undiffuse.model import load

    refuse_existing(output, force)
    model = load(source, device=device)
    model.needs_arrays("Interpolating")
    arrays = model.read(data, Reading(key=key)).arrays
    if not all(0 <= index < len(arrays) for index in items):
        raise InputError(f"--items must be from 0 to {len(arrays) - 1} for {data}, not {items}.")
    path = model.interpolate(arrays[items[0]], arrays[items[1]], n, steps=steps, label=label)
    write(output, [path], n, model.codec, force)
    common.conclude({"output": str(output), "shape": path.shape}, as_json, f"Wrote {output}.")
