"""A report's verdict and advice in words. A difference counts only if it is beyond chance."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from undiffuse.report.page import Section

AFTER_A_LEAK = (
    "Do not share the samples or the folder yet. Add data, or train for less time with some items "
    "held out. Train a table again with the default --pool, and name its people with --person."
)


class Conclusion(NamedTuple):
    """The head of a report: its verdict, its advice, and the figures of no section."""

    verdict: str
    advice: list[str]
    figures: dict[str, Any]


def _is_memorising(figures: dict[str, Any]) -> bool:
    """Return whether near-copies exceed real items' share by 0.1 plus two standard errors."""
    shares = figures["copying"]["copied_fraction"]
    mean = (shares["samples"] + shares["real"]) / 2
    return (
        shares["samples"] - shares["real"]
        > 0.1 + 2 * (2 * mean * (1 - mean) / figures["items"]) ** 0.5
    )


def _excess_auc(figures: dict[str, Any]) -> float:
    """Return how far the samples' AUC exceeds that of real items, less two standard errors."""
    auc = figures["quality"]["detection_auc"]
    return auc["samples"] - min(0.6, max(0.5, auc["real"])) - figures["items"] ** -0.5


def leaks(figures: dict[str, Any], sections: Sequence[Section]) -> list[str]:
    """List the reasons not to share a model: what the sections found, and any copying."""
    found = [section.leak for section in sections if section.leak]
    if "copying" in figures and _is_memorising(figures):
        share = figures["copying"]["copied_fraction"]["samples"]
        found.insert(
            0, f"The model copies its training data: {share:.0%} of samples are near-copies."
        )
    return found


def sharing(figures: dict[str, Any], reasons: Sequence[str], provisos: Sequence[str]) -> str:
    """Answer plainly whether a model may be shared, given the `reasons` against it."""
    if reasons:
        return f"May I share this? No. {' '.join(reasons)}"
    if "copying" not in figures:
        return "May I share this? Not tested: take the model to be as private as its data."
    if not figures["is_training_data"]:
        return "May I share this? Not tested: that needs the data that the model was trained on."
    answer = "May I share this? Yes, as far as these tests can tell: they found no leak."
    return " ".join([answer, *provisos])


def verdict(figures: dict[str, Any]) -> str:
    """Say how like real items the samples are."""
    if (margin := _excess_auc(figures)) <= 0.02:
        few = (
            f", though {figures['items']} are too few to be sure" if figures["items"] < 100 else ""
        )
        return f"A classifier cannot tell the samples from real items{few}."
    if margin < 0.25:
        return "The samples resemble real items, but a classifier can often tell them apart."
    return "The samples are easy to tell from real items."


def advice(
    figures: dict[str, Any], training: dict[str, Any], faults: list[str], distillable: bool
) -> Iterator[str]:
    """Yield what to try next, given the run's `training` report and the sections' `faults`."""
    yield from faults
    if _excess_auc(figures) <= 0.02:
        faster = " For faster sampling, try undiffuse distill." if distillable else ""
        yield f"Nothing {'else ' if faults else ''}needs mending.{faster}"
        return
    if steps := figures.get("steps"):
        distances, usual = dict(zip(steps["steps"], steps["samples"], strict=True)), steps["usual"]
        best = min(distances, key=distances.__getitem__)
        if best > usual and distances[best] < 0.8 * distances[usual] - 0.01:
            yield f"Use more steps: --steps {best} gives clearly better samples than {usual}."
    kept_early = training.get("kept_iteration", 0) < 0.7 * training.get("iterations", 0)
    if training.get("overfitted") or (kept_early and "validation_loss" in training):
        yield "Add data: the held-out loss stopped falling before the run ended."
    else:
        command = "distill" if "comparison" in training else "train"
        yield f"Train longer: {command} with more --minutes, or go on from this model with --init."
    recall = figures["quality"]["recall"]
    if recall["samples"] < 0.7 * recall["real"]:
        yield "The samples lack some of the data's variety, as their recall shows."
