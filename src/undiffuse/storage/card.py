"""The model card: a README.md as the Hugging Face Hub shows it. It holds no user's text."""

from pathlib import Path

from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.storage import atomic

MARK = "<!-- Written by undiffuse at each save. Delete this line to keep your own edits. -->"


def write_card(folder: Path, model: ModelParts) -> None:
    """Write the folder's README.md, unless it has one without the line `MARK`."""
    path = folder / "README.md"
    if path.exists() and MARK.encode() not in path.read_bytes():
        return
    config, training = model.config, model.config.training
    facts = {
        "Data": config.codec,
        "Classes": len(config.classes) or None,
        "Condition": config.condition and f"of shape {config.condition.shape}",
        "Network": f"{config.network['kind']}, {model.parameters:,} parameters",
        "Method": training.get("settings", {}).get("method"),
        "Network calls for a sample": config.sampler.steps,
        "Training items": training.get("items"),
        "Updates": training.get("iterations"),
        "Seconds of training": training.get("seconds"),
        "Held-out loss": training.get("validation_loss") and round(training["validation_loss"], 4),
    }
    lines = [
        f"---\nlibrary_name: undiffuse\ntags:\n- diffusion\n---\n{MARK}\n",
        f"# A {config.sampler.title}\n",
        f"```sh\nundiffuse sample THIS_FOLDER -n 16 -o samples{kind_of(model).ending}\n```\n",
        "| | |\n| --- | --- |",
        *(f"| {name} | {value} |" for name, value in facts.items() if value is not None),
        "\nA model can reproduce its training data, and is no privacy guarantee.",
        "`undiffuse evaluate` measures copying. Before you share it, add here the data's source",
        "and licence.\n",
    ]
    atomic.replace(path, "\n".join(lines).encode())
