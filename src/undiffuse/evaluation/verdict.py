"""From a report's figures to plain words. A difference counts only if it is beyond chance."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def _copies(figures: dict[str, Any]) -> bool:
    shares = figures["copying"]["copied_fraction"]
    mean = (shares["samples"] + shares["real"]) / 2
    return (
        shares["samples"] - shares["real"]
        > 0.1 + 2 * (2 * mean * (1 - mean) / figures["items"]) ** 0.5
    )


def _margin(figures: dict[str, Any]) -> float:
    """How far detection lies above that of real items, less about two standard errors."""
    auc = figures["quality"]["detection_auc"]
    return auc["samples"] - min(0.6, max(0.5, auc["real"])) - figures["items"] ** -0.5


def _spectrum_fault(figures: dict[str, Any]) -> str | None:
    for channel, about in enumerate(figures.get("fields", {}).get("channels", ())):
        if own := about.get("spectrum"):
            ours, real = (np.array(own[name]) + 1e-30 for name in ("samples", "real"))
            worst = int(np.abs(np.log(ours / real)).argmax())
            if figures["items"] >= 30 and not 1 / 3 < (ratio := ours[worst] / real[worst]) < 3:
                where = f"At {own['frequency'][worst]:.2g} cycles a cell, channel {channel}"
                return f"{where} has {ratio:.2g} times the real power"
    return None


def verdict(figures: dict[str, Any]) -> str:
    if _copies(figures):
        share = figures["copying"]["copied_fraction"]["samples"]
        return f"The model copies its training data: {share:.0%} of samples are near-copies."
    if (margin := _margin(figures)) <= 0.02:
        few = f", though {figures['items']} are too few to be sure" * (figures["items"] < 100)
        return f"A classifier cannot tell the samples from real items{few}."
    if margin < 0.25:
        return "The samples resemble real items, but a classifier can often tell them apart."
    return "The samples are easy to tell from real items."


def advice(figures: dict[str, Any], training: dict[str, Any], student: bool) -> Iterator[str]:
    kept, last = training.get("kept_iteration", 0), training.get("iterations", 0)
    if _copies(figures):
        yield "Add data, or train for less time with some items held out. Do not share samples yet."
        return
    if off := _spectrum_fault(figures):
        yield f"{off}. If that scale matters, train longer and use more --steps."
    if _margin(figures) <= 0.02:
        yield (
            f"Nothing {'else ' * bool(off)}needs mending."
            + " For faster sampling, try undiffuse distill." * (not student)
        )
        return
    steps = figures["steps"]
    usual, (least, count) = (
        steps["samples"][steps["steps"].index(steps["usual"])],
        min(zip(steps["samples"], steps["steps"], strict=True)),
    )
    if count > steps["usual"] and least < 0.8 * usual - 0.01:
        yield f"Use more steps: --steps {count} gives clearly better samples than {steps['usual']}."
    if training.get("overfitted") or (not student and kept < 0.7 * last):
        yield "Add data: the held-out loss stopped falling before the run ended."
    else:
        more = "distill" if "comparison" in training else "train"
        yield f"Train longer: {more} with more --minutes, or go on from this model with --init."
    if (recall := figures["quality"]["recall"])["samples"] < 0.7 * recall["real"]:
        yield "The samples lack some of the data's variety, as their recall shows."
