"""The `cfg` command: picks the verb, and turns failures into one message each."""

import difflib
import importlib
import io
import os
import sys

from cfg_guidance.errors import UserError
from cfg_guidance.help import VERBS, overview, verb_help

# Other keys are accepted by every verb, so that one set of arguments serves train, sweep and table.
ONE_VERBS_KEYS = {"checkpoint", "classes", "samples", "out"}
OUT_OF_MEMORY = (
    "out of memory. Free some, or hold fewer images at once with a small train.micro_batch (training) or "
    "sample_batch (sampling): neither changes the experiment. Checkpoints and finished cells are kept"
)


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        dispatch(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from the last checkpoint or cell.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UserError as error:
        return fail(str(error))
    except OSError as error:
        return fail(f"{error}. Check the path, its permissions and the free disk space, then run this again")
    except (MemoryError, RuntimeError) as error:
        # torch reports a failed allocation as a RuntimeError, in different words on each device.
        if isinstance(error, MemoryError) or "out of memory" in str(error) or "allocate memory" in str(error):
            return fail(OUT_OF_MEMORY)
        raise
    return 0


def dispatch(argv: list[str]) -> None:
    verb, *arguments = argv or ["--help"]
    if verb in ("-h", "--help", "help"):
        print(verb_help(arguments[0]) if arguments and arguments[0] in VERBS else overview())
    elif verb not in VERBS:
        guess = "".join(f" Did you mean `cfg {close}`?" for close in difflib.get_close_matches(verb, VERBS, 1))
        raise UserError(f"'{verb}' is not a verb.{guess} The verb comes first: one of {', '.join(VERBS)}")
    elif "-h" in arguments or "--help" in arguments:
        print(verb_help(verb))
    else:
        # Imported late, so that help and refused settings do not wait for Hydra or torch.
        from cfg_guidance.config import read_settings

        jobs = read_settings(arguments)
        for settings in jobs:
            for key in ONE_VERBS_KEYS.intersection(settings.typed).difference(VERBS[verb].keys):
                owners = " and ".join(f"`cfg {name}`" for name in VERBS if key in VERBS[name].keys)
                raise UserError(f"`cfg {verb}` does not take {key}=, which is for {owners}. Leave it out")
        if len(jobs) > 1 and "out" in VERBS[verb].keys:
            raise UserError(f"`cfg {verb}` writes one file, which each value of that list would replace. Give one")
        for settings in jobs:
            importlib.import_module(f"cfg_guidance.commands.{verb}").run(settings)


def fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 1
