"""Define the base class of table codecs. An item is a row with one value per learned column."""

import warnings
from abc import abstractmethod
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import msgspec
import numpy as np
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.errors import InputError
from undiffuse.files.columns.column import ORDERED, Column
from undiffuse.kinds.table.layout import RowLayout
from undiffuse.kinds.table.marginals.distributions import Discrete, Ordered, Peaks
from undiffuse.kinds.table.marginals.fitting import FEW_VALUES
from undiffuse.kinds.table.outliers.trends import Trend
from undiffuse.kinds.table.privacy.people import People, PersonColumns
from undiffuse.kinds.table.rules.base import Rule
from undiffuse.kinds.table.rules.lookup import Lookup
from undiffuse.kinds.table.rules.ruleset import RuleSet, StoredRule
from undiffuse.parts import Codec

MOST_WIDTH = 4096
CONDITIONED = 0.3  # The share of training rows that come with known cells.
# A lookup lists people if it has at least `FEWEST_KEYS` keys, with under `KEY_ROWS` rows for each.
FEWEST_KEYS, KEY_ROWS = 20, 20


def learned_columns(columns: list[Column]) -> list[Column]:
    """Return the columns that the network sees: all but identifiers and free text."""
    return [column for column in columns if column.kind not in ("identifier", "text")]


def gap_shares(columns: list[Column], values: np.ndarray) -> list[float]:
    """Return each column's share of missing values. A column of time zones gets 0."""
    is_zone = [column.zone_of is not None for column in columns]
    return np.where(is_zone, 0, np.isnan(values).mean(0)).tolist()


def check_width(width: int, origin: str) -> None:
    """Refuse a table whose rows encode to no numbers at all, or to too many."""
    if not width:
        raise InputError(
            f"{origin} has nothing to learn: its columns are constants, identifiers or free "
            'text. If some are categories, say so with `types={"NAME": "category"}`. If they are '
            "all too rare to be kept, and are not about people, give `pool=1`."
        )
    if width > MOST_WIDTH:
        raise InputError(
            f"A row of {origin} encodes to {width:,} numbers, and the limit is {MOST_WIDTH:,}: "
            'leave out columns of many categories, with `types={"NAME": "text"}`.'
        )


@dataclass(frozen=True, kw_only=True)
class TableCodec(Codec):
    """The columns' distributions and the rules between them. A subclass encodes for one head.

    Attributes:
        columns: All columns of the table. The other lists have one entry for each column of a wide
            row, which `RuleSet` describes.
        marginals: Each column's distribution.
        peaks: Each column's frequent or far-off values.
        gaps: Each column's share of missing values.
        rows: The number of people that the codec was fitted to.
        rules: The rules that every row obeys.
        accepted: The share of the model's rows that obey them without being drawn again.
        person: The columns that identify a row's person.
        fewest: The least number of people who share any stored value. It is 0 before format 3,
            which did not count people.
        trends: The regressions that find gross errors, or None if training did not look for any.
    """

    columns: list[Column]
    marginals: list[Ordered | Discrete]
    peaks: list[Peaks]
    gaps: list[float]
    rows: int
    rules: list[Rule] = field(default_factory=list)
    accepted: float = 1.0
    person: PersonColumns = field(default_factory=PersonColumns)
    fewest: int = 0
    trends: list[Trend] | None = None

    head: ClassVar[str]

    @classmethod
    @abstractmethod
    def fit(
        cls, columns: list[Column], rules: RuleSet, values: np.ndarray, people: People, origin: str
    ) -> "TableCodec":
        """Fit a codec to wide rows, storing nothing that too few of their `people` share."""

    def to_json(self) -> dict[str, Any]:
        structs = {"rules": self.rules, "trends": self.trends}
        return {"head": self.head} | asdict(self) | msgspec.to_builtins(structs)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Any:
        """Rebuild the subclass that the stored fields name. Format 1 names none, and is one-hot."""
        heads = {each.head: each for each in TableCodec.__subclasses__()}
        codec = heads[fields.get("head", "mixed")]
        opened = codec(**codec.parse_fields(fields))
        if not opened.fewest and (rule := next(filter(opened.lists_people, opened.rules), None)):
            warnings.warn(
                f"This model holds a table of real values for the rule {rule.text!r}, which may "
                "list people. Train it again before you share the folder or its samples.",
                stacklevel=2,
            )
        return opened

    def lists_people(self, rule: Rule) -> bool:
        """Return whether a rule may list people: many keys, with few rows or unique answers."""
        if not isinstance(rule, Lookup) or rule.part or len(rule.lows) < FEWEST_KEYS:
            return False
        return 2 * len(set(rule.answers)) > len(rule.lows) or self.rows < KEY_ROWS * len(rule.lows)

    @classmethod
    def parse_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Convert stored fields to the constructor's arguments."""
        return {
            "columns": [Column.from_json(column) for column in fields["columns"]],
            "marginals": [
                msgspec.convert(stored, Ordered if "step" in stored else Discrete)
                for stored in fields["marginals"]
            ],
            "peaks": msgspec.convert(fields["peaks"], list[Peaks]),
            "gaps": msgspec.convert(fields["gaps"], list[float]),
            "rows": msgspec.convert(fields["rows"], int),
            "rules": msgspec.convert(fields.get("rules", []), list[StoredRule]),
            "accepted": msgspec.convert(fields.get("accepted", 1.0), float),
            "person": msgspec.convert(fields.get("person", {}), PersonColumns),
            "fewest": msgspec.convert(fields.get("fewest", 0), int),
            "trends": msgspec.convert(fields.get("trends"), list[Trend] | None),
        }

    def describe(self) -> dict[str, Any]:
        shown = (column for column in self.columns if column.zone_of is None)
        return {
            "columns": {str(column.name): column.kind for column in shown},
            "person": [" and ".join(key) for key in self.person.keys],
            "rules": [*dict.fromkeys(rule.text for rule in self.rules)],
        }

    def __str__(self) -> str:
        return f"rows of {self.ruleset.shown} columns"

    @property
    @abstractmethod
    def layout(self) -> RowLayout:
        """The channels of an encoded row."""

    @cached_property
    def ruleset(self) -> RuleSet:
        """The rules, combined so that they can be enforced together."""
        return RuleSet(learned_columns(self.columns), self.rules)

    @cached_property
    def extremes(self) -> np.ndarray:
        """The least and the greatest value of each column, in shape (2, columns)."""
        pairs = zip(self.marginals, self.peaks, strict=True)
        seen = [
            [*each.rounded(np.array(each.values)[[0, -1]]), *peak.values] for each, peak in pairs
        ]
        return np.array([[*map(min, seen)], [*map(max, seen)]])

    def value_list(self, place: int) -> Discrete | None:
        """Return a column's list of values if only those can be encoded, and else None.

        A numeric column with many values gives None, since a new number counts as its nearest.
        """
        marginal = self.marginals[place]
        many = self.ruleset.columns[place].kind in ORDERED and len(marginal.values) > FEW_VALUES
        return marginal if isinstance(marginal, Discrete) and not many else None

    def usable(self, batch: np.ndarray) -> np.ndarray:
        """Mark the cells that can be encoded: those that are neither missing nor unseen values."""
        usable = ~np.isnan(batch)
        for place in range(batch.shape[1]):
            if listed := self.value_list(place):
                usable[:, place] = listed.places(batch[:, place]) >= 0
        return usable

    def encode(self, batch: np.ndarray) -> Tensor:
        wide = self.ruleset.widened(batch)
        return self.encode_wide(wide, np.random.default_rng(0).random(wide.shape))

    def decode(self, x: Tensor) -> np.ndarray:
        """Decode rows as the network gave them, before any rule corrects them."""
        return self.decode_wide(x)[:, : self.ruleset.shown]

    @abstractmethod
    def encode_wide(self, batch: np.ndarray, uniform: np.ndarray) -> Tensor:
        """Encode wide rows, with `uniform` to place each value within its interval."""

    @abstractmethod
    def decode_wide(self, x: Tensor) -> np.ndarray:
        """Decode encoded rows to wide rows of values."""

    @abstractmethod
    def random_cells(self, x: Tensor, values: np.ndarray, rng: np.random.Generator) -> Condition:
        """Choose at random the cells that training reveals to the network.

        `x` holds the encoded rows, and `values` the same rows as wide values.
        """
