"""The files of a diffusers pipeline: which are needed, and loading them without running any."""

import gc
import hashlib
import inspect
import os
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open

from undiffuse.errors import InputError, optional
from undiffuse.pretrained import hub
from undiffuse.pretrained.configs import INDEX, defaults_of, first_line, read_json, refuse_absent

# The stems of each library's weights: in safetensors, and in PyTorch's own format.
STEMS = {
    "diffusers": ("diffusion_pytorch_model", "diffusion_pytorch_model"),
    "transformers": ("model", "pytorch_model"),
}
NETWORKS = ("ModelMixin", "PreTrainedModel")
VARIANTS = ("", ".fp16", ".bf16")
VOCABULARIES = ["tokenizer.json"], ["vocab.json", "merges.txt"], ["spiece.model"], ["vocab.txt"]
PLAIN_ATTENTION = (None, "eager", "sdpa")  # Any other name can fetch a kernel from the Hub.
PIECES, PIECE = 16, 2**16  # A digest reads so many pieces, of so many bytes, of each file.


class Checkpoint:
    """A pipeline's folder, or its Hub id. Weights are downloaded when they are first asked for.

    Attributes:
        source: The absolute path of the folder, or the id.
        index: The content of the checkpoint's `model_index.json`.
        variant: The variant of the weights that is taken where there are several. By default it is
            the full one if that is on this machine, and otherwise the smaller download.
        expected: The digest that the denoising network's weights must have, if one is known.
        dtype: The type of the weights, if they are loaded already and stay as they are.
        cache: Everything that has been loaded from the checkpoint, by name, for all who use it.
    """

    expected: str | None = None
    dtype: torch.dtype | None = None

    def __init__(self, source: str, folder: Path | None = None) -> None:
        self._remote = not (os.path.isabs(source) or os.path.isdir(source))
        if not (self._remote or os.path.isdir(source)):
            raise InputError(f"The checkpoint {source} is gone: put it back there.")
        self.source = self._repository = source
        self.folder = folder or (hub.configs(source) if self._remote else Path(source))
        self.index = read_json(self.folder / INDEX)
        self.cache: dict[str, Any] = {}
        self._listed = (hub.listing(source) if self._remote else None) or []
        held = [
            *self.folder.glob("unet/*.safetensors"),
            *self.folder.glob("transformer/*.safetensors"),
        ]
        self.variant = "" if any(len(path.suffixes) == 1 for path in held) else ".fp16"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Return the checkpoint itself, so that copies of a model share its gigabytes."""
        return self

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

    def stated(self, part: str, file: str) -> dict[str, Any]:
        """Return the content of one of a part's JSON files, which is empty if there is none."""
        return read_json(self.folder / part / file)

    def config(self, part: str) -> dict[str, Any]:
        """Return a network's config. One that would bring in outside code is refused."""
        self.class_name(part)
        if not (config := self.stated(part, "config.json")):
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

    def skeleton(self, part: str) -> Any:
        """Build a network from its config alone, with weights that take no memory."""
        network, config = self._class(part, *NETWORKS), self.config(part)
        try:
            with torch.device("meta"):
                if self.index[part][0] == "transformers":
                    return network(network.config_class.from_dict(config))
                return network.from_config(config)
        except Exception as error:  # Each class has its own checks.
            raise self.refusal(f"its {part}'s config is not valid ({first_line(error)})") from error

    def count(self, part: str) -> int:
        """Count a network's weights from its config, without downloading them."""
        if (name := f"{part}/count") not in self.cache:
            self.cache[name] = sum(weight.numel() for weight in self.skeleton(part).parameters())
        return self.cache[name]

    def scheduler(self, **changes: Any) -> Any:
        """Build the checkpoint's scheduler, with those of the `changes` that its class knows."""
        scheduler = self._class("scheduler", "SchedulerMixin")
        if not (config := self.stated("scheduler", "scheduler_config.json")):
            raise self.refusal("it has no scheduler/scheduler_config.json")
        known = defaults_of(scheduler)
        try:
            return scheduler(**{k: v for k, v in (config | changes).items() if k in known})
        except (ValueError, TypeError, NotImplementedError) as error:
            raise self.refusal(f"its scheduler's config is not valid ({error})") from error

    def _fetch(self, part: str, *patterns: str) -> None:
        if self._remote:
            hub.fetch(self._repository, INDEX, *(f"{part}/{pattern}" for pattern in patterns))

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
        """Return the variant of a network's weights that is to be read, and its files' names."""
        (stem, older), variants = STEMS[self.index[part][0]], (self.variant, *VARIANTS)
        for variant in variants:
            for middle in f".index{variant}", f"{variant}.index":  # The second is the older.
                if self._offers(part, index := f"{stem}.safetensors{middle}.json"):
                    return variant, self._shards(part, index)
            if self._offers(part, whole := f"{stem}{variant}.safetensors"):
                return variant, [whole]
        for variant in variants:
            if self._offers(part, whole := f"{older}{variant}.bin"):
                return variant, [whole]
        raise self.refusal(f"it has no {part}/{stem}.safetensors, and no {older}.bin there")

    def announce(self, parts: Sequence[str]) -> None:
        """Say how much is about to be downloaded for these networks, if anything is."""
        names = (f"{part}/{name}" for part in parts for name in self.locate(part)[1])
        hub.announce(self._repository, [n for n in names if not (self.folder / n).is_file()])

    def files(self, part: str) -> list[Path]:
        """Return the paths of a network's weights, after downloading any that are missing."""
        paths = [self.folder / part / name for name in self.locate(part)[1]]
        if not all(path.is_file() for path in paths):
            self._fetch(part, *(path.name for path in paths))
        return paths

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
            raise self.refusal(f"its {part} is damaged ({first_line(error)})") from error

    def network(self, part: str, dtype: torch.dtype) -> Any:
        """Load a network, and refuse it if a weight is missing, which would be left random.

        Both libraries read a .bin file with `weights_only=True`, so that no code in it runs.
        """
        network, place = self._class(part, *NETWORKS), self.folder / part
        safe = [path for path in self.files(part) if path.suffix == ".safetensors"]
        for path in safe:
            try:
                safe_open(path, "pt")
            except SafetensorError as error:
                raise InputError(f"{path} is damaged ({error}).") from error
        options = {
            "dtype" if self.index[part][0] == "transformers" else "torch_dtype": dtype,
            "variant": self.locate(part)[0][1:] or None,
        }
        try:
            loaded, report = network.from_pretrained(
                place, use_safetensors=bool(safe), output_loading_info=True, **options
            )
        except Exception as error:  # The faults of two formats and two libraries share no base.
            raise InputError(
                f"{place} is damaged, holds more than weights, or does not fit its config "
                f"({first_line(error)})."
            ) from error
        refuse_absent(place, sorted(report["missing_keys"]))
        return loaded

    def pipeline(self, state: Hashable, load: Callable[[], Any]) -> Any:
        """Return the pipeline that `load` gives for a `state`. Only the latest stays loaded."""
        if self.cache.get("state") != state:
            self.cache["state"] = None
            if self.cache.pop("pipeline", None):
                gc.collect()  # Hooks tie a pipeline's parts in circles.
            self.cache["pipeline"], self.cache["state"] = load(), state
        return self.cache["pipeline"]

    def refuse_change(self, name: str) -> None:
        """Raise an InputError if the setting `name` cannot be applied to this checkpoint."""
