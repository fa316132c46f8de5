"""A function or class, with the parameters that a command gives it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cfg_guidance.components.source import Loaded, commit_of, load_target
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.console import say_once
from cfg_guidance.store.folders import content_key
from cfg_guidance.store.records import ComponentRecord

GROUPS = {"guidance": 2, "sampler": 4, "model": 2, "objective": 0, "optimizer": 1, "extractor": 1, "metrics": 2}
"""Each kind of component, with the number of arguments that it gets before its parameters."""
TRAITS = {
    "guidance": ["_guide_", "_parameters_"],
    "sampler": ["_levels_", "_variance_"],
    "optimizer": ["_embeddings_"],
    "metrics": ["_best_"],
}
"""What a group's YAML files may say beside `_target_`, `_title_` and the parameters."""
TRAIT_VALUES = {
    "_guide_": ["weaker", "classifier", "student"],
    "_parameters_": ["any"],
    "_variance_": ["learned"],
    "_embeddings_": ["apart"],
    "_best_": ["min", "max"],
}


@dataclass(frozen=True, eq=False)
class Component:
    group: str
    name: str
    parameters: dict[str, Any]
    traits: dict[str, Any]
    folders: tuple[Path, ...]
    """Where its code may be, beside the installed packages."""
    is_packaged: bool
    given: Callable[..., Any] | None = None
    """From the Python interface, in place of `_target_`."""

    def __str__(self) -> str:
        return f"{self.group}={self.name}"

    def __getstate__(self) -> dict[str, Any]:
        """Another process imports the code for itself."""
        return {key: value for key, value in vars(self).items() if key not in ("function", "record", "_loaded")}

    def __call__(self, *arguments: Any, **more: Any) -> Any:
        try:
            inspect.signature(self.function).bind(*arguments, **more, **self.parameters)
        except TypeError as error:
            raise UserError(
                f"{self} cannot be called with its {len(arguments)} argument{'s' * (len(arguments) > 1)} and "
                f"{', '.join([*more, *self.parameters]) or 'no parameters'}: {error}. Each parameter that it takes "
                f"needs a value in its YAML file, or as {self.group}.<parameter>="
            ) from None
        return self.function(*arguments, **more, **self.parameters)

    @cached_property
    def function(self) -> Callable[..., Any]:
        return self.given or self._loaded["_target_"].function

    def function_in(self, trait: str) -> Callable[..., Any] | None:
        return self._loaded[trait].function if trait in self._loaded else None

    @cached_property
    def record(self) -> ComponentRecord:
        main = self._loaded.get("_target_")
        codes = {trait: each.code for trait, each in self._loaded.items()}
        if self.given:
            from cfg_guidance.components.fingerprint import fingerprint  # It needs torch, which `cfg table` does not.

            # What a notebook has in memory need not be what its file now says.
            if not (main and fingerprint(main.function) == fingerprint(self.given)):
                if main:
                    say_once(
                        f"{self} is not as {main.file} now has it: the file has changed since it was imported. The "
                        "function that you passed is used. Import it again to use the file's code"
                    )
                codes["_target_"], main = fingerprint(self.given), None
        is_as_shipped = self.is_packaged and main and main.is_built_in
        acting = {trait: value for trait, value in self.traits.items() if trait not in ("_title_", "_best_")}
        return ComponentRecord(
            name=self.name,
            parameters=self.parameters,
            code=codes["_target_"] if is_as_shipped else content_key(codes, acting),
            target=self.traits.get("_target_"),
            title=self.traits.get("_title_"),
            commit=commit_of(main.file) if main and not main.is_built_in else None,
        )

    @cached_property
    def _loaded(self) -> dict[str, Loaded]:
        targets = {trait: self.traits[trait] for trait in ("_target_", "_levels_") if trait in self.traits}
        return {trait: load_target(target, self.folders, str(self)) for trait, target in targets.items()}
