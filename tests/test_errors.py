"""Running out of memory gives a message that says what to lower."""

import numpy as np
import pytest
import torch

import undiffuse
from undiffuse import InputError
from undiffuse.errors import naming_sizes
from undiffuse.jobs import sample


@pytest.mark.parametrize(
    "allocate",
    [lambda: np.empty(2**58), lambda: np.empty((2**40, 2**40)), lambda: torch.empty(2**58)],
)
def test_each_library_s_error_names_the_sizes_that_were_given(allocate):
    settings = {"draws": 10**6, "batch_size": None, "n": None, "seed": 3}
    words = r"This machine .*: lower `draws=1000000`, or give a small `batch_size`\.$"
    with pytest.raises(InputError, match=words), naming_sizes(settings):
        allocate()


def test_other_errors_pass():
    with pytest.raises(RuntimeError, match="shapes") as caught, naming_sizes({}):
        raise RuntimeError("The shapes differ")
    assert not isinstance(caught.value, InputError)


def test_a_command_on_a_full_gpu_names_its_flag(command, blobs, monkeypatch):
    def exhausted(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(sample, "generation", exhausted)
    status, _, errors = command(f"sample {blobs} --batch-size 4096 -o x.npy")
    assert status == 2 and "The GPU" in errors and "lower --batch-size 4096." in errors


def test_a_call_in_python_names_its_keyword(blobs, monkeypatch):
    monkeypatch.setattr(sample, "generation", lambda *arguments: torch.empty(2**58))
    with pytest.raises(InputError, match="lower `batch_size=4096`"):
        undiffuse.load(blobs).sample(batch_size=4096)
