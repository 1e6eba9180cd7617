"""The log-probability of rows: that of independent cells, plus what the network finds."""

import math
from typing import Any

import numpy as np

from undiffuse.batches.rows import spans
from undiffuse.core import Draws, processes
from undiffuse.errors import InputError
from undiffuse.generation import Conditions
from undiffuse.kinds.results import ScoreBatches, Scores
from undiffuse.kinds.table.codec import learned
from undiffuse.kinds.table.generation import RowGeneration, TableModel
from undiffuse.kinds.table.rows import read_rows
from undiffuse.settings import Sampling, Scoring

STRATA = 32


def score_values(model: TableModel, values: np.ndarray, settings: Scoring) -> ScoreBatches:
    drawer = RowGeneration(model, Sampling()).drawer

    def scores(rows: range) -> Scores:
        wide, draws = model.codec.ruleset.widened(values[rows]), Draws([settings.seed, 3], rows, 64)
        independent, gain, error = drawer.score(wide, settings.steps or STRATA, draws)
        nats_per_bit, total = values.shape[1] * math.log(2), independent + gain
        terms = {"independent": -independent / nats_per_bit, "dependence": -gain / nats_per_bit}
        return Scores("elbo", total, -total / nats_per_bit, error, terms)

    batches = spans(len(values), settings.batch_size or drawer.batch_size)
    return ScoreBatches(processes.shared(scores, batches), len(values))


def score(model: TableModel, data: Any, settings: Scoring) -> ScoreBatches:
    model.require_score("A likelihood")
    Conditions(model, settings.label)
    if settings.method not in (None, "elbo") or settings.stated("variance", "probes", "tolerance"):
        raise InputError("Categories have no density for an ODE: a table takes only `steps`.")
    values = read_rows(data, learned(model.codec.columns), settings).arrays
    return score_values(model, values, settings)
