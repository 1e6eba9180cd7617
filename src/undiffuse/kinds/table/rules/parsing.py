"""Parse a rule that the user states into an expression tree. It is never run as code.

rule    = sum (comparison sum)+ | NAME determines NAME | NAME is empty [exactly] when condition
sum     = product (("+" | "-") product)*
product = factor (("*" | "/") factor)*
factor  = "-" factor | atom ["^" factor]
atom    = NUMBER | NAME | [FUNCTION] "(" sum ("," sum)* ")" | 2024-01-31 | a quoted date or duration
"""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from undiffuse.errors import InputError, closest
from undiffuse.files.columns.clock import DAY
from undiffuse.files.columns.column import NAMED, ORDERED, UNSEEN
from undiffuse.files.columns.literals import read_literals
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.table.rules.arithmetic import Order
from undiffuse.kinds.table.rules.base import Rule
from undiffuse.kinds.table.rules.combinations import RADIX, Gap, Pairs
from undiffuse.kinds.table.rules.equations import equation_forms, with_special_cases
from undiffuse.kinds.table.rules.evidence import Evidence
from undiffuse.kinds.table.rules.expressions import Term
from undiffuse.kinds.table.rules.finding_functions import fit_lookup
from undiffuse.kinds.table.rules.functions import FUNCTIONS
from undiffuse.kinds.table.rules.lookup import Lookup

MOST_CHARACTERS, MOST_TOKENS = 2000, 200
MOST_DEPTH = 32  # How deeply brackets and signs may nest.
COMPARISONS = (">=", "<=", "==", "!=", "=", ">", "<")
SIGNS = str.maketrans(
    {"\u2265": ">=", "\u2264": "<=", "\u2260": "!=", "\u00d7": "*", "\u2212": "-"}
)
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?(?![\w.])"
DATE = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?|\d\d?[/.]\d\d?[/.]\d{4}"
QUOTED = r"\"[^\"]*\"|'[^']*'|`[^`]*`"


class Parser:
    """A recursive-descent parser for one rule's `text`, over the columns of `evidence`."""

    def __init__(self, text: str, evidence: Evidence) -> None:
        self.text, self.evidence, self.columns = tidy(text), evidence, evidence.columns
        if len(self.text) > MOST_CHARACTERS:
            raise InputError(
                f"A `rule` has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}."
            )
        shown = enumerate(self.columns)
        self.places = {tidy(column.name): i for i, column in shown if column.zone_of is None}
        self.tokens: list[str] = []
        self._open_date_calls = 0  # The number of open calls that read dates in their local time.
        self._depth = 0  # The number of nested factors that are being read.

    def error(self, reason: str) -> InputError:
        """Build an InputError that quotes the rule and gives `reason`."""
        return InputError(f"`rule` {self.text!r} {reason}.")

    def _place(self, token: str) -> int | None:
        return self.places.get(token[1:-1] if re.fullmatch(QUOTED, token) else token)

    def _column(self, token: str) -> int:
        if (place := self._place(token.strip())) is None:
            meant = closest(token, self.places)
            hint = "a rule cannot use identifiers or free text"
            hint = f"did you mean {meant!r}" if meant else hint
            reason = f"has {token.strip()!r}, which is not a learned column: {hint}"
            raise InputError(f"`rule` {self.text!r} {reason}{'?' if meant else '.'}")
        return place

    def _split(self) -> list[str]:
        """Split the text into tokens.

        The longest column name wins, so a name may hold spaces and signs. A bare number is always a
        number.
        """
        names = (name for name in self.places if name and not re.fullmatch(NUMBER, name))
        named = [re.escape(name) + r"(?!\w)" for name in sorted(names, key=len, reverse=True)]
        others = [
            QUOTED,
            DATE,
            NUMBER,
            *COMPARISONS,
            r"\*\*",
            r"[^\s(),^<>=!*/+\-\u2212\u2264\u2265\u2260\u00d7]+",
            r"\S",
        ]
        tokens = re.findall("|".join(named + others), self.text)
        if len(tokens) > MOST_TOKENS:
            raise self.error(f"is too long: the limit is {MOST_TOKENS} names, numbers and signs")
        return [token if token in self.places else token.translate(SIGNS) for token in tokens]

    def _take(self, *wanted: str) -> str:
        return self.tokens.pop(0) if self.tokens and self.tokens[0] in wanted else ""

    def _sum(self) -> Term:
        term = self._product()
        while operator := self._take("+", "-"):
            term = term.join(operator, self._product())
        return term

    def _product(self) -> Term:
        term = self._factor()
        while operator := self._take("*", "/"):
            term = term.join(operator, self._factor())
        return term

    def _factor(self) -> Term:
        self._depth += 1
        if self._depth > MOST_DEPTH:
            raise self.error(
                f"nests too deeply: the limit is {MOST_DEPTH} brackets, signs or powers"
            )
        if self._take("-"):
            term = Term.constant(0).join("-", self._factor())
        else:
            term = self._atom()
            term = term.join("pow", self._factor()) if self._take("^", "**") else term
        self._depth -= 1
        return term

    def _bracketed(self, count: int) -> list[Term]:
        """Parse `count` sums and the closing bracket, after an opening bracket."""
        terms = [self._sum()]
        while self._take(","):
            terms.append(self._sum())
        if not self._take(")"):
            raise self.error("lacks a closing bracket")
        if len(terms) != count:
            raise self.error(f"has {len(terms)} value(s) in brackets where it needs {count}")
        return terms

    def _call(self, name: str) -> Term:
        if not (function := FUNCTIONS.get(name.lower())):
            raise self.error(f"calls {name!r}, and the functions are {', '.join(FUNCTIONS)}")
        self._open_date_calls += function.dated
        parts = self._bracketed(function.arguments)
        self._open_date_calls -= function.dated
        for part in parts if function.dated else ():
            kinds = {self.columns[leaf.place].kind for leaf in part.leaves}
            if kinds & {"number", "integer"} or kinds == {"duration"}:
                raise self.error(f"needs dates in {name}()")
        return Term(name.lower(), parts)

    def _atom(self) -> Term:
        if self._take("("):
            return self._bracketed(1)[0]
        if not self.tokens or self.tokens[0] in (*COMPARISONS, "**", *"+*/^,)"):
            raise self.error("lacks a column or a number beside an operator")
        token = self.tokens.pop(0)
        if token.isidentifier() and self._take("("):
            return self._call(token)
        if re.fullmatch(NUMBER, token):
            return Term.constant(float(token))
        if (
            self._place(token) is None
            and re.fullmatch(f"{QUOTED}|{DATE}", token)
            and self._time_columns
        ):
            origin = f"`rule` {self.text!r}"
            (seconds,) = read_literals(self._time_columns[0], [token.strip("\"'`")], origin)
            if np.isnan(seconds):
                raise self.error(f"has {token}, which is not a date or a duration")
            return Term.constant(float(seconds) / DAY)
        place = self._column(token)
        if self.columns[place].kind not in ORDERED:
            raise self.error(f"calculates with {token}, which holds no numbers, dates or durations")
        local = self._open_date_calls and self.columns[place].kind == "date"
        return self.evidence.local(place) if local else self.evidence.term(place)

    def _categories(self, first: int, sign: str, second: int) -> Rule:
        """Build the rule that two columns of categories are equal, or differ, in their text."""
        others = {tidy(each): i for i, each in enumerate(self.columns[second].categories)}
        own = enumerate(map(tidy, self.columns[first].categories))
        codes = [i * RADIX + others[text] for i, text in own if text in others]
        return Pairs(text=self.text, places=[first, second], codes=codes, only=sign != "!=")

    def _comparison(self, left: Term, sign: str, right: Term) -> Rule:
        if not left.leaves + right.leaves:
            raise self.error("compares no column")
        if np.isnan(left.join("-", right).evaluate(self.evidence.values)[0]).all():
            raise self.error("cannot be computed in any row: each lacks a cell or gives no number")
        if sign in ("=", "=="):
            ways = list(equation_forms(self.evidence, self.text, left, right))
            best = min(ways, key=lambda way: way.broken(self.evidence.values).sum())
            return with_special_cases(self.evidence, best)
        high, low = (right, left) if "<" in sign else (left, right)
        places = [*dict.fromkeys(leaf.place for leaf in high.leaves + low.leaves)]
        if len(places) == 1 and high == low:
            raise self.error("compares a column with itself")
        how = {"strict": sign in "<>", "unequal": sign == "!="}
        return Order(text=self.text, places=places, high=high, low=low, **how)

    def _tokenise(self) -> list[int]:
        """Tokenise the text, and return the columns that it names."""
        self.tokens = self._split()
        places = [place for place in map(self._place, self.tokens) if place is not None]
        self._time_columns = [
            c for p in places if (c := self.columns[p]).kind in ("date", "duration")
        ]
        return places

    def _comparisons(self) -> Iterator[Rule]:
        named = [place for place in self._tokenise() if self.columns[place].kind in NAMED]
        if len(named) == 2 and len(self.tokens) == 3 and self.tokens[1] in ("=", "==", "!="):
            yield self._categories(named[0], self.tokens[1], named[1])
            return
        sides, signs = [self._sum()], list[str]()
        while sign := self._take(*COMPARISONS):
            signs, sides = [*signs, sign], [*sides, self._sum()]
        if self.tokens:
            raise self.error(f"has {self.tokens[0]!r} where an operator should be")
        if not signs:
            raise self.error("compares nothing: it needs one of = != < <= > >=")
        for sign, (left, right) in zip(signs, pairwise(sides), strict=True):
            yield self._comparison(left, sign, right)

    def _lookup(self, source: int, target: int) -> Rule:
        """Build the rule `source determines target`.

        For a numeric source, ranges cover the values between those that were seen.
        """
        draft = Lookup(text=self.text, places=[target, source])
        rule = fit_lookup(self.evidence, draft, stepped=self.columns[source].kind in ORDERED)
        if rule is None or source == target:
            raise self.error("needs two columns that have values in the same rows")
        return rule

    def _gap(self, target: int, condition: str) -> Gap:
        if match := re.fullmatch(r"([^<>=]+?) is (not )?empty", condition):
            places, unless = [target, self._column(match[1])], bool(match[2])
            return Gap(text=self.text, places=places, values=[], unless=unless, if_empty=not unless)
        if not (match := re.fullmatch(r"(.+?)([!<>=]=|[<>=])(.+?)( or is empty)?", condition)):
            raise self.error("must end in a condition such as status = open|lost, or age < 18")
        column, sign = self.columns[source := self._column(match[1])], match[2]
        values = read_literals(column, match[3].split("|"), f"`rule` {self.text!r}")
        if column.kind in NAMED and (values == UNSEEN).any():
            unknown = match[3].split("|")[(values == UNSEEN).argmax()].strip()
            raise self.error(f"has {unknown!r}, which no training row has in {column.name!r}")
        bound = sign[0] in "<>"
        if bound and (column.kind in NAMED or len(values) > 1 or np.isnan(values).any()):
            raise self.error(f"must have one number, date or duration after {sign}")
        if sign in ("<", ">="):
            values = np.nextafter(values, -np.inf)
        return Gap(
            text=self.text,
            places=[target, source],
            values=values[~np.isnan(values)].tolist(),
            bound=bound,
            unless=sign[0] in "!>",
            if_empty=True if match[4] or np.isnan(values).any() else None,
            named=column.kind in NAMED,
        )

    @classmethod
    def formula(cls, template: str, evidence: Evidence, *places: int) -> tuple[str, Term]:
        """Return the text and the term of a formula in which {0}, {1}, ... stand for `places`."""
        names = {f"x{number}": place for number, place in enumerate(places)}
        parser = cls(template.format(*names), evidence)
        parser.places = names
        parser._tokenise()
        return template.format(*map(evidence.name, places)), parser._sum()

    def rules(self) -> Iterator[Rule]:
        """Yield the rules that the text states.

        A chain such as a < b < c gives one for each sign.
        """
        if match := re.fullmatch(r"(.+?) is empty (exactly )?when (.+)", self.text):
            yield replace(self._gap(self._column(match[1]), match[3]), exact=bool(match[2]))
        elif match := re.fullmatch(r"(.+?)(?: determines |->)(.+)", self.text):
            yield self._lookup(self._column(match[1]), self._column(match[2]))
        else:
            yield from self._comparisons()
