"""What is chosen, switched or refused for the hardware at hand."""

import pytest
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from torch import distributed, nn

import undiffuse
from undiffuse import InputError
from undiffuse.identities import diagnose
from undiffuse.jobs import compiling, run
from undiffuse.jobs.train import training
from undiffuse.runtime import processes
from undiffuse.runtime.devices import (
    pick_device,
    pick_precision,
    pick_training_precision,
    without_tf32,
)
from undiffuse.settings import Training

from .simulator import simulated

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    ("hardware", "precision"),
    [("mac", torch.float32), ("t4", torch.float32), ("a100", torch.bfloat16)],
)
def test_bfloat16_is_the_default_only_where_it_is_native(hardware, precision):
    with simulated(hardware):
        assert pick_precision("auto", pick_device("auto")) == precision


@pytest.mark.parametrize(
    ("hardware", "precision"),
    [("gtx1080", torch.float32), ("t4", torch.float16), ("a100", torch.bfloat16)],
)
def test_training_takes_the_half_type_that_a_card_has_tensor_cores_for(hardware, precision):
    with simulated(hardware) as machine:
        assert pick_training_precision("auto", machine.device) == precision
        assert pick_training_precision("float32", machine.device) == torch.float32


@pytest.mark.parametrize(
    ("hardware", "triton", "works", "obstacle"),
    [
        ("t4", True, True, None),
        ("t4", False, True, "Triton is not installed"),
        ("gtx1080", True, True, "too old"),
        ("a100", True, False, "no C compiler"),
    ],
)
def test_a_long_run_compiles_only_where_it_can(hardware, triton, works, obstacle, monkeypatch):
    def broken(x):
        raise RuntimeError("no C compiler")

    compiled, network = [], nn.Linear(2, 2)
    monkeypatch.setattr(compiling, "find_spec", lambda name: triton or None)
    monkeypatch.setattr(torch, "compile", lambda function: function if works else broken)
    monkeypatch.setattr(network, "compile", lambda **options: compiled.append(options))
    with simulated(hardware) as machine:
        compiling.compile_for_training(network, Training(minutes=1), machine.device)
        assert not compiled
        compiling.compile_for_training(network, Training(minutes=60), machine.device)
        assert len(compiled) == (obstacle is None)
        if obstacle:
            with pytest.raises(InputError, match=obstacle):
                undiffuse.train("moons", compile=True)


@pytest.mark.parametrize("rank", [0, 1])
def test_each_process_refuses_more_processes_than_gpus(rank, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with simulated("t4"), pytest.raises(InputError, match="2 processes but has 1 GPU"):
        pick_device("auto")


def test_several_processes_on_a_mac_use_its_cpu(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with simulated("mac") as machine:
        assert pick_device("auto").type == "cpu"
        with pytest.raises(InputError, match="cannot share"):
            processes.join(machine.device)


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_talk_by_gloo_where_there_is_no_nccl(has_nccl, backend, monkeypatch):
    def connect(name):
        raise ConnectionError(name)

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(distributed, "init_process_group", connect)
    with pytest.raises(ConnectionError, match=backend):
        processes.join(torch.device("cuda"))


def tf32():
    return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32


def test_likelihoods_and_diagnostics_switch_tf32_off_and_back(rng):
    items, seen = rng.normal(size=(20, 2)), set()
    model = undiffuse.train(items, iterations=1, width=16, batch_size=4)
    model.denoiser.network.register_forward_hook(lambda *_: seen.add(tf32()))
    torch.set_float32_matmul_precision("high")
    try:
        for settings in ({"steps": 2}, {"tolerance": 1.0}):
            unfinished = model.scores(items, batch_size=2, **settings)
            next(unfinished)
            assert tf32() == (True, True)
        diagnose(model.denoiser, torch.randn(2, 2), 1.0, 0.1, 2)
        assert seen == {(False, False)} and tf32() == (True, True)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs PyTorch 2.9")
def test_pytorchs_newer_switches_are_put_back_after_an_error():
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.rnn.fp32_precision, matmul.fp32_precision
    cudnn.rnn.fp32_precision, matmul.fp32_precision = "ieee", "tf32"
    try:
        with pytest.raises(KeyError), without_tf32():
            assert (cudnn.conv.fp32_precision, matmul.fp32_precision) == ("ieee", "ieee")
            raise KeyError
        assert (cudnn.conv.fp32_precision, matmul.fp32_precision) == ("tf32", "tf32")
    finally:
        cudnn.rnn.fp32_precision, matmul.fp32_precision = before


def test_a_resumed_fine_tune_of_channels_last_weights_is_an_unbroken_one(
    tmp_path, rng, monkeypatch
):
    monkeypatch.setattr(run, "MEASUREMENTS", 1)
    monkeypatch.setattr("undiffuse.jobs.journal.Journal.preview", lambda *arguments: None)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = UNet2DModel(4, block_out_channels=[8], norm_num_groups=2, layers_per_block=1, **blocks)
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained(tmp_path / "start")
    images = rng.integers(0, 256, (8, 4, 4, 3), "uint8")
    settings = {"init": tmp_path / "start", "iterations": 3, "checkpoint_seconds": 1e-9}
    steps = iter(training(images, tmp_path / "broken", Training(**settings, batch_size=4)))
    next(steps)
    steps.close()
    resumed = undiffuse.train(images, tmp_path / "broken", resume=True, batch_size=4, **settings)
    assert resumed.digest() == undiffuse.train(images, batch_size=4, **settings).digest()
