"""A Hub that does not answer, and a cache without room. No test here opens a connection."""

import errno
from threading import Event

import huggingface_hub
import pytest

from undiffuse import InputError
from undiffuse.pretrained import hub


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub, "_silent_until", {})
    return tmp_path


@pytest.fixture
def snapshot(cache):
    """Return the folder of a cached model that has one config."""
    repository, commit = cache / "models--some--model", "a" * 40
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (snapshot / "config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    return snapshot


def test_a_stalled_connection_is_given_up_once_and_the_cache_is_used(snapshot, monkeypatch):
    asked, over = [], Event()

    def stall(name, *more, **options):
        asked.append(name)
        over.wait(20)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", stall)
    monkeypatch.setattr(huggingface_hub.HfApi, "repo_info", stall)
    try:
        assert hub.configs("some/model") == hub.configs("some/model") == snapshot
        assert asked == ["some/model"]
        with pytest.raises(InputError, match="the connection"):
            hub.configs("not/cached")
    finally:
        over.set()


def test_a_cache_that_lacks_unused_configs_serves_offline(snapshot, monkeypatch):
    def incomplete(*arguments, **options):
        raise OSError("vae_decoder/config.json is not in the cache.")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", incomplete)
    assert hub.configs("some/model") == snapshot


def test_a_full_cache_is_named(cache, monkeypatch):
    def download(name, file):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: ["config.json"])
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InputError, match=r"is full.*HF_HOME") as caught:
        hub.configs("some/model")
    assert str(cache) in str(caught.value)
