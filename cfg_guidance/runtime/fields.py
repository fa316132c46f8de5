"""The checked types that settings and records are made of."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.spelling import spell


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def absolute(path: Path | str) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path's own raises on a file named ~x)


HUB_NAME = re.compile(r"\w[\w-]*/\w[\w.-]*", re.ASCII)
WEIGHT_SUFFIXES = (".pkl", ".pt", ".pth", ".ckpt", ".bin", ".safetensors")
Location = Path | str
"""A place on this machine, or as text an address or a name on the Hugging Face hub."""


def is_address(source: object) -> bool:
    return isinstance(source, str) and source.startswith(("https://", "http://"))


def file_location(given: Location) -> Location:
    return given if is_address(given) else absolute(given)


def model_location(given: Location) -> Location:
    """Text that could be a slip in a path is never sent to the hub."""
    is_name = isinstance(given, str) and HUB_NAME.fullmatch(given) and not given.endswith(WEIGHT_SUFFIXES)
    return given if is_name and not os.path.lexists(Path(given).parent) else file_location(given)


def name_of(source: Location) -> str:
    """Without the folders or the address, which a result does not record."""
    if isinstance(source, Path):
        return source.name
    return Path(urlsplit(source).path).name if is_address(source) else source


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("should give the lower end first")
    return ends


Whole = Annotated[int, BeforeValidator(_no_boolean)]
Count = Annotated[Whole, Field(ge=1, le=10**9)]
Seed = Annotated[Whole, Field(ge=0, lt=2**63)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_boolean)]
Fraction = Annotated[Real, Field(ge=0, lt=1)]
Rising = AfterValidator(_rising)
UserPath = Annotated[Path, AfterValidator(absolute)]
FileLocation = Annotated[Location, AfterValidator(file_location)]
ModelLocation = Annotated[Location, AfterValidator(model_location)]
Precision = Literal["auto", "bf16", "fp32"]
Item = TypeVar("Item")
# Rounded so that range(0,1,0.1) names the same cells as 0,0.1,…; adding zero turns −0 into 0.
Tidy = AfterValidator(lambda value: round(value, 12) + 0.0)
Several = Annotated[
    list[Item], Field(min_length=1), BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]
Axis = Annotated[Several[Item], AfterValidator(lambda values: list(dict.fromkeys(values)))]
Weight = Annotated[Real, Field(ge=-1, le=1000), Tidy]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def descriptions(cls, prefix: str = "") -> dict[str, str | None]:
        """Every dotted key, with its description if users are meant to type it."""
        keys: dict[str, str | None] = {}
        for name, each in cls.model_fields.items():
            keys[prefix + name] = each.description
            if isinstance(each.annotation, type) and issubclass(each.annotation, Section):
                keys |= each.annotation.descriptions(f"{prefix}{name}.")
        return keys

    @classmethod
    def checked(cls, values: dict[str, Any], prefix: str = "") -> Self:
        """For values that a user gave. A refusal names the key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
        key = prefix + ".".join(part for part in first["loc"] if isinstance(part, str))
        reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if first["type"] == "extra_forbidden":
            raise UserError(f"{key} is not a setting. Remove it from the config file")
        if first["type"] == "missing":
            raise UserError(f"{key} is missing from the config")
        meaning = cls.descriptions(prefix).get(key)
        raise UserError(f"{key}={spell(first['input'])}: {reason}" + (f"\n  {key}: {meaning}" if meaning else ""))
