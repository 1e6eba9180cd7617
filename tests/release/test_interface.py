"""Every name, argument and flag of release 0.2.0 still takes what it took."""

import json
import runpy
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interface-0.2.0.json").read_text())
current = runpy.run_path(str(HERE / "interface.py"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def test_each_public_callable_takes_its_released_arguments():
    names = current["names"]()
    assert RELEASED["names"].keys() - names.keys() == set()
    for name, released in RELEASED["names"].items():
        then, now = ({each["name"]: each for each in side} for side in (released, names[name]))
        order = [key for key, each in then.items() if each["kind"] in POSITIONAL]
        assert [key for key in now if now[key]["kind"] in POSITIONAL][: len(order)] == order, name
        assert {key for key in then if not then[key]["kind"].startswith("VAR")} <= now.keys(), name
        needed = (key for key in now if now[key]["required"] and "VAR" not in now[key]["kind"])
        assert all(key in then and then[key]["required"] for key in needed), name


@pytest.mark.parametrize("name", RELEASED["settings"])
def test_each_setting_keeps_its_default(name):
    now = current["defaults"]()[name]
    assert RELEASED["settings"][name].items() <= now.items()


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_each_command_takes_its_released_flags(name):
    then, now = RELEASED["commands"][name], current["commands"]()[name]
    assert [each for each in then if each not in now] == []
    assert [each for each in now if each["required"] and each not in then] == []
    assert [each for each in now if not each["flags"]] == [e for e in then if not e["flags"]]
