"""A diffusers pipeline that the user has loaded, which is called as it stands."""

from collections.abc import Callable, Hashable
from typing import Any

from undiffuse.errors import InputError
from undiffuse.pretrained.families.checkpoint import Checkpoint


def stated_config(component: Any) -> dict[str, Any]:
    """Return the config of a pipeline's part as its file stated it, without its defaults."""
    config = component.config
    config = config.to_dict() if hasattr(config, "to_dict") else dict(config)
    return {k: v for k, v in config.items() if k not in config.get("_use_default_values", ())}


class Live(Checkpoint):
    """A loaded pipeline, with its LoRAs, its quantised weights and its hooks for offloading.

    Its networks are neither copied nor moved. Its scheduler's config is read once.

    Args:
        family: The name of the pipeline's family.
    """

    def __init__(self, pipeline: Any, family: str) -> None:
        self._pipeline, self.source, self.variant = pipeline, f"this {family}", ""
        self.cache, self._scheduler = {}, stated_config(pipeline.scheduler)
        listed = {k: list(v) if isinstance(v, tuple) else v for k, v in pipeline.config.items()}
        self.index = listed | {"_class_name": family}
        self.dtype = (pipeline.components.get("unet") or pipeline.transformer).dtype

    def stated(self, part: str, file: str) -> dict[str, Any]:
        if part == "scheduler":
            return self._scheduler
        return stated_config(getattr(self._pipeline, part))

    def config(self, part: str) -> dict[str, Any]:
        """Return a network's config, whatever code or quantisation the user chose for it."""
        self.class_name(part)
        return self.stated(part, "config.json")

    def count(self, part: str) -> int:
        return int(getattr(self._pipeline, part).num_parameters())

    def locate(self, part: str) -> tuple[str, list[str]]:
        return "", []

    def digest(self, part: str) -> str:
        raise InputError(
            "A model's folder names the files of its checkpoint, and a loaded pipeline has none: "
            "call its save_pretrained, and load that folder."
        )

    def tokenizer(self, part: str) -> Any:
        return getattr(self._pipeline, part)

    def pipeline(self, state: Hashable, load: Callable[[], Any]) -> Any:
        return self._pipeline

    def refuse_change(self, name: str) -> None:
        raise InputError(
            f"A loaded pipeline is used as it stands, so `{name}` does not apply: change the "
            "pipeline itself, or give its folder or its Hub id."
        )
