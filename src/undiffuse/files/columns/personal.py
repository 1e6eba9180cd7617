"""Tell names, addresses and other personal text from ordinary categories.

Such text repeats when a person has several rows, so the number of distinct values does not reveal
it. The evidence is the column's name, the shape of its values, and how few rows most values have.
"""

import re
import unicodedata
from importlib.resources import files

import pandas as pd

from undiffuse.files.columns.cells import Cells

FEW_ROWS, MANY_VALUES = 5, 15
PEOPLE = (
    "customer|cust|client|patient|employee|student|member|user|person|contact|owner|author|buyer|"
    "passenger|guest|driver|doctor|physician|nurse|manager|agent|rep|salesperson|recipient|sender|"
    "applicant|tenant|donor|player|teacher|holder|cardholder|host|spouse|mother|father|kunde|cliente|"
    "surgeon|assignee|head|lead|officer|operator|technician|reviewer|approver|supervisor|"
    "consultant|therapist|tutor|instructor|resident|visitor|candidate|participant|subscriber"
)
# These patterns match a column's name in lower case, with spaces between its words.
PERSON_NAME = re.compile(
    rf"\b(({PEOPLE}|first|last|full|given|family|middle|maiden|nick|sur|fore|vor|nach|f|l) ?name"
    r"|prenom|apellidos?|cognome|\u0444\u0438\u043e)s?\b|\u59d3\u540d|\u6c0f\u540d"
)
ADDRESS_NAME = re.compile(
    r"\b(address|addr|adresse|anschrift|direccion|indirizzo|street|strasse|e ?mail)( line)? ?\d?$"
    r"|\u5730\u5740|\u4f4f\u6240"
)
MAYBE_PERSON = re.compile(rf"^(name|nom|nombre|nome)$|\b({PEOPLE})$|\bby$")
THING = re.compile(
    r"product|item|article|model|brand|categor|type|class|city|town|county|state|region|countr|"
    r"district|neighbo|station|airport|store|shop|department|dept|title|job|occupation|species|"
    r"diagnos|drug|course|manufactur|\bmake\b|team|school|reason|status|position|role|nationalit|"
    r"destination|origin|hospital|clinic|compan|universit|location|branch|site|colou?r"
)
STREET = re.compile(
    r"(?i)\d\w?,? (?:[\w.'-]+ ){1,4}(?:st|street|rd|road|ave|avenue|ln|lane|dr|drive|blvd|"
    r"boulevard|way|ct|court|pl|place|close|terrace|crescent|square|highway|hwy)\b|"
    r"^(?:flat|apt\.?|apartment|suite) \d\w*,|"
    r"\bp\.? ?o\.? box\b|(?:stra(?:ss|ß)e|str\.|weg|platz|gasse|allee|straat|laan|gatan|vej) \d|"
    r"\b(?:rue|calle|avenida|rua|via|ulica) \D+\d|\d,? (?:rue|avenue|boulevard|chemin) "
)
# Common given names of several languages, in lower case and without accents.
GIVEN_NAMES = frozenset((files(__package__) / "given_names.txt").read_text("utf-8").split())


def plain_words(text: str) -> str:
    """Put text in lower case, without accents, and with spaces between its words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", unicodedata.normalize("NFC", text))
    letters = unicodedata.normalize("NFKD", spaced.casefold())
    return "".join(c for c in letters if not unicodedata.combining(c)).strip()


def _like_full_names(texts: pd.Series) -> bool:
    """Return whether most texts are two to four capitalised words."""
    word = r"[^\W\d_a-z][^\s\d]*"
    name = re.compile(rf"{word}(?:,? (?:[a-z]+ )?{word}){{1,3}}")
    return sum(bool(name.fullmatch(text)) for text in texts) > 0.8 * len(texts)


def _has_given_name(text: str) -> bool:
    words = plain_words(text.rpartition(",")[2]).split()
    words = words[1:] if words and words[0] in ("mr", "mrs", "ms", "miss", "dr", "prof") else words
    return 0 < len(words) <= 4 and words[0] in GIVEN_NAMES


def is_personal(cells: Cells) -> bool:
    """Return whether a column of strings holds names or addresses rather than categories."""
    texts, counts = cells.texts[~cells.markers][:1000], cells.counts[~cells.markers]
    name, words = plain_words(str(cells.name)), [plain_words(text).split() for text in texts]
    if len(texts) < 3:
        return False
    varied, person = len(counts) > MANY_VALUES, MAYBE_PERSON.search(name)
    thing = THING.search(name) and not person
    if PERSON_NAME.search(name) or (ADDRESS_NAME.search(name) and (varied or counts.max() < 50)):
        return True
    if sum(bool(STREET.search(text)) for text in texts) > 0.3 * len(texts):
        return True
    if sum(map(_has_given_name, texts)) >= max(3, (0.6 if thing else 0.2) * len(texts)):
        return True
    two_words = sum(2 <= len(own) <= 4 and "".join(own).isalpha() for own in words) > 0.8 * len(
        texts
    )
    if person and two_words and (len(counts) > 8 or counts.mean() < 6 * FEW_ROWS):
        return True
    if varied and not thing and counts.mean() < 3 * FEW_ROWS and _like_full_names(texts):
        return True
    # Other phrases are personal if many rows have one that few other rows share.
    phrases = sum(word.isalpha() for own in words for word in own) > 1.5 * len(texts)
    return bool(
        varied
        and phrases
        and counts[counts < FEW_ROWS].sum() > (0.5 if thing else 0.25) * counts.sum()
    )
