"""Reading the captions of a folder's images, from `NAME.txt` files or from `metadata.jsonl`."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from undiffuse.files.disk.walk import some_of

METADATA = "metadata.jsonl"
FIELDS = ("text", "caption", "prompt")  # The first of these that a line has is its caption.
NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)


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


def _is_worded(text: str) -> bool:
    """Tell a caption from the rows of numbers that object detectors keep under the same names."""
    tokens = text.replace(",", " ").split()
    return 2 * sum(map(bool, map(NUMBER.fullmatch, tokens))) <= len(tokens)


def _entries(path: str, damaged: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each caption in a file: the key of its image, its text, and its name in messages.

    What cannot be read is added to `damaged`. Of several captions for an image, the first counts.
    """
    try:
        content = Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeError):
        damaged.append(path)
        return
    if path.lower().endswith(".txt"):
        yield _stem(path), content, path
        return
    for number, line in enumerate(content.split("\n"), 1):
        try:
            record = dict(json.loads(line.strip() or "{}"))
            if text := next(filter(None, map(record.get, FIELDS)), None):
                image = os.path.join(os.path.dirname(path), record["file_name"])
                first = text[0] if isinstance(text, list) else text
                yield _key(image), "" + first, f"{record['file_name']} in {path}"
        except (ValueError, TypeError, KeyError):
            damaged.append(f"line {number:,} of {path}")


def read_captions(images: Sequence[str], files: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Return the caption of each image that has one, by its path, and notices of any left out.

    An image's own text file overrules `metadata.jsonl`.

    Args:
        files: The result of `caption_files`.
    """
    damaged: list[str] = []
    entries = [entry for path in files for entry in _entries(path, damaged) if entry[1].strip()]
    texts = {key: " ".join(text.split()) for key, text, _ in entries if _is_worded(text)}
    found = {path: texts.get(_stem(path)) or texts.get(_key(path)) for path in images}
    known = {*map(_stem, images), *map(_key, images)}
    faults = {
        "have no image": [name for key, _, name in entries if key not in known],
        "are mostly numbers": [name for _, text, name in entries if not _is_worded(text)],
        'are not UTF-8, or no line like {"file_name": "cat.jpg", "text": "a cat"}': damaged,
    }
    notices = [
        f"Skipped, as captions that {why}: {some_of(names)}."
        for why, names in faults.items()
        if names
    ]
    return {path: text for path, text in found.items() if text}, notices
