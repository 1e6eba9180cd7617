"""The sets of rows that a table's report compares, with each person on one side only."""

import numpy as np

from undiffuse.files.columns.rows import read_rows
from undiffuse.kinds.table.codec import learned_columns
from undiffuse.kinds.table.generation import RowGeneration, TableModel
from undiffuse.kinds.table.privacy.people import People
from undiffuse.kinds.table.reading import identify_people
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.report.sets import Sets
from undiffuse.settings import Evaluating

FEWEST_PEOPLE = 64  # With fewer people, one row of each would be too few to compare.


class RowSets(Sets):
    """The sets of rows that a report compares.

    Each person has at most one row in them, since a classifier could learn a person by heart.

    Attributes:
        values: All rows of the data.
        places: A function that names rows in a message.
        owners: The columns that identify a row's person.
        people: The person behind each row of the data.
    """

    def __init__(self, model: TableModel, data: object, settings: Evaluating) -> None:
        rows, codec = read_rows(data, learned_columns(model.codec.columns), settings), model.codec
        known = rows.digest()["the data"] == model.config.origin.get("digest")
        # Training's own keys reproduce its split. If it had none, the table may still have people.
        self._as_trained = identify_people(rows, codec, again=False)[1]
        self.owners, self.people = identify_people(
            rows, codec, again=not (known and codec.person.keys)
        )
        self.values, self.places = rows.arrays, rows.places
        super().__init__(model, RowGeneration, Cropper(rows.without_cells()), settings)

    def owner_of(self, rows: np.ndarray) -> np.ndarray:
        return self.people.ids[0, rows]

    def split_as_in_training(self) -> tuple[np.ndarray, np.ndarray]:
        origin = self.model.config.origin
        return self._as_trained.split(origin["holdout"], origin["seed"])

    def independent(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.people.count < FEWEST_PEOPLE:
            return rows
        return rows[People(self.people.ids[:1, rows]).sample_one_each(rng)]
