"""The `cfg` command: picks the verb, and turns failures into one message each."""

import difflib
import importlib
import sys

from cfg_guidance.errors import UserError
from cfg_guidance.help import VERBS, overview, verb_help

OUT_OF_MEMORY = (
    "out of memory. Free some, or hold fewer images at once with a small train.micro_batch (training) or "
    "sample_batch (sampling): neither changes the experiment. Checkpoints and finished cells are kept"
)


def main(argv: list[str] | None = None) -> int:
    try:
        dispatch(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from the last checkpoint or cell.", file=sys.stderr)
        return 130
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
        print(overview())
    elif verb not in VERBS:
        guess = "".join(f" Did you mean `cfg {close}`?" for close in difflib.get_close_matches(verb, VERBS, 1))
        raise UserError(f"'{verb}' is not a verb.{guess} The verb comes first: one of {', '.join(VERBS)}")
    elif "-h" in arguments or "--help" in arguments:
        print(verb_help(verb))
    else:
        # Imported late, so that help and refused settings do not wait for Hydra or torch.
        from cfg_guidance.config import read_settings

        for settings in read_settings(arguments):
            importlib.import_module(f"cfg_guidance.commands.{verb}").run(settings)


def fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 1
