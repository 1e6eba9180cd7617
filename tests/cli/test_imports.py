"""A command imports only what it uses. Imports are most of the time that a small job takes."""

import subprocess
import sys

import pytest

SCIPY = {f"scipy.{name}" for name in ("special", "stats", "optimize", "ndimage", "fft", "linalg")}
NOT_FOR_ARRAYS = {"pandas", "sklearn", "diffusers", "huggingface_hub", "undiffuse.kinds.table.kind"}


def imports(*arguments):
    """Run Python, and return its output and the names of the modules that it imported."""
    line = [sys.executable, "-X", "importtime", *map(str, arguments)]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    names = [row.split("|")[-1].strip().split(".") for row in result.stderr.splitlines()]
    # Python lists only the parts of a package that importlib loads, as SciPy's and the kinds are.
    return result.stdout, {".".join(name[: k + 1]) for name in names for k in range(len(name))}


def test_help_imports_nothing_heavy():
    output, imported = imports("-m", "undiffuse", "--help")
    assert "sample" in output and "typer" in imported
    assert not imported & {"torch", "numpy", "PIL"}


def test_info_imports_nothing_heavy(blobs):
    output, imported = imports("-m", "undiffuse", "info", blobs)
    assert "kind: array" in output and "typer" in imported
    assert not imported & {"torch", "numpy", "PIL"}


@pytest.mark.slow
def test_sampling_an_array_imports_little_besides_pytorch(blobs, tmp_path):
    imported = imports("-m", "undiffuse", "sample", blobs, "-o", tmp_path / "x.npy")[1]
    assert "torch" in imported
    assert not imported & {*SCIPY, *NOT_FOR_ARRAYS, "matplotlib", "sympy", "torch._dynamo"}


@pytest.mark.slow
def test_training_on_an_array_imports_nothing_for_tables_or_charts():
    """PyTorch's optimisers import torch._dynamo and SymPy themselves."""
    program = "import numpy, undiffuse; undiffuse.train(numpy.eye(9), iterations=1)"
    imported = imports("-c", program)[1]
    assert "torch" in imported
    assert not imported & {*SCIPY, *NOT_FOR_ARRAYS, "matplotlib"}
