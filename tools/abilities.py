"""Write the table of what each kind of model can do, at the end of docs/commands.md."""

from pathlib import Path

from undiffuse.kinds import ABILITIES, KINDS

PAGE = Path(__file__).parent.parent / "docs" / "commands.md"
HEADING = "## What each kind of model can do\n"
TEXT = """
`info` gives a model's kind, and every model can `sample`. A U-Net from the Hub counts as `array`.
A one-step student has no score, so it only has `evaluate`, `Model.frames` and `export`.
The row `export` is for a student's ONNX graph.
A pipeline trains only as a [LoRA](lora.md), which is exported to diffusers.
"""


def section():
    rows = [["", *(f"`{name}`" for name in KINDS)], ["---"] * (len(KINDS) + 1)]
    for name, ability in ABILITIES.items():
        rows.append(
            [ability.calls, *("Yes" if name in k.abilities else "" for k in KINDS.values())]
        )
    return HEADING + TEXT + "\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEADING)[0] + section(), "utf-8")
