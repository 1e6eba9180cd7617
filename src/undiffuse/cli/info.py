"""`undiffuse info`."""

import json
from typing import Any

from undiffuse.cli import common


def _show(facts: dict[str, Any], indent: str = "") -> None:
    for name, value in facts.items():
        if isinstance(value, dict) and value:
            print(f"{indent}{name}:")
            _show(value, indent + "  ")
        elif value not in (None, [], {}):
            values = value if isinstance(value, list | tuple) else [value]
            shown = (f"{v:.6g}" if isinstance(v, float) else str(v) for v in values)
            print(f"{indent}{name.replace('_', ' ')}: {', '.join(shown)}")


def info(source: common.ModelName, as_json: common.Json = False) -> None:
    """Say what a model is and how it was trained."""
    from undiffuse.model import load

    facts = load(source, device="cpu").info()
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        _show(facts)
