"""Each setting is stated once, and reaches Python's help, editors, flags and messages."""

import inspect
import pydoc
import runpy
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import typer

import undiffuse
from undiffuse import InputError, settings
from undiffuse.cli import app
from undiffuse.cli.flags import as_flags, flag

NOT_FLAGS = ("style", "uncertainty", "wrap", "reward", "particles")
FRONTS = {
    "train": (undiffuse.train, settings.Training),
    "distill": (undiffuse.distill, settings.Distilling),
    "calibrate": (undiffuse.calibrate, settings.Calibrating),
    "evaluate": (undiffuse.evaluate, settings.Evaluating),
    "sample": (undiffuse.Model.sample, settings.Sampling),
    "likelihood": (undiffuse.Model.likelihood, settings.Scoring),
    "fill": (undiffuse.Model.fill, settings.Filling),
}


@pytest.mark.parametrize("name", FRONTS)
def test_help_and_the_command_give_every_setting_with_its_default_and_meaning(name):
    function, group = FRONTS[name]
    parameters, text = inspect.signature(function).parameters, pydoc.render_doc(function)
    flags = {f: p for p in typer.main.get_command(app).commands[name].params for f in p.opts}
    for field in (field for field in fields(group) if field.name not in NOT_FLAGS):
        meaning = field.metadata["meaning"]
        assert parameters[field.name].annotation == field.type
        assert f"{field.name}: {meaning}" in " ".join(text.split())
        assert flags[flag(field.name)].help.startswith(as_flags(meaning))
        if not flags[flag(field.name)].required:
            assert (
                flags[flag(field.name)].default == parameters[field.name].default == field.default
            )


def test_the_stub_for_editors_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "stubs.py"))
    assert tool["STUB"].read_text("utf-8") == tool["stub"](), "Run make stubs."


def test_a_misspelt_keyword_gets_a_suggestion(blobs):
    with pytest.raises(TypeError, match="no keyword 'minuts': did you mean `minutes`"):
        undiffuse.train("moons", minuts=1)
    with pytest.raises(InputError, match="did you mean `guidance`"):
        undiffuse.load(blobs).sample(2, guidence=2)


def test_an_error_names_the_keyword_in_python_and_the_flag_in_a_command(command):
    np.save("x.npy", np.arange(40.0).reshape(4, 10))
    with pytest.raises(InputError) as raised:
        undiffuse.train("x.npy", crop=4)
    assert str(raised.value).endswith('for signals, add `channel_axis="none"`.')
    assert command("train x.npy -o m --crop 4")[2].endswith("add --channel-axis none.\n")
    with pytest.raises(InputError, match="`batch_size` must be from 1 to 1,000,000,000, not 'a'"):
        undiffuse.train("x.npy", batch_size="a")


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("pass `force=True`, or `n=3`", "pass --force, or -n 3"),
        ('use `types={"NAME": "text"}`', "use --types NAME=text"),
        ("`noise_std=1,2x`", "--noise-std 1,2x"),
        ("'`price`' in column 'a'", "'`price`' in column 'a'"),
    ],
)
def test_keywords_are_respelt_and_other_text_is_not(python, shell):
    assert as_flags(python) == shell
