"""Test whether a table's samples or model folder disclose the people in its data."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.results import Scores
from undiffuse.kinds.table.codec import learned_columns
from undiffuse.kinds.table.messages import join_names
from undiffuse.kinds.table.privacy.people import FEWEST, joint_codes
from undiffuse.kinds.table.report.sets import RowSets
from undiffuse.kinds.table.scoring.likelihood import score_values
from undiffuse.report import page
from undiffuse.report.page import Section
from undiffuse.settings import Scoring

FEWEST_HELD_OUT, MOST_TESTED, MOST_ROWS, MOST_SAMPLES = 10, 1000, 4000, 20_000
LEAKING_AUC = 0.55  # An AUC that lies two standard errors above this is a leak.
COMBINED, SHOWN = 7, 5  # The columns whose pairs and triples are tried, and the results shown.
# Samples leak if they match this many times as often as other people do, and this share more.
RATIO, MARGIN = 1.5, 0.02


class Match(NamedTuple):
    """The result of testing how often a combination of columns singles out training people.

    Attributes:
        samples: The share of samples that have such a person's values.
        control: The same share among the rows of people whom the model has not seen.
        excess: How far `samples` lies above what `control` allows, in standard errors.
    """

    columns: list[str]
    samples: float
    control: float
    excess: float


def _combinations(sets: RowSets) -> Iterator[tuple[int, ...]]:
    """Yield the most revealing columns alone, in pairs and in triples, then all traits together."""
    values, columns = sets.values[:MOST_SAMPLES], learned_columns(sets.model.codec.columns)
    distinct = [len(np.unique(cells)) for cells in values.T]
    varied = [place for place, count in enumerate(distinct) if count > 1]
    traits = [place for place in varied if tidy(columns[place].name) in sets.owners.columns]
    ranked = sorted(varied, key=lambda place: (place not in traits, -distinct[place]))
    for size in (1, 2, 3):
        yield from combinations(sorted(ranked[:COMBINED]), size)
    yield from (tuple(each) for each in (traits, varied) if len(each) > 3)


def _matches(sets: RowSets, drawn: np.ndarray) -> Iterator[Match]:
    """Yield a `Match` for each combination of columns.

    For the control, a real row is compared with the training rows of everyone but its own person.
    """
    rows = np.append(sets.trained[: 10 * MOST_SAMPLES], sets.held_out)
    trained, people = np.arange(len(rows)) < len(rows) - len(sets.held_out), sets.people[rows]
    knows = np.isin(people.ids[0], people.ids[0, trained])
    names = [str(column.name) for column in learned_columns(sets.model.codec.columns)]
    values = np.vstack([sets.values[rows], drawn]).round(6)
    codes = [pd.factorize(cells)[0] for cells in values.T]
    for places in _combinations(sets):
        joint = joint_codes(*(codes[place] for place in places))
        real, samples = np.split(joint, [len(rows)])
        sharing = people[trained].count_sharing(real[trained], joint.max() + 1)
        own = joint_codes(people.ids[0], real)
        others = sharing[real] - (knows & np.isin(own, own[trained]))
        ours, control = (((n > 0) & (n < FEWEST)).mean() for n in (sharing[samples], others))
        # A key that is learned never matches another person's.
        if strangers := people[~knows].count:
            unknown = people[~knows].count_sharing(real[~knows], len(sharing)) * (sharing < FEWEST)
            control = max(
                control, (unknown[samples] > 0).mean() * people[trained].count / strangers
            )
        error = (
            ours * (1 - ours) / len(drawn) + (control + 1 / people.count) / people.count
        ) ** 0.5
        excess = (ours - RATIO * control - MARGIN) / error
        yield Match([names[place] for place in places], *map(float, (ours, control, excess)))


def _samples(sets: RowSets) -> np.ndarray:
    return sets.sample(min(sets.settings.n or len(sets.trained), MOST_SAMPLES))


def matches(sets: RowSets) -> Section:
    """Test whether samples single out real people, as a linkage attack would."""
    found = sorted(_matches(sets, _samples(sets)), key=lambda match: -match.excess)
    words = (
        f"A row matches if it has the values of 1 to {FEWEST - 1} people who were trained on, in "
        "some columns together. The control is how often that happens to people whom the model "
        "does not know: how often samples match the held-out people, for as many of those, or if "
        "that is more, how often a real person matches another."
    )
    rows = [[", ".join(each.columns)[:80], each.samples, each.control] for each in found[:SHOWN]]
    table = page.Table(["Columns", "Samples that match", "Control"], rows, "The worst cases")
    leak = None
    if found and (worst := found[0]).excess > 3:
        leak = (
            f"{worst.samples:.0%} of samples match a real person on {join_names(worst.columns)}, "
            f"against {worst.control:.0%} of other real people."
        )
    figures = {
        "people": sets.people.count,
        "person": [" and ".join(key) for key in sets.owners.keys],
        "worst": [each._asdict() for each in found[:SHOWN]],
    }
    return Section("matches", "Do samples match real people?", figures, [words, table], leak=leak)


def folder(sets: RowSets) -> Section:
    """Report whether training counted people before it stored a value."""
    codec, leak = sets.model.codec, None
    if codec.fewest < FEWEST:
        leak = f"The folder holds values that fewer than {FEWEST} people share."
    elif sets.owners.keys and not codec.person.keys:
        leak = (
            f"The rows seem to belong to people, by {join_names(sets.owners.keys[0])}, and "
            "training counted each row as one, so the folder may hold one person's values. If they "
            "are things, such as products, no one is exposed."
        )
    alone = None if sets.owners.keys else "They took each row for a different person."
    if alone and (rule := next(filter(codec.lists_people, codec.rules), None)):
        alone += f" Check that the rule {rule.text!r}, whose table is stored, lists no people."
    words = (
        leak or f"Each category and exact value in it is shared by {codec.fewest} people or more."
    )
    return Section(
        "folder", "What the folder holds", {"pool": codec.fewest}, [words], None, leak, alone
    )


def _auc(members: np.ndarray, others: np.ndarray) -> float:
    """Return the chance that a member has the higher score. A tie counts half."""
    return float((np.sign(members[:, None] - others).mean() + 1) / 2)


def _tested_rows(sets: RowSets, rows: np.ndarray) -> np.ndarray:
    """Select the rows of up to `MOST_TESTED` people, with as many for each as there is room for."""
    owners = pd.Series(pd.factorize(sets.owner_of(rows))[0])
    each = MOST_ROWS // min(MOST_TESTED, owners.nunique() or 1)
    return rows[(owners < MOST_TESTED) & (owners.groupby(owners).cumcount() < each)]


def membership(sets: RowSets) -> Section:
    """Test whether an attacker can tell who was trained on.

    The attacks go by the nearest sample (Chen et al. 2020, arXiv:1909.03935) and by the likelihood
    (Yeom et al. 2018, arXiv:1709.01604). A person's score is the mean of their rows' scores.
    """
    title = "Can its people be told from others?"
    unknown = ~np.isin(sets.owner_of(sets.held_out), sets.owner_of(sets.trained))
    sides = [_tested_rows(sets, rows) for rows in (sets.trained, sets.held_out[unknown])]
    members, others = (len(np.unique(sets.owner_of(rows))) for rows in sides)
    if not sets.is_training_data or min(members, others) < FEWEST_HELD_OUT:
        words = f"This test needs the training data, with {FEWEST_HELD_OUT} people held out."
        proviso = "Too few people were held out to test who was trained on."
        return Section("membership", title, {}, [words], proviso=proviso)
    rows, drawn = sets.values[np.concatenate(sides)], _samples(sets)
    queries, parts = sets.encode(rows).double(), np.array_split(drawn, len(drawn) // 2000 + 1)
    nearest = [torch.cdist(queries, sets.encode(part).double()).amin(1) for part in parts]
    scores = {"by_samples": -torch.stack(nearest).amin(0).numpy().round(5)}
    if sets.model.config.sampler.has_score:
        batches = score_values(sets.model, rows, Scoring(steps=8, seed=sets.settings.seed)).batches
        scores["by_likelihood"] = Scores.join(list(batches)).log_density
    means = pd.DataFrame(scores).groupby(sets.owner_of(np.concatenate(sides)), sort=False).mean()
    aucs = {str(name): _auc(*np.split(own.to_numpy(), [members])) for name, own in means.items()}
    # This is the null standard error of the Mann-Whitney statistic.
    error = ((members + others + 1) / (12 * members * others)) ** 0.5
    figures: dict[str, Any] = {"auc": aucs, "std_error": error, "held_out": others}
    words = (
        f"An attacker is shown {members:,} people who were trained on and {others:,} held-out "
        f"ones, and guesses which are which: by their rows' distance to the nearest of "
        f"{len(drawn):,} samples, or with the model's folder by their likelihood. An AUC of 0.5 is "
        f"chance, here give or take {error:.3f}. These are averages under two simple attacks."
    )
    table = page.Table(["Attack", "AUC"], [[k.replace("_", " "), v] for k, v in aucs.items()])
    leak = None
    if (worst := max(aucs.values())) > LEAKING_AUC + 2 * error:
        what = "samples tell" if aucs["by_samples"] > LEAKING_AUC + 2 * error else "folder tells"
        leak = f"The {what} who was trained on, with an AUC of {worst:.2f}."
    return Section("membership", title, figures, [words, table], leak=leak)
