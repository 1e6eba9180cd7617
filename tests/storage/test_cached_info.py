import json
import shutil

import pytest

import undiffuse
from undiffuse.files.disk.output import INFO
from undiffuse.storage import cached_info
from undiffuse.storage.cached_info import read_info

from ..cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("kind", CASES)
def test_the_copy_is_what_loading_gives(model_of, kind, tmp_path):
    model_of(kind).save(tmp_path)
    assert read_info(tmp_path) == json.loads(json.dumps(undiffuse.load(tmp_path).info()))


@pytest.mark.parametrize("flag", ["", "--json"])
def test_info_prints_the_same_without_the_copy(command, blobs, tmp_path, flag):
    folder = shutil.copytree(blobs, tmp_path / "model")
    (folder / INFO).unlink()
    assert read_info(blobs) and not read_info(folder)
    assert command(f"info {blobs} {flag}") == command(f"info {folder} {flag}")


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("weights.safetensors", lambda content: content[:-9], "is damaged"),
        ("weights.safetensors", lambda content: b"\xff" * 8 + content[8:], "is damaged"),
        ("weights.safetensors", lambda c: c.replace(b".weight", b".height", 1), "does not fit"),
        ("config.json", lambda content: content[:-9], "missing or damaged"),
        ("config.json", lambda content: content.replace(b"left", b"west"), "was edited"),
    ],
)
def test_info_explains_a_damaged_folder(command, blobs, tmp_path, file, damage, message):
    folder = shutil.copytree(blobs, tmp_path / "model")
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    status, _, errors = command("info model")
    assert status == 2 and message in errors


def test_info_misses_an_attachment(command, model_of, tmp_path):
    model_of("photo").save(tmp_path / "model")
    (tmp_path / "model/representations.safetensors").unlink()
    assert "representations.safetensors is damaged or missing" in command("info model")[2]


@pytest.mark.parametrize(
    "damage", [lambda text: text.replace("left", "west"), lambda text: text[:-9], lambda text: "[]"]
)
def test_a_changed_copy_is_ignored(blobs, tmp_path, damage):
    copy = shutil.copytree(blobs, tmp_path / "model") / INFO
    copy.write_text(damage(copy.read_text()))
    assert read_info(copy.parent) is None


def test_another_release_ignores_the_copy(blobs, monkeypatch):
    monkeypatch.setattr(cached_info, "__version__", "9.0.0")
    assert read_info(blobs) is None


def test_a_folder_with_only_the_copy_left_counts_as_empty(blobs, tmp_path):
    (folder := tmp_path / "model").mkdir()
    shutil.copy(blobs / INFO, folder)
    assert read_info(folder) is None
    undiffuse.load(blobs).save(folder)
    assert read_info(folder)
