"""The words of a command line, in Hydra's grammar, to a command and back."""

import re
from itertools import accumulate, islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, ValueType
from hydra.errors import HydraException

from cfg_guidance.components.catalogue import Catalogue, Keys
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.fields import absolute
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.settings.command import AXES, LONGEST_LIST, Command, Varied, jobs_of
from cfg_guidance.settings.schema import PATH_KEYS

NAME_LIST_KEYS = {"classes", "compose"}
TEXT_KEYS = {*PATH_KEYS, "name", "run", "data.label", "extractor.weights"}
CHOICE = "choice("
"""Hydra's way to write any list, even of one value or of paths."""
DEEPEST_BRACKETS = 8
LARGE_COUNTS = ("steps", "num_samples", "warmup", "preview_every", "batch_size")


def read_command(verb: str, arguments: list[str]) -> Command:
    texts, folders, launcher, show, rest = {}, [], [], False, iter(arguments)
    for argument in rest:
        left, has_value, value = argument.partition("=")
        if left in ("--config-dir", "-cd", "--cfg", "-c"):
            if not (value := value or next(rest, "")):
                raise UserError(f"{left} needs a value after it")
            if left in ("--config-dir", "-cd"):
                folders.append(absolute(value))
            elif not (show := value == "job"):
                raise UserError(f"--cfg {value} is an invalid choice. To print the settings, write --cfg job")
        elif argument in ("-m", "--multirun") or (argument == "--resolve" and {"--cfg", "-c"} & set(arguments)):
            continue  # Lists are recognised, and printed settings resolved, without them.
        elif argument.startswith(("-", "~")) or not has_value:
            raise UserError(
                f"'{argument}' is not key=value. Write each setting with no dashes or spaces, as in w=0.1,0.3. "
                f"`cfg {verb} --help` lists the keys"
            )
        elif left.lstrip("+").startswith(("hydra/launcher", "hydra.launcher.")):
            launcher.append(argument)
        else:
            texts[left.lstrip("+")] = value
    choices = {key: _values(key, text) for key, text in texts.items()}
    listed = [key for key, text in texts.items() if text.startswith(CHOICE)]
    catalogue, launcher = Catalogue.around(folders), [] if launcher == ["hydra/launcher=basic"] else launcher
    return Command(verb, jobs_of(verb, choices, catalogue, listed), catalogue, launcher, show)


def arguments_of(keys: Keys, catalogue: Catalogue) -> list[str]:
    """That give one job again, in another process."""
    folders = [word for folder in catalogue.folders for word in ("--config-dir", str(folder))]
    return [*(f"{key}={_written(value, key)}" for key, value in keys.items()), *folders]


def _written(value: Any, key: str = "") -> str:
    if isinstance(value, Varied):
        return f"{CHOICE}{','.join(map(_written, value.values))})"
    if isinstance(value, list | tuple):
        inner = ",".join(map(_written, value))
        return inner if key in AXES and len(value) == 1 else f"[{inner}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_written(each)}" for name, each in value.items()) + "}"
    if isinstance(value, str):
        is_plain = re.fullmatch(r"[A-Za-z/][\w/.-]*", value, re.ASCII) and _parse(f"a={value}").value() == value
        return value if is_plain else quote(value)
    return repr(value) if isinstance(value, float) and float(spell(value)) != value else spell(value)


def _values(key: str, text: str) -> list[Any]:
    """Those that the command is repeated for."""
    if not text:
        raise UserError(f"{key}= has no value. Give it one, or leave it out")
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if key in TEXT_KEYS and not is_quoted and not text.startswith(CHOICE):
        return [None if text == "null" else text]
    if key in NAME_LIST_KEYS and not text.startswith("["):
        return [[name.strip() for name in text.split(",")]]
    _refuse_comma_in_a_number(key, text)
    if key not in AXES and (chosen := re.fullmatch(rf"{re.escape(CHOICE)}(.*\S.*)\)", text)):
        return list(_parse(f"{key}=[{chosen[1]}]").value())  # Hydra's own choice() takes no null.
    # Inside shuffle() or sort(), Hydra would write a range out before we could count it.
    for inner in re.findall(r"(?<=[(,])range\([^()]*\)", text):
        _listed(_parse(f"{key}={inner}"))
    if not (override := _parse(f"{key}={text}")).is_sweep_override():
        return [override.value()]
    return [_listed(override)] if key in AXES else _listed(override)


def _listed(sweep: Any) -> list[Any]:
    if sweep.value_type == ValueType.GLOB_CHOICE_SWEEP or not sweep.is_discrete_sweep():
        raise UserError(
            f"{sweep.input_line} does not list its values. Separate them with commas, or write range(start,stop,step)"
        )
    try:
        values = list(islice(sweep.sweep_iterator(sweep._convert_value), LONGEST_LIST + 1))
    except (HydraException, ValueError) as error:
        raise UserError(f"cannot read {sweep.input_line}: {error}") from None
    if not 0 < len(values) <= LONGEST_LIST:
        count = f"more than {LONGEST_LIST} values. Give fewer" if values else "no values. Give at least one"
        raise UserError(f"{sweep.input_line[:80]} has {count}")
    return values


def _refuse_comma_in_a_number(key: str, value: str) -> None:
    """Nobody lists 2 and 048, or 2 and 500 steps."""
    is_grouped = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", value)
    if is_grouped and (",0" in value or (key.endswith(LARGE_COUNTS) and len(value) == len("2,500"))):
        meant = value.replace(",", "")
    elif re.fullmatch(r"(0|[1-9]\d*),0\d+", value):
        meant = value.replace(",", ".")
    else:
        return
    listed = ",".join(str(int(each)) for each in value.split(","))
    raise UserError(
        f"{key}={value} would be a list, since a comma separates values. For one number, write {key}={meant}. "
        f"For a list, write '{key}=choice({listed})'"
    )


def _parse(override: str) -> Any:
    # Hydra's parser would take minutes over these.
    depths = accumulate((each in "[{(") - (each in "]})") for each in override)
    if override.partition("=")[0] not in TEXT_KEYS and max(depths) > DEEPEST_BRACKETS:
        raise UserError(f"{override[:40]}… has brackets more than {DEEPEST_BRACKETS} deep. No key needs so many")
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException:
        raise UserError(
            f"cannot read {override}. Write a list as in w=0.1,0.3, with no spaces and no comma at its end"
        ) from None


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
