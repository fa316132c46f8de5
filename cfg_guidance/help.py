"""The text of `cfg --help` and `cfg <verb> --help`."""

from collections.abc import Mapping

from cfg_guidance.runtime.spelling import is_under
from cfg_guidance.runtime.wording import command_lines, wrapped
from cfg_guidance.settings.schema import DESCRIPTIONS
from cfg_guidance.settings.verbs import EVERY_VERB, FILE, HOUSEKEEPING, MACHINE, METHOD, SCORING, VERBS

FIRST_STEPS = {
    "reproduce": "Make a table for digits, with no GPU.",
    "reproduce data.path=photos/": "Make it for your own labelled images.",
    "status": "See what is done and what is left.",
}
VERB_GROUPS = {
    "Make a table": ["reproduce", "plan", "train", "sweep", "table"],
    "Do more with a model": ["sample", "search", "analyze", "eval", "export", "prepare"],
    "Look after your runs": list(HOUSEKEEPING),
}
COMMONEST = {
    "reproduce": ["experiment", "data.path", "name", "p_uncond", "w", "train.steps", "num_samples", "devices"],
    "plan": ["experiment", "data.path", "name", "devices"],
    "train": ["experiment", "data.path", "name", "p_uncond", "train.steps", "train.seed", "devices"],
    "sweep": ["experiment", "name", "w", "p_uncond", "guidance", "T", "num_samples", "checkpoint", "reference"],
    "table": ["experiment", "name", "w", "guidance", "metrics"],
    "sample": ["out", "w", "classes", "compose", "num_samples", "experiment", "name", "p_uncond", "checkpoint"],
    "search": ["experiment", "name", "w", "p_uncond", "num_samples"],
    "analyze": ["study", "heldout", "experiment", "name", "p_uncond"],
    "eval": ["samples", "reference", "out", "experiment"],
    "export": ["out", "experiment", "name", "p_uncond", "checkpoint"],
    "prepare": ["experiment", "data.path"],
}
KEY_GROUPS = {
    "The folder and the model": ["experiment", "name", "runs_dir", "p_uncond", "run", "checkpoint"],
    "Data": ["data.path", "data.resolution", "data.channels", "data"],
    "Training": [
        "recipe",
        *(f"train.{key}" for key in ("steps", "batch_size", "learning_rate", "seed")),
        *("train", "objective", "optimizer", "init"),
    ],
    "The network": ["model", "network"],
    "Sampling": ["w", "num_samples", "T", "sampler", "protocol", "seed", "v", "class_shares", "keep_samples"],
    "Guidance": METHOD,
    "Scores and the table": [*SCORING, "table"],
    "The machine": [*MACHINE, "sample_batch"],
    "The noisy classifier, for classifier guidance": ["classifier"],
    "The student, for distilled guidance": ["student"],
    "Reading a model from another tool": FILE,
}
OPTIONS = {
    "--config-dir DIR": "Also look in DIR for experiments and components of your own.",
    "--cfg job": "Print the settings that the command would use, and do nothing else.",
}
SLURM = {"hydra/launcher=submitit_slurm": "Send the command to Slurm, as one job for each model or cell."}
LISTS = "A list has commas and no spaces, as in w=0,0.5,1."
PARAMETERS = "The parameters of a guidance rule, a sampler or a network are keys too, as in guidance.shape=cosine."
WIDEST_KEY = 20
"""The description of a longer one begins on the next line."""


def overview() -> str:
    steps = {f"cfg {command}": purpose for command, purpose in FIRST_STEPS.items()}
    verbs = [
        _columns(title, {name: EVERY_VERB[name].summary for name in names}, max(map(len, EVERY_VERB)))
        for title, names in VERB_GROUPS.items()
    ]
    return "\n\n".join(
        [
            "usage: cfg <verb> [key=value ...]",
            wrapped(
                'cfg runs the experiments of "Classifier-Free Diffusion Guidance" by Ho and Salimans. It trains '
                "diffusion models, scores their samples at each guidance weight w, and writes tables, figures and a "
                "report under ./runs."
            ),
            _columns("To begin, type one of these", steps, max(map(len, steps))),
            *verbs,
            wrapped(
                "`cfg <verb> --help` explains a verb, with examples and all of its keys. If a command is stopped, "
                "type it again and it goes on. `cfg --version` prints the release."
            ),
        ]
    )


def verb_help(name: str) -> str:
    verb = EVERY_VERB[name]
    usage = ["[key=value ...]" if verb.keys else "<shell>", *(f"[{option}]" for option in verb.options)]
    examples = [
        f"{command_lines(['cfg', name, *arguments.split()], '  ')}\n{wrapped(purpose, '      ')}"
        for arguments, purpose in verb.examples.items()
    ]
    sections = [f"usage: cfg {name} {' '.join(usage)}", wrapped(verb.description), "\n".join(["Examples:", *examples])]
    groups = _grouped(name)
    key_width = max((len(key) for keys in groups.values() for key in keys if len(key) <= WIDEST_KEY), default=0)
    sections += [_columns(title, keys, key_width) for title, keys in groups.items()]
    if name in VERBS:
        sections.append(_columns("Options", OPTIONS if name == "table" else OPTIONS | SLURM, max(map(len, OPTIONS))))
        sections.append(wrapped(f"{LISTS} {PARAMETERS}" if verb.takes("sampler") else LISTS))
    elif verb.options:
        sections.append(_columns("Options", verb.options, key_width))
    return "\n\n".join(sections)


def keys_of(name: str) -> dict[str, str]:
    """Every key that a verb lists, with what it means there."""
    verb = EVERY_VERB[name]
    described = {key: text for key, text in DESCRIPTIONS.items() if text} | dict(verb.wording)
    return {key: text for listed in verb.keys for key, text in described.items() if is_under(key, [listed])}


def _grouped(name: str) -> dict[str, dict[str, str]]:
    """Each key is under the first heading that it fits."""
    left = keys_of(name)
    if name not in COMMONEST:
        return {"Keys": left} if left else {}
    groups = {"The commonest keys": {key: left.pop(key) for key in COMMONEST[name]}}
    for title, sections in KEY_GROUPS.items():
        groups[title] = {key: left.pop(key) for section in sections for key in list(left) if is_under(key, [section])}
    return {title: keys for title, keys in (groups | {"Other keys": left}).items() if keys}


def _columns(title: str, rows: Mapping[str, str], name_width: int) -> str:
    lines, indent = [f"{title}:"], " " * (name_width + 4)
    for name, text in rows.items():
        if len(name) > name_width:
            lines += [f"  {name}", wrapped(text, indent)]
        else:
            lines.append(wrapped(text, f"  {name:{name_width}}  "))
    return "\n".join(lines)
