"""Downloads from the Hugging Face Hub."""

from fnmatch import fnmatchcase
from pathlib import Path

from undiffuse.errors import InputError


def listing(name: str) -> list[str] | None:
    """The files of the model `name`, if the Hub answers."""
    import huggingface_hub as hub

    try:
        return hub.list_repo_files(name)
    except Exception:  # Downloading will name the fault, unless the cache holds the files.
        return None


def _download(name: str, patterns: tuple[str, ...]) -> Path:
    """File by file, as some mirrors serve the main branch but not the commit that they name."""
    import huggingface_hub as hub

    if (files := listing(name)) is None:
        return Path(hub.snapshot_download(name, allow_patterns=list(patterns)))
    wanted = [file for file in files if any(fnmatchcase(file, each) for each in patterns)]
    if not wanted:
        raise InputError(f"{name} is not a model that can be loaded: it has no {patterns[0]}.")
    paths = [Path(hub.hf_hub_download(name, file)) for file in wanted]
    return paths[0].parents[wanted[0].count("/")]


def fetch(name: str, *patterns: str) -> Path:
    """The cache's folder of the model `name`, with at least the files that match `patterns`."""
    from huggingface_hub.errors import GatedRepoError

    try:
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
    """That folder, with the files that say what the model is."""
    return fetch(name, "model_index.json", "*config.json")
