import shutil
from pathlib import Path

import numpy as np
import pytest

import undiffuse
from undiffuse import InputError


@pytest.mark.parametrize("objective", ["edm", "ddpm", "score", "flow"])
def test_a_saved_model_samples_the_same(tmp_path, rng, objective):
    data = rng.normal(size=(20, 2, 6, 6))
    model = undiffuse.train(data, tmp_path, iterations=3, batch_size=4, objective=objective)
    loaded = undiffuse.load(tmp_path)
    np.testing.assert_array_equal(loaded.sample(3), model.sample(3))
    assert loaded.config == model.config


def test_saving_overwrites_only_with_force_and_only_its_own_files(blobs, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="force=True"):
        undiffuse.load(blobs).save(tmp_path)
    undiffuse.load(blobs).save(tmp_path, force=True)
    names = {path.name for path in tmp_path.glob("[!.]*")}
    assert names - {"README.md"} == {"thesis.tex", "config.json", "weights.safetensors"}


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("weights.safetensors", lambda content: content[:-9], "weights.safetensors is damaged"),
        ("config.json", lambda content: content[:-9], "config.json is missing or damaged"),
        ("config.json", lambda c: c.replace(b'"format": 3', b'"format": 4'), "format 4"),
        ("config.json", lambda c: c.replace(b'"blocks": 3', b'"blocks": 2'), "does not fit"),
    ],
)
def test_a_damaged_folder_is_explained(blobs, tmp_path, file, damage, message):
    folder = shutil.copytree(blobs, tmp_path / "model")
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(InputError, match=message):
        undiffuse.load(folder)


def test_a_save_that_dies_between_the_weights_and_the_config_leaves_the_new_model(
    blobs, tmp_path, rng, monkeypatch
):
    folder, rename = shutil.copytree(blobs, tmp_path / "model"), Path.replace
    new = undiffuse.train(rng.normal(size=(20, 5)), iterations=1)

    def dying(path, target):
        if target.name == "config.json":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying)
        new.save(folder, force=True)
    assert undiffuse.load(folder).digest() == new.digest()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", '{"format": 2, "theme": "dark"}'),
        ("config.json", "// Not even JSON."),
        ("weights.safetensors", "theirs"),
        ("state.safetensors", "theirs"),
        ("metrics.jsonl", '{"accuracy": 0.9}'),
    ],
)
def test_another_program_s_files_are_not_overwritten(blobs, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"another program's {name}"):
        undiffuse.load(blobs).save(tmp_path, force=True)
    with pytest.raises(InputError, match=f"another program's {name}"):
        undiffuse.train("moons", tmp_path, iterations=1, force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize("name", ["config.json", "weights.safetensors"])
def test_a_damaged_model_is_overwritten(blobs, tmp_path, name):
    folder, model = shutil.copytree(blobs, tmp_path / "model"), undiffuse.load(blobs)
    (folder / name).write_text("{")
    model.save(folder, force=True)
    assert undiffuse.load(folder).digest() == model.digest()
