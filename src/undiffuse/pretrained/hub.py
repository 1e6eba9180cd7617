"""Downloads from the Hugging Face Hub."""

import time
from concurrent.futures import Future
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


def _download(name: str, patterns: tuple[str, ...]) -> Path:
    """Download file by file, as some mirrors serve the main branch but not its commit's hash."""
    import huggingface_hub as hub

    if (files := listing(name)) is None:
        silent = time.monotonic() < _silent_until.get(name, 0)
        return Path(
            hub.snapshot_download(name, allow_patterns=list(patterns), local_files_only=silent)
        )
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
