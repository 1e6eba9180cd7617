"""Downloads from the Hugging Face Hub."""

import sys
import time
from concurrent.futures import Future
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from threading import Thread

from undiffuse.errors import InputError
from undiffuse.files.disk.free_space import naming_full_disk

RESPITE = 60  # Seconds for which a Hub that did not answer is not asked again about that model.
_silent_until: dict[str, float] = {}


def _ask(name: str) -> list[str]:
    """List the model's files, or raise TimeoutError. The library's call could wait for ever."""
    import huggingface_hub as hub

    answer: Future[list[str]] = Future()

    def call() -> None:
        try:
            answer.set_result(hub.list_repo_files(name))
        except Exception as error:
            answer.set_exception(error)

    if time.monotonic() < _silent_until.get(name, 0):
        raise TimeoutError
    Thread(target=call, daemon=True).start()
    try:
        return answer.result(hub.constants.HF_HUB_ETAG_TIMEOUT)
    except TimeoutError:
        _silent_until[name] = time.monotonic() + RESPITE
        raise


def listing(name: str) -> list[str] | None:
    """List the files of the model `name`, or return None if the Hub does not answer."""
    try:
        return _ask(name)
    except Exception:  # Downloading will name the fault, unless the cache holds the files.
        return None


def _cached_snapshot(name: str, patterns: tuple[str, ...]) -> Path | None:
    """Return the model's folder in the cache, if it has a file that matches a pattern.

    The library's own check wants every file that matches, and diffusers fetches only those it uses.
    """
    from huggingface_hub import constants

    repository = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    with suppress(OSError):
        folder = repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
        files = (path.relative_to(folder).as_posix() for path in folder.rglob("*"))
        if any(fnmatchcase(file, each) for file in files for each in patterns):
            return folder
    return None


def announce(name: str, files: list[str]) -> None:
    """Say on standard error how large a download of these files will be, if the Hub tells."""
    import huggingface_hub as hub

    with suppress(Exception):  # Downloading will name the fault.
        sizes = [hub.get_hf_file_metadata(hub.hf_hub_url(name, file)).size for file in files]
        if total := sum(size or 0 for size in sizes):
            print(f"Downloading {total / 1e9:.1f} GB of {name}.", file=sys.stderr)


def _download(name: str, patterns: tuple[str, ...]) -> Path:
    """Download file by file, as some mirrors serve the main branch but not its commit's hash."""
    import huggingface_hub as hub

    if (files := listing(name)) is None:
        silent = time.monotonic() < _silent_until.get(name, 0)
        try:
            return Path(
                hub.snapshot_download(name, allow_patterns=list(patterns), local_files_only=silent)
            )
        except Exception as error:
            if getattr(error, "errno", None) is None and (held := _cached_snapshot(name, patterns)):
                return held
            raise
    wanted = [file for file in files if any(fnmatchcase(file, each) for each in patterns)]
    if not wanted:
        raise InputError(f"{name} is not a model that can be loaded: it has no {patterns[0]}.")
    paths = [Path(hub.hf_hub_download(name, file)) for file in wanted]
    return paths[0].parents[wanted[0].count("/")]


def fetch(name: str, *patterns: str) -> Path:
    """Download the files of the model `name` that match `patterns`, and return their folder."""
    from huggingface_hub import constants
    from huggingface_hub.errors import GatedRepoError

    try:
        with naming_full_disk(Path(constants.HF_HUB_CACHE), "set HF_HOME to another disk"):
            return _download(name, patterns)
    except InputError:
        raise
    except GatedRepoError as error:
        raise InputError(
            f"{name} is gated: accept its licence on its page at the Hugging Face Hub, and then "
            "run: hf auth login"
        ) from error
    except Exception as error:  # Bad ids, missing models and network faults share no base.
        raise InputError(
            f"{name} is not a folder, and the Hugging Face Hub did not give it "
            f"({type(error).__name__}): check the name and the connection."
        ) from error


def configs(name: str) -> Path:
    """Download the config files of the model `name`, and return their folder in the cache."""
    return fetch(name, "model_index.json", "*config.json")
