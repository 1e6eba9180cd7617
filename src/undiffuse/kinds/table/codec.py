"""What the codecs of tables share. An item is a row of values, one for each learned column."""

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
FEWEST_KEYS, KEY_ROWS = 20, 20  # A key has at least so many values, with fewer rows for each.


def learned_columns(columns: list[Column]) -> list[Column]:
    """Those whose values the network sees."""
    return [column for column in columns if column.kind not in ("identifier", "text")]


def gap_shares(columns: list[Column], values: np.ndarray) -> list[float]:
    """Each column's share of missing values. Those of a time zone belong to its dates."""
    is_zone = [column.zone_of is not None for column in columns]
    return np.where(is_zone, 0, np.isnan(values).mean(0)).tolist()


def check_width(width: int, origin: str) -> None:
    """Refuse a row that encodes to no number, or to too many."""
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
    """Each column's distribution, and the rules between columns. A subclass encodes for one head.

    Attributes:
        columns: All of the table's. The other lists run over those of a wide row: see `RuleSet`.
        marginals: Each column's distribution.
        peaks: The values that crowd each column.
        gaps: Each column's share of missing values.
        rows: The number of people that the codec was fitted to.
        rules: Those that every row keeps.
        accepted: The share of the model's rows that keep them without being drawn again.
        person: The columns that show whose a row is.
        fewest: The number of people who share each value that is stored. It is 0 before format 3,
            which did not count them.
        trends: The regressions that find gross errors, or None if training left no rows out.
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
        """As the subclass that the fields name. Format 1 names none."""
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
        """Whether a rule looks up a key: it has many entries, of few rows or their own answers."""
        if not isinstance(rule, Lookup) or rule.part or len(rule.lows) < FEWEST_KEYS:
            return False
        return 2 * len(set(rule.answers)) > len(rule.lows) or self.rows < KEY_ROWS * len(rule.lows)

    @classmethod
    def parse_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The arguments that stored fields stand for."""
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
        return RuleSet(learned_columns(self.columns), self.rules)

    @cached_property
    def extremes(self) -> np.ndarray:
        """Each column's least and greatest value: (2, columns)."""
        pairs = zip(self.marginals, self.peaks, strict=True)
        seen = [
            [*each.rounded(np.array(each.values)[[0, -1]]), *peak.values] for each, peak in pairs
        ]
        return np.array([[*map(min, seen)], [*map(max, seen)]])

    def value_list(self, place: int) -> Discrete | None:
        """A column's values, if no other can stand in it: a number near many counts as those do."""
        marginal = self.marginals[place]
        many = self.ruleset.columns[place].kind in ORDERED and len(marginal.values) > FEW_VALUES
        return marginal if isinstance(marginal, Discrete) and not many else None

    def usable(self, batch: np.ndarray) -> np.ndarray:
        """The cells that have a code: neither missing nor of a value that was never seen."""
        usable = ~np.isnan(batch)
        for place in range(batch.shape[1]):
            if listed := self.value_list(place):
                usable[:, place] = listed.places(batch[:, place]) >= 0
        return usable

    def encode(self, batch: np.ndarray) -> Tensor:
        wide = self.ruleset.widened(batch)
        return self.encode_wide(wide, np.random.default_rng(0).random(wide.shape))

    def decode(self, x: Tensor) -> np.ndarray:
        """As the network has them, before any rule mends them."""
        return self.decode_wide(x)[:, : self.ruleset.shown]

    @abstractmethod
    def encode_wide(self, batch: np.ndarray, uniform: np.ndarray) -> Tensor:
        """Encode wide rows, with `uniform` to place each value within its interval."""

    @abstractmethod
    def decode_wide(self, x: Tensor) -> np.ndarray:
        """Decode to wide rows."""

    @abstractmethod
    def random_cells(self, x: Tensor, values: np.ndarray, rng: np.random.Generator) -> Condition:
        """What training tells the network of the rows x, whose wide `values` those are."""
