"""The commands that measure a model: `likelihood`, `evaluate`, `verify` and `info`."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit

from undiffuse.cli import console
from undiffuse.cli.arguments import ItemsName, Json, ModelName, output
from undiffuse.cli.flags import as_flags, command
from undiffuse.errors import InputError
from undiffuse.runtime.progress import follow, track, tracking
from undiffuse.settings import Diagnosing, Evaluating, Placing, Scoring, Writing
from undiffuse.storage.cached_info import read_info


@command()
def likelihood(
    source: ModelName,
    data: ItemsName,
    settings: Scoring,
    placing: Placing,
    writing: Writing,
    output: Annotated[
        Path | None, output("The table of scores to write: .csv, .xlsx or .parquet.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Compute each item's log-likelihood. It is in nats in the data's units, and in bits/dim."""
    from undiffuse.files.disk.output import note_unread
    from undiffuse.jobs.likelihood import write_scores
    from undiffuse.model import load

    note_unread(Path(data), ["the data that is scored"])
    model = load(source, device=placing.device)
    with tracking("Scoring"):
        means = write_scores(model, data, settings, output, writing.force, track)
    error = math.nan if means["std_error"] is None else means["std_error"]
    terms = ", ".join(f"{name} {bits:.4g}" for name, bits in means["terms"].items())
    message = (
        f"Mean of {means['items']:,} items, by {means['method']}: {means['log_density']:.4f} ± "
        f"{error:.2g} nats, {means['bits_per_dim']:.4f} bits/dim{f' ({terms})' if terms else ''}."
    )
    console.conclude(means, as_json, message)


@command()
def evaluate(
    source: ModelName,
    data: Annotated[str, Argument(help="The data that the model was trained on.")],
    settings: Evaluating,
    output: Annotated[Path | None, output("The .html page to write.")] = None,
    as_json: Json = False,
) -> None:
    """Report on a model's quality and leaks. The report also says what to try next."""
    from undiffuse.jobs.evaluate import Evaluation
    from undiffuse.model import load

    evaluation = Evaluation(load(source, device=settings.device), data, output, settings)
    follow("Evaluating", evaluation)
    result = evaluation.finish()
    written = [f"Wrote {output}."] if output else []
    verdict = [] if result["leaks"] else [result["verdict"]]
    console.conclude(result, as_json, result["sharing"], *verdict, *result["advice"], *written)


def _verify_theory(as_json: bool) -> None:
    from undiffuse import identities

    show, checks = console.say if as_json else print, []
    show(f"{'':7}{'error':>9}{'tolerance':>11}{'control':>9}  identity")
    for outcome in identities.verify():
        checks.append(asdict(outcome) | {"passed": outcome.passed})
        show(
            f"{outcome.number:2} {'ok' if outcome.passed else 'FAIL':4}{outcome.error:9.1e}"
            f"{outcome.tolerance:11.1e}{outcome.control_error:9.1e}  {outcome.identity}"
        )
    failed = sum(not check["passed"] for check in checks)
    message = f"{len(checks) - failed} of {len(checks)} checks hold, with a control that fails."
    console.conclude({"passed": not failed, "checks": checks}, as_json, message)
    if failed:
        raise Exit(1)


@command()
def verify(
    settings: Diagnosing,
    placing: Placing,
    source: Annotated[str | None, Argument(metavar="[MODEL]", help="A model to diagnose.")] = None,
    data: Annotated[str | None, Argument(help="Clean data like the model's.")] = None,
    as_json: Json = False,
) -> None:
    """Check the theory, or diagnose a model.

    Without arguments, each result of the theory is checked numerically. With MODEL and DATA, the
    model is measured at several noise levels.
    """
    if source is None:
        return _verify_theory(as_json)
    if data is None:
        raise InputError(f"Diagnosing {source} needs DATA too: undiffuse verify MODEL DATA.")
    from undiffuse.jobs.diagnose import diagnostics
    from undiffuse.model import load

    show = console.say if as_json else print
    rows: list[dict[str, float]] = []
    for row in diagnostics(load(source, device=placing.device), data, settings):
        if not rows:
            show("".join(f"{name:>15}" for name in row))
        show("".join(f"{value:15.3g}" for value in row.values()))
        rows.append(row)
    message = "Each is relative, and 0 for an exact model up to sampling error."
    console.conclude({"levels": rows}, as_json, message)


def _show(facts: dict[str, Any], indent: str = "") -> None:
    for name, value in facts.items():
        if isinstance(value, dict) and value:
            print(f"{indent}{name}:")
            _show(value, indent + "  ")
        elif value not in (None, [], {}):
            values = value if isinstance(value, list) else [value]
            shown = (f"{v:.6g}" if isinstance(v, float) else str(v) for v in values)
            print(f"{indent}{name.replace('_', ' ')}: {', '.join(shown)}")


@command()
def info(source: ModelName, as_json: Json = False) -> None:
    """Describe a model and how it was trained."""
    facts = read_info(Path(source))
    if facts is None:
        from undiffuse.jobs.loading import open_model
        from undiffuse.parts.info import info as describe

        facts = json.loads(json.dumps(describe(open_model(source, "cpu"))))  # As it is cached.
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        doubts = facts.pop("warnings")
        _show(facts)
        for doubt in doubts:
            print(f"warning: {as_flags(doubt)}")


COMMANDS = likelihood, evaluate, verify, info
