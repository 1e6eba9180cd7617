"""Messages on standard error, and results on standard output."""

import json
import sys
from typing import Any

from undiffuse.cli.flags import as_flags
from undiffuse.runtime.progress import is_first_process


def say(*messages: str) -> None:
    """Print messages on standard error, above any progress bar, with keywords spelt as flags."""
    from tqdm import tqdm

    for message in messages if is_first_process() else ():
        with tqdm.external_write_mode(sys.stderr, nolock=True):
            print(as_flags(message), file=sys.stderr)


def conclude(result: dict[str, Any], as_json: bool, *messages: str) -> None:
    """Print a command's last messages, and with `as_json` its result on standard output."""
    say(*messages)
    if as_json and is_first_process():
        print(json.dumps(result, indent=2))
