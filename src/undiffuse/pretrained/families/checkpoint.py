"""The files of a diffusers pipeline: which are needed, and loading them without running any."""

import hashlib
import inspect
import os
from math import prod
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from undiffuse.errors import InputError, optional
from undiffuse.pretrained import hub
from undiffuse.pretrained.configs import INDEX, defaults_of, read_json, refuse_absent

STEMS = {"diffusers": "diffusion_pytorch_model", "transformers": "model"}  # The weights' files.
VARIANTS = ("", ".fp16", ".bf16")  # The first that is there is taken.
VOCABULARIES = ["tokenizer.json"], ["vocab.json", "merges.txt"], ["spiece.model"], ["vocab.txt"]
PLAIN_ATTENTION = (None, "eager", "sdpa")  # Any other name can fetch a kernel from the Hub.
PIECES, PIECE = 16, 2**16  # A digest reads so many pieces, of so many bytes, of each file.


class Checkpoint:
    """A pipeline's folder, or its Hub id. Weights are downloaded when they are first asked for.

    Attributes:
        source: The absolute path of the folder, or the id.
        index: The content of the checkpoint's `model_index.json`.
        cache: Everything that has been loaded from the checkpoint, by name, for all who use it.
    """

    def __init__(self, source: str, folder: Path | None = None) -> None:
        self._remote = not (os.path.isabs(source) or os.path.isdir(source))
        if not (self._remote or os.path.isdir(source)):
            raise InputError(f"The checkpoint {source} is gone: put it back there.")
        self.source = source
        self.folder = folder or (hub.configs(source) if self._remote else Path(source))
        self.index = read_json(self.folder / INDEX)
        self.cache: dict[str, Any] = {}
        self._listed = (hub.listing(source) if self._remote else None) or []

    def refusal(self, reason: str) -> InputError:
        return InputError(f"Cannot load {self.source}, as {reason}.")

    def has(self, part: str) -> bool:
        entry = self.index.get(part)
        return isinstance(entry, list) and len(entry) == 2 and entry[0] is not None

    def class_name(self, part: str) -> str:
        if not self.has(part):
            raise self.refusal(f"it has no {part}")
        library, name = map(str, self.index[part])
        if library not in STEMS:
            raise self.refusal(f"its {part} is a {name} of {library}, and no such code is run")
        return name

    def _class(self, part: str, *bases: str) -> Any:
        """Return the part's class, which must derive from one of its library's `bases`."""
        name = self.class_name(part)
        library = optional(self.index[part][0], "hub")
        found, allowed = getattr(library, name, None), [getattr(library, b, ()) for b in bases]
        if not (inspect.isclass(found) and issubclass(found, tuple(allowed))):
            raise self.refusal(f"its {part} is a {name}, which {library.__name__} does not offer")
        return found

    def config(self, part: str) -> dict[str, Any]:
        """Return a network's config. One that would bring in outside code is refused."""
        self.class_name(part)
        if not (config := read_json(self.folder / part / "config.json")):
            raise self.refusal(f"it has no {part}/config.json")
        if config.get("quantization_config"):
            raise self.refusal(f"its {part} is quantised")
        for key, value in config.items():
            if "_implementation" in key and value not in PLAIN_ATTENTION:
                raise self.refusal(f"its {part} asks for the code {value}, and no such code is run")
        return config

    def settings(self, part: str) -> dict[str, Any]:
        """Return the config of one of diffusers' networks, with its class's defaults."""
        return defaults_of(self._class(part, "ModelMixin")) | self.config(part)

    def scheduler(self, **changes: Any) -> Any:
        """Build the checkpoint's scheduler, with those of the `changes` that its class knows."""
        scheduler = self._class("scheduler", "SchedulerMixin")
        if not (config := read_json(self.folder / "scheduler" / "scheduler_config.json")):
            raise self.refusal("it has no scheduler/scheduler_config.json")
        known = defaults_of(scheduler)
        try:
            return scheduler(**{k: v for k, v in (config | changes).items() if k in known})
        except (ValueError, TypeError, NotImplementedError) as error:
            raise self.refusal(f"its scheduler's config is not valid ({error})") from error

    def _fetch(self, part: str, *patterns: str) -> None:
        if self._remote:
            hub.fetch(self.source, INDEX, *(f"{part}/{pattern}" for pattern in patterns))

    def _offers(self, part: str, name: str) -> bool:
        """Return whether the checkpoint has that file, downloaded or not."""
        return f"{part}/{name}" in self._listed or (self.folder / part / name).is_file()

    def _shards(self, part: str, index: str) -> list[str]:
        self._fetch(part, index)
        places = read_json(self.folder / part / index).get("weight_map", {})
        for name in (names := sorted({*map(str, places.values())})):
            if Path(name).name != name or not name.endswith(".safetensors"):
                raise self.refusal(f"{part}/{index} names a file that is no safetensors beside it")
            if not self._offers(part, name):
                raise self.refusal(f"{part}/{name} is missing")
        return names

    def locate(self, part: str) -> tuple[str, list[str]]:
        """Return the available variant of a network's weights, and the names of its files."""
        stem = STEMS[self.index[part][0]]
        for variant in VARIANTS:
            for middle in f".index{variant}", f"{variant}.index":  # The second is the older.
                if self._offers(part, index := f"{stem}.safetensors{middle}.json"):
                    return variant, self._shards(part, index)
            if self._offers(part, whole := f"{stem}{variant}.safetensors"):
                return variant, [whole]
        raise self.refusal(
            f"it has no {part}/{stem}.safetensors. Other formats can run code, and are not read: "
            "if you trust one, load it in diffusers and call save_pretrained"
        )

    def files(self, part: str) -> list[Path]:
        """Return the paths of a network's weights, after downloading any that are missing."""
        paths = [self.folder / part / name for name in self.locate(part)[1]]
        if not all(path.is_file() for path in paths):
            self._fetch(part, *(path.name for path in paths))
        return paths

    def count(self, part: str) -> int:
        """Count a network's weights from the headers of its files."""
        total = 0
        for path in self.files(part):
            try:
                with safe_open(path, "pt") as file:
                    total += sum(prod(file.get_slice(k).get_shape()) for k in file.keys())  # noqa: SIM118
            except SafetensorError as error:
                raise InputError(f"{path} is damaged ({error}).") from error
        return total

    def digest(self, part: str) -> str:
        """Return a hash that tells a network's weights from others, without reading gigabytes."""
        total = hashlib.sha256()
        for path in self.files(part):
            with path.open("rb") as file:
                for piece in range(PIECES):
                    file.seek(piece * path.stat().st_size // PIECES)
                    total.update(file.read(PIECE))
        return total.hexdigest()[:16]

    def tokenizer(self, part: str) -> Any:
        tokenizer = self._class(part, "PreTrainedTokenizerBase")
        self._fetch(part, "*.json", "*.txt", "*.model")
        if not any(all(self._offers(part, name) for name in names) for names in VOCABULARIES):
            raise self.refusal(f"its {part} has no vocabulary, such as {VOCABULARIES[0][0]}")
        try:
            return tokenizer.from_pretrained(self.folder / part)
        except Exception as error:  # The faults of a vocabulary share no base.
            raise self.refusal(f"its {part} is damaged ({_first_line(error)})") from error

    def network(self, part: str, device: torch.device, dtype: torch.dtype) -> Any:
        """Load a network, and refuse it if a weight is missing, which would be left random."""
        network, place = self._class(part, "ModelMixin", "PreTrainedModel"), self.folder / part
        self.count(part)  # It downloads the files, and names one that is damaged.
        options = {
            "dtype" if self.index[part][0] == "transformers" else "torch_dtype": dtype,
            "variant": self.locate(part)[0][1:] or None,
        }
        try:
            loaded, report = network.from_pretrained(
                place, use_safetensors=True, output_loading_info=True, **options
            )
        except (OSError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"{place} is damaged, or its weights do not fit its config ({_first_line(error)})."
            ) from error
        refuse_absent(place, sorted(report["missing_keys"]))
        return loaded.requires_grad_(False).to(device)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]
