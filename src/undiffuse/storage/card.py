"""The model card: a README.md as the Hugging Face Hub shows it. It holds no user's text."""

from pathlib import Path

from undiffuse.storage import files
from undiffuse.storage.config import Config

MARK = "<!-- Written by undiffuse at each save. Delete this line to keep your own edits. -->"


def write_card(folder: Path, config: Config, parameters: int) -> None:
    if (path := folder / "README.md").exists() and MARK.encode() not in path.read_bytes():
        return
    codec, training, student = config.codec, config.training, config.student
    data = f"{codec.dtype} items of shape {codec.shape}"
    facts = {
        "Data": f"rows of {codec.shape[0]} columns" if codec.tabular else data,
        "Classes": len(config.classes) or None,
        "Condition": config.condition and f"of shape {config.condition.shape}",
        "Network": f"{config.network['kind']}, {parameters:,} parameters",
        "Method": student and student.method,
        "Network calls for a sample": config.sampler.steps,
        "Training items": training.get("items"),
        "Updates": training.get("iterations"),
        "Seconds of training": training.get("seconds"),
        "Held-out loss": training.get("validation_loss") and round(training["validation_loss"], 4),
    }
    lines = [
        f"---\nlibrary_name: undiffuse\ntags:\n- diffusion\n---\n{MARK}\n",
        f"# A {'few-step generator' if student else 'diffusion model'}\n",
        "```sh\nundiffuse sample THIS_FOLDER -n 16 -o "
        f"samples.{'csv' if codec.tabular else 'npy'}\n```\n",
        "| | |\n| --- | --- |",
        *(f"| {name} | {value} |" for name, value in facts.items() if value is not None),
        "\nA model can reproduce its training data, and is no privacy guarantee. `undiffuse "
        "evaluate`",
        "measures copying. Before you share it, add here the data's source and licence.\n",
    ]
    files.replace(path, "\n".join(lines).encode())
