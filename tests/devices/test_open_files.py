"""Windows cannot replace or remove a file that is open or mapped. Linux can tell which are."""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import undiffuse
from undiffuse.files.disk import output
from undiffuse.jobs import calibrate, run
from undiffuse.jobs.train import training
from undiffuse.settings import Training

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"iterations": 3, "width": 16, "batch_size": 4, "checkpoint_seconds": 1e-9}
BRIEFLY = "--iterations 3 --batch-size 4 --checkpoint-seconds 1e-9"
DENOISE = "--noise-std 9 --force"
LINES = [
    f"train x.npy -o new --width 16 {BRIEFLY}",
    f"train x.npy -o broken --width 16 {BRIEFLY} --resume",
    f"train x.npy -o broken --width 16 {BRIEFLY} --force",
    f"train x.npy -o {{own}} --init {{own}} {BRIEFLY} --force",
    "calibrate {own} -o {own} --steps 2 --force",
    f"denoise {{images}} x.npy -o x.npy {DENOISE}",
    f"denoise {{images}} x.tif -o x.tif {DENOISE}",
    f"denoise {{images}} pictures -o pictures {DENOISE}",
    f"denoise {{images}} x.npy -o mean.npy --samples x.npy {DENOISE}",
    "fill {images} x.npy --mask mask.npy -o x.npy --steps 1 --force",
    "fill {images} x.npy --mask mask.npy -o mask.npy --steps 1 --force",
    "interpolate {images} x.npy -o x.npy --steps 2 -n 2 --force",
    "sample {images} --noise mask.npy -o mask.npy --steps 1 --force",
    *(f"fill {{table}} t.{end} -o t.{end} --steps 1 --force" for end in ("csv", "xlsx", "parquet")),
]


def held():
    """The files that this process has open or mapped."""
    names = {row.split(None, 5)[-1] for row in Path("/proc/self/maps").read_text().splitlines()}
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            names.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return names


@pytest.fixture
def touched(monkeypatch):
    """Each file that is replaced, moved or removed, and whether it was held at that time."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's /proc")
    record = []

    def watched(function):
        def watch(*paths, **options):
            folder = options.get("dir_fd")  # As `shutil.rmtree` gives it.
            base, names = "" if folder is None else f"/proc/self/fd/{folder}", held()
            for path in (os.path.realpath(os.path.join(base, path)) for path in paths):
                if os.path.basename(path) != output.LOCK:  # filelock has other code for Windows.
                    record.append((path, path in names))
            return function(*paths, **options)

        return watch

    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    return record


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    home, rng = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    images = rng.integers(0, 256, (5, 2, 2), np.uint8)
    table = pd.DataFrame({"x": rng.normal(size=20), "kind": [*"ab"] * 10})
    for name, data in {"images": images, "table": table}.items():
        undiffuse.train(data, home / name, **QUICK | {"iterations": 1})
    return home, images, table


@pytest.mark.slow
@pytest.mark.parametrize("line", LINES)
def test_no_file_is_replaced_or_removed_while_it_is_held(
    line, models, command, touched, monkeypatch
):
    home, images, table = models
    monkeypatch.setattr(run, "MEASUREMENTS", 1)
    monkeypatch.setattr("undiffuse.jobs.journal.Journal.preview", lambda *arguments: None)
    for name, value in {"REFERENCE_CALLS": 4, "TRIALS": 1}.items():
        monkeypatch.setattr(calibrate, name, value)
    monkeypatch.setattr(calibrate.Calibrator, "_until", lambda self, share: 0)
    np.save("x.npy", images)
    np.save("mask.npy", np.eye(2)[None])
    tifffile.imwrite("x.tif", images)
    Path("pictures").mkdir()
    Image.fromarray(images[0]).save("pictures/0.png")
    holed = table[:2].mask(np.eye(2, dtype=bool))
    for ending, write in {
        "csv": holed.to_csv,
        "xlsx": holed.to_excel,
        "parquet": holed.to_parquet,
    }.items():
        if f"t.{ending}" in line:
            write(f"t.{ending}", index=False)
    if "broken" in line:
        steps = iter(training("x.npy", "broken", Training(**QUICK)))
        next(steps)
        steps.close()
    if "{own}" in line:
        undiffuse.load(home / "images").save("own")
    line = line.format(own="own", images=home / "images", table=home / "table")
    for _ in range(2 if line.startswith("calibrate") else 1):  # The second reads the first's files.
        touched.clear()
        status, _, errors = command(line)
        assert status == 0, errors
        assert touched and [path for path, is_held in touched if is_held] == []


def test_the_watch_sees_open_and_mapped_files(touched, tmp_path):
    for name in ("mapped", "open", "closed"):
        np.save(tmp_path / name, np.ones(3))
    mapped = np.load(tmp_path / "mapped.npy", "r")
    touched.clear()
    with (tmp_path / "open.npy").open():
        for name in ("mapped", "open", "closed"):
            (tmp_path / f"{name}.npy").unlink()
    assert mapped.sum() == 3 and [is_held for _, is_held in touched] == [True, True, False]


def test_a_file_that_another_program_holds_for_a_moment_is_replaced(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 2, os.replace

    def reluctant(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", reluctant)
    monkeypatch.setattr(output, "PAUSES", (0, 0))
    with output.staged(tmp_path / "x") as scratch:
        scratch.write_text("new")
    assert (tmp_path / "x").read_text() == "new" and not refusals
