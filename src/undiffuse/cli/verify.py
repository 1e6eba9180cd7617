"""`undiffuse verify`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit

from undiffuse.cli import common
from undiffuse.errors import InputError


def _theory(as_json: bool) -> None:
    from undiffuse import identities

    show, checks = common.say if as_json else print, []
    show(f"{'':7}{'error':>9}{'tolerance':>11}{'control':>9}  identity")
    for each in identities.verify():
        checks.append(asdict(each) | {"passed": each.passed})
        show(
            f"{each.number:2} {'ok' if each.passed else 'FAIL':4}{each.error:9.1e}"
            f"{each.tolerance:11.1e}{each.control_error:9.1e}  {each.identity}"
        )
    failed = sum(not each["passed"] for each in checks)
    message = f"{len(checks) - failed} of {len(checks)} checks hold, with a control that fails."
    common.conclude({"passed": not failed, "checks": checks}, as_json, message)
    if failed:
        raise Exit(1)


def verify(
    source: Annotated[str | None, Argument(metavar="[MODEL]", help="A model to diagnose.")] = None,
    data: Annotated[str | None, Argument(help="Clean items of the kind that it models.")] = None,
    key: common.Key = None,
    seed: common.Seed = 0,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Check each result of the theory numerically; or, with MODEL and DATA, diagnose a model."""
    if source is None:
        return _theory(as_json)
    if data is None:
        raise InputError(f"Diagnosing {source} needs DATA too: undiffuse verify MODEL DATA.")
    from undiffuse.model import load
    from undiffuse.workflows.diagnose import diagnostics

    model, show = load(source, device=device), common.say if as_json else print
    rows: list[dict[str, float]] = []
    for row in diagnostics(model, data, key, seed):
        if not rows:
            show("".join(f"{name:>15}" for name in row))
        show("".join(f"{value:15.3g}" for value in row.values()))
        rows.append(row)
    message = "Each is relative, and 0 for an exact model up to sampling error."
    common.conclude({"levels": rows}, as_json, message)
