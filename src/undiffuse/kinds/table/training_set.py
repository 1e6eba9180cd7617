"""The training set of a table: batches of encoded rows, some with cells that are given."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Spectrum
from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.files.columns.column import NAMED, UNSEEN
from undiffuse.files.columns.rows import Rows, read_rows
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.table import notices
from undiffuse.kinds.table.cascade.codec import CascadeCodec
from undiffuse.kinds.table.cascade.head import Cascade
from undiffuse.kinds.table.cascade.recipe import RowProfile
from undiffuse.kinds.table.codec import TableCodec, learned_columns
from undiffuse.kinds.table.generation import RowGeneration, TableModel
from undiffuse.kinds.table.onehot.codec import OneHotCodec
from undiffuse.kinds.table.outliers.screening import Screening
from undiffuse.kinds.table.reading import fit_table, identify_people
from undiffuse.kinds.table.rules.base import Rule
from undiffuse.kinds.table.rules.learning import describe_breach, learn_rules
from undiffuse.kinds.table.rules.ruleset import RuleSet
from undiffuse.kinds.training_set import Split, TrainingSet
from undiffuse.parts import Config
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import batch_rows
from undiffuse.recipes import Profile
from undiffuse.runtime.devices import send
from undiffuse.runtime.progress import Track, untracked
from undiffuse.settings import Sampling, Training

ACCEPTANCE_ROWS, FEW_ACCEPTED = 4096, 0.2
MOST_SHOWN = 30  # Rules, at the start of a run.


def _refuse_new_categories(rows: Rows, trained: np.ndarray) -> None:
    """Raise an InputError for a category that the earlier model has no place for."""
    for column, values in zip(rows.columns, rows.arrays[trained].T, strict=True):
        if column.kind in NAMED and (new := values == UNSEEN).any():
            raise InputError(
                f"Column {column.name!r} has a category that the earlier model lacks, on "
                f"{rows.sheet.place(int(trained[new].min()))}: train a new model."
            )


def _refuse_broken_rules(rows: Rows, rules: list[Rule], allowed_errors: int) -> None:
    """Raise an InputError if more than `allowed_errors` rows break an earlier model's rule."""
    for rule in rules:
        if (broken := rule.broken(rows.arrays)).sum() > allowed_errors:
            breach = describe_breach(rule, broken, rows.places)
            raise InputError(f"The earlier model's rule {breach}: train a new model.")


class TableSet(TrainingSet[TableCodec]):
    """A training set of rows. Its codec is fitted to the training rows alone."""

    def __init__(
        self,
        data: Any,
        settings: Training,
        device: torch.device,
        init: Config[TableCodec] | None,
        track: Track = untracked,
    ) -> None:
        types = {tidy(name): kind for name, kind in (settings.types or {}).items()}
        diffusing = settings.objective in (None, "edm")
        if init:
            codec = init.codec
            read = read_rows(data, learned_columns(codec.columns), settings)
            new = read.digest()["the data"] != init.origin.get("digest")
            owners, people = identify_people(read, codec, new, settings.person)
            items, split = read.without_cells(), Split.of(read, settings, init, people.split)
            screening = Screening(len(read), codec.trends is not None)
            screening.check_cells(read.columns, read.cells, read.arrays)
            if new:
                _refuse_new_categories(read, screening.among(split.trained))
                _refuse_broken_rules(read, codec.rules, screening.allowed_errors)
            rules = codec.ruleset
        else:
            items, columns, owners, people, screening = fit_table(data, settings, track)
            split = Split.of(items, settings, None, people.split)
            stated, find = list(settings.rule or ()), settings.rules is not False
            rules = RuleSet(learned_columns(columns), [])
            if stated or find:
                evidence = screening.evidence(rules.columns, items.arrays, split.trained, people)
                rules = learn_rules(evidence, items.arrays, stated, find, items.places, track)
        trends = screening.check_rows(rules, items.arrays, split.trained, people)
        unscreened = split.trained
        trained, held_out = map(screening.among, (split.trained, split.held_out))
        split = replace(split, trained=trained, held_out=held_out)
        if not init:
            # A few-step objective trains one network for the whole row.
            form = CascadeCodec if diffusing else OneHotCodec
            wide = rules.widened(items.arrays[split.trained])
            codec = form.fit(columns, rules, wide, people[split.trained], items.origin)
        codec, self._people = replace(codec, person=owners, trends=trends), people
        super().__init__(Cropper(items), split, codec, settings.seed, device)
        self._values = items.arrays
        if isinstance(codec, CascadeCodec) and not diffusing:
            self.notices.append(
                "This `objective` trains only how numbers are placed. Categories and bins are "
                "drawn as the earlier model learned them."
            )
        self.known_cells = init.known_cells if init else True
        self.notices += notices.about_people(owners, people)
        self.notices += notices.about_schema(codec.columns, types)
        for column, values in zip(learned_columns(codec.columns), self._values.T, strict=True):
            self.notices += notices.about_values(column, values, unscreened, screening.kept)
            self.notices += notices.about_order(column, values)
        self.notices += notices.about_pooled(
            learned_columns(codec.columns), self._values, people.fewest
        )
        self.notices += screening.notices(items.places)
        self.remarks = self._describe_rules()

    def encoded_examples(self) -> Tensor:
        rows = self.split.trained[: 2**23 // self.codec.layout.size]
        return self.codec.encode(self._values[rows])

    @cached_property
    def profile(self) -> Profile:
        """The profile names ODE solvers, as fresh noise would shift the categories' shares."""
        if isinstance(self.codec, OneHotCodec):
            return replace(super().profile, solver="unipc", steps=16, finest=0.01)
        rows = self.split.trained
        items, private = (
            self._people[rows].independent_rows(self._values[rows]),
            self.codec.fewest > 1,
        )
        normal = Spectrum(self.codec.layout.shape)
        return RowProfile(normal, "angular", 4, finest=0.01, items=items, private=private)

    def initialise(self, head: Head) -> None:
        if isinstance(head, Cascade) and isinstance(self.codec, CascadeCodec):
            rows = self.split.trained[: 2**22 // len(self.codec.partitions)]
            copula = self.codec.copula(self.codec.ruleset.widened(self._values[rows]))
            head.gaussian.load_state_dict(copula.state_dict())

    def calibrated_codec(self, model: TableModel) -> TableCodec:
        """Return the codec with the share of rows that keep the rules, which likelihoods need."""
        if not model.codec.rules:
            return model.codec
        rows = RowGeneration(model, Sampling(n=ACCEPTANCE_ROWS, seed=self.seed)).accepted()
        if len(rows) < FEW_ACCEPTED * ACCEPTANCE_ROWS:
            warnings.warn(
                f"Only {len(rows) / ACCEPTANCE_ROWS:.1%} of the model's rows keep its rules, and "
                "the rest are drawn again. Sampling will be slow, and less faithful: train for "
                "longer, or give `rules=False` and state the rules that matter.",
                stacklevel=2,
            )
        return replace(model.codec, accepted=max(1, len(rows)) / ACCEPTANCE_ROWS)

    def _describe_rules(self) -> list[str]:
        rules = self.codec.describe()["rules"]
        more = [f"... and {len(rules) - MOST_SHOWN} more, which info lists."]
        lines = [*rules[:MOST_SHOWN], *more * (len(rules) > MOST_SHOWN)]
        kept = ["The model keeps these rules:", *(f"  {line}" for line in lines)] if rules else []
        alone = "No column is taken for a person's ID, so each row counts as one person."
        return [*[alone] * (not self.codec.person.keys), *kept]

    def summary(self) -> str:
        kinds = self.codec.describe()["columns"]
        columns = ", ".join(f"{name} ({kind})" for name, kind in kinds.items())
        return f"{len(self.items):,} rows of {columns}"

    def batch(self, size: int, seed: int, number: int, held_out: bool) -> tuple[Tensor, Condition]:
        values = self._values[batch_rows(self.rows(held_out), size, seed, number)]
        values = self.codec.ruleset.widened(values)
        rng = np.random.default_rng([seed, number])
        x = self.codec.encode_wide(values, rng.random(values.shape))
        cells = self.codec.random_cells(x, values, rng) if self.known_cells else Condition()
        return send(x, self.device), cells.to(self.device)
