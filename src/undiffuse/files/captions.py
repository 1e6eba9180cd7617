"""Reading the captions of a folder's images, from `NAME.txt` files or from `metadata.jsonl`."""

import json
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from undiffuse.errors import InputError
from undiffuse.files.disk.walk import some_of

METADATA = "metadata.jsonl"
FIELDS = ("text", "caption", "prompt")  # The first of these that a line has is its caption.
WAY_OUT = "mend it, or pass `captions=False`"


def _key(path: str) -> str:
    """Spell a path in one way, as macOS and Windows write the same name differently."""
    return unicodedata.normalize("NFC", os.path.normpath(path.replace("\\", "/")))


def _stem(path: str) -> str:
    return _key(os.path.splitext(path)[0])


def caption_files(images: Sequence[str], others: Sequence[str]) -> list[str]:
    """Pick the files that hold captions from the `others` beside `images`.

    Text files count only if one of them is named after an image, as a licence alone is no caption.
    """
    texts = [path for path in others if path.lower().endswith(".txt")]
    names = {*map(_stem, images), *map(_key, images)} if texts else set()
    tables = [path for path in others if os.path.basename(path).lower() == METADATA]
    return tables + (texts if not names.isdisjoint(map(_stem, texts)) else [])


def _text(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} must be UTF-8 text ({error}): {WAY_OUT}.") from error


def _entries(path: str) -> Iterator[tuple[str, str, str]]:
    """Yield each caption in a file: the key of its image, its text, and its name in messages."""
    if path.lower().endswith(".txt"):
        yield _stem(path), _text(path), path
        return
    for number, line in enumerate(_text(path).split("\n"), 1):
        try:
            record = dict(json.loads(line.strip() or "{}"))
            if text := next(filter(None, map(record.get, FIELDS)), None):
                image = os.path.join(os.path.dirname(path), record["file_name"])
                yield _key(image), "" + text, f"{record['file_name']} in {path}"
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f'Line {number:,} of {path} is not like {{"file_name": "cat.jpg", "text": "a '
                f'cat"}}: {WAY_OUT}.'
            ) from error


def read_captions(images: Sequence[str], files: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Return the caption of each image that has one, by its path, and notices for the user.

    An image's own text file overrules `metadata.jsonl`. A text without a letter, such as the boxes
    that object detectors keep under the same names, is no caption.

    Args:
        files: The result of `caption_files`.
    """
    entries = [entry for path in files for entry in _entries(path)]
    worded = [entry for entry in entries if any(map(str.isalpha, entry[1]))]
    texts = {key: " ".join(text.split()) for key, text, _ in worded}
    found = {path: texts.get(_stem(path)) or texts.get(_key(path)) for path in images}
    known = {*map(_stem, images), *map(_key, images)}
    faults = {
        "have no image": [name for key, _, name in worded if key not in known],
        "hold no word": [name for key, text, name in entries if text.strip() and key not in texts],
    }
    notices = [f"These captions {why}: {some_of(names)}." for why, names in faults.items() if names]
    return {path: text for path, text in found.items() if text}, notices
