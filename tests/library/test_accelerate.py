"""The example of a loop under accelerate, on a few items."""

import runpy
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset

EXAMPLE = Path(__file__).parents[2] / "examples" / "accelerate_loop.py"


@pytest.fixture
def convolved_types():
    """Collect the types in which any convolution computes."""
    types = set()

    def note(module, inputs, output):
        if isinstance(module, nn.Conv2d):
            types.add(output.dtype)

    with nn.modules.module.register_module_forward_hook(note):
        yield types
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.slow
def test_it_trains_in_bfloat16_and_resumes_to_the_same_ema(tmp_path, convolved_types):
    train = runpy.run_path(str(EXAMPLE))["train"]
    dataset = TensorDataset(torch.randn(80, 1, 4, 4), torch.arange(80) % 10)

    def run(name, epochs, seed):
        torch.manual_seed(seed)
        accelerator = Accelerator(mixed_precision="bf16", cpu=True)
        return train(dataset, tmp_path / name, epochs, accelerator)

    whole, half, resumed = run("whole", 2, 0), run("parts", 1, 0), run("parts", 2, 1)
    assert convolved_types == {torch.bfloat16}
    assert (whole.updates, half.updates, resumed.updates) == (4, 2, 4)
    assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    assert resumed.module.digest() != half.module.digest()
