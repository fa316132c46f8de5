"""The `cfg` command: picks the verb, and reports how it ended.

Imports are late, so that each verb waits only for the libraries that it needs.
"""

import difflib
import io
import sys
from collections.abc import Callable
from functools import partial

from cfg_guidance.errors import UserError
from cfg_guidance.launch.leaving import as_whole_process
from cfg_guidance.launch.outcome import Outcome, outcome_of
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.version import __version__
from cfg_guidance.settings.verbs import EVERY_VERB, VERBS


def main(argv: list[str] | None = None) -> int:
    if argv is None:
        return as_whole_process(partial(main, sys.argv[1:]))
    if sys.platform == "win32":
        return Outcome(1, "cfg needs the locks and signals of Linux. On Windows, run it inside WSL 2").report()
    from cfg_guidance.runtime import stopping  # Which Windows cannot import.

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    command: Callable[[], Outcome | None] = partial(dispatch, argv)
    if ranks.COUNT > 1:
        from cfg_guidance.launch.watchdog import run_as_rank

        command = partial(run_as_rank, command)
    with stopping.handled(), ranks.one_command():
        return outcome_of(command).report()


def dispatch(argv: list[str]) -> Outcome | None:
    verb, *arguments = argv or ["--help"]
    if verb in ("-V", "--version", "version"):
        print(f"cfg {__version__}")
    elif verb in ("-h", "--help", "help"):
        _print_help(arguments[0] if arguments else "")
    elif verb not in EVERY_VERB:
        guess = "".join(f" Did you mean `cfg {close}`?" for close in difflib.get_close_matches(verb, EVERY_VERB, 1))
        raise UserError(
            f"'{verb}' is not a verb.{guess} The verb comes first, as in `cfg sweep w=1`. `cfg --help` lists them all"
        )
    elif "-h" in arguments or "--help" in arguments:
        _print_help(verb)
    elif verb in VERBS:
        from cfg_guidance.launch.dispatch import execute
        from cfg_guidance.settings.arguments import read_command
        from cfg_guidance.settings.claimed import folders_claimed

        with folders_claimed(command := read_command(verb, arguments)):
            return execute(command)
    elif ranks.FIRST:
        _keep_house(verb, arguments)
    return None


def _print_help(verb: str) -> None:
    from cfg_guidance.help import overview, verb_help

    print(verb_help(verb) if verb in EVERY_VERB else overview())


def _keep_house(verb: str, arguments: list[str]) -> None:
    if verb == "completion":
        from cfg_guidance.completion import script_for

        print(script_for(arguments), end="")
        return
    from cfg_guidance.settings.place import Place, read_keys

    keys, options = read_keys(verb, arguments)
    if verb == "status":
        from cfg_guidance.workflows import status

        status.run(Place.of(keys), show_all="--all" in options)
    else:
        from cfg_guidance.workflows import clean

        clean.run(Place.of(keys), keys, deletes="--yes" in options, show_all="--all" in options)
