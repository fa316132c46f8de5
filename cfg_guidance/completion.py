"""`cfg completion`. The script holds every verb, key and packaged value, so that a Tab never waits for Python."""

from importlib.resources import files
from pathlib import Path
from typing import Literal, get_args, get_origin

from cfg_guidance.components.catalogue import CHOICES, PACKAGED
from cfg_guidance.errors import UserError
from cfg_guidance.help import keys_of
from cfg_guidance.runtime.fields import Section
from cfg_guidance.runtime.spelling import is_under, spell
from cfg_guidance.settings.schema import PATH_KEYS, Schema
from cfg_guidance.settings.verbs import EVERY_VERB, KINDS, SHELLS, VERBS


def script_for(arguments: list[str]) -> str:
    if len(arguments) != 1 or arguments[0] not in SHELLS:
        raise UserError(f"name your shell, as in `cfg completion bash`. It can be {', '.join(SHELLS)}")
    shell = arguments[0]
    tables = {
        "_cfg_words": {"": [*EVERY_VERB, "--help", "--version"]} | {verb: _words_of(verb) for verb in EVERY_VERB},
        "_cfg_values": _values(),
        "_cfg_source": {key: ["path"] for key in sorted({*PATH_KEYS, "extractor.weights"})}
        | {key: ["config"] for key in ("experiment", *CHOICES)},
    }
    functions = [_look_up(shell, name, table) for name, table in tables.items()]
    parts = ["fish"] if shell == "fish" else ["sh", shell]
    code = [Path(str(files("cfg_guidance")), f"completion.{part}").read_text(encoding="utf-8") for part in parts]
    return "\n".join([f"# Completion for cfg in {shell}, as `cfg completion {shell}` prints it.\n", *functions, *code])


def _words_of(verb: str) -> list[str]:
    if verb == "completion":
        return SHELLS
    options = [*EVERY_VERB[verb].options, "--help"]
    keys = list(keys_of(verb))
    if verb in VERBS:
        options += ["--config-dir", "--cfg"]
    if verb in VERBS and verb != "table":
        keys += [key for key in _parameters() if is_under(key, VERBS[verb].keys)]
        keys += [key for key in ("train.steps",) if verb == "sweep"]
        keys.append("hydra/launcher")
    return [*(f"{key}=" for key in dict.fromkeys(keys)), *options]


def _parameters() -> list[str]:
    """Of every packaged component."""
    return [
        f"{group}.{key}"
        for group in CHOICES
        for name in PACKAGED.names(group)
        for key in PACKAGED.keys_of(group, name)
        if not key.startswith("_")
    ]


def _values() -> dict[str, list[str]]:
    """For each key that has only a few."""
    values = _fixed_values(Schema) | {group: PACKAGED.names(group) for group in ("experiment", *CHOICES)}
    return values | {
        "device": ["auto", "cpu", "cuda"],
        "kinds": [*KINDS, "all"],
        "hydra/launcher": ["submitit_slurm", "submitit_local"],
    }


def _fixed_values(section: type[Section], prefix: str = "") -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            values |= _fixed_values(field.annotation, f"{prefix}{name}.")
        elif found := _values_in(field.annotation):
            values[prefix + name] = found
    return values


def _values_in(annotation: object) -> list[str]:
    if annotation is bool:
        return ["true", "false"]
    if get_origin(annotation) is Literal:
        return list(map(spell, get_args(annotation)))
    return [value for inner in get_args(annotation) for value in _values_in(inner)]


def _look_up(shell: str, name: str, table: dict[str, list[str]]) -> str:
    """A function that prints the words of the entry that it is given, one on each line."""
    printed = {key: f"printf '%s\\n' {' '.join(words)}" for key, words in table.items()}
    if shell == "fish":
        cases = "".join(f"        case '{key}'\n            {line}\n" for key, line in printed.items())
        return f'function {name}\n    switch "$argv[1]"\n{cases}    end\nend\n'
    cases = "".join(f"        '{key}') {line} ;;\n" for key, line in printed.items())
    return f'{name}() {{\n    case "$1" in\n{cases}    esac\n}}\n'
