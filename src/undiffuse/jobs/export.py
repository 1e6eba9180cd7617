"""The job behind `export`: a student as an ONNX graph, or a tuned checkpoint for diffusers."""

from pathlib import Path

from undiffuse.errors import InputError
from undiffuse.files.disk.output import refuse_existing, staged
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.pretrained.export import WRITERS, holds_a_checkpoint
from undiffuse.settings import Exporting


def export(model: ModelParts, path: Path, settings: Exporting) -> dict[str, list[int]]:
    """Write `model` to `path`, and return the shapes of a graph's inputs, or none for a folder."""
    config = model.config
    write = WRITERS.get(config.network["kind"]) if config.sampler.has_score else None
    if write is None or path.suffix.lower() == ".onnx":
        return kind_of(model).ability("export")(model, path, settings)
    settings.refuse(["steps"], "is for an ONNX graph: a pipeline is told its steps when it runs")
    if holds_a_checkpoint(path) or str(path.resolve()) == config.network.get("source"):
        raise InputError(
            f"{path} holds a model, which an export never replaces: choose another name."
        )
    if path.is_file() and path.suffix != ".safetensors":
        raise InputError(f"{path} is a file, and the export is a folder: choose another name.")
    refuse_existing(path, settings.force)
    with staged(path) as scratch:
        write(model, scratch)
    return {}
