"""A command skips Python's dismantling of its modules, and nothing that anyone could miss."""

import subprocess
import sys

import pytest

SCRIPT = """
import atexit, os, sys
from cfg_guidance.errors import EXECUTED
from cfg_guidance.launch.leaving import as_whole_process

class Held:
    def __del__(self, write=os.write):
        write(2, b"dismantled")

def command():
    EXECUTED.update(sys.argv[1:])
    atexit.register(print, "handled")
    return 3

held = Held()
sys.exit(as_whole_process(command))
"""


@pytest.mark.parametrize(("users_files", "dismantled"), [([], ""), (["ramp.py"], "dismantled")])
def test_the_status_the_output_and_exit_handlers_are_kept(monkeypatch, users_files, dismantled):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    done = subprocess.run([sys.executable, "-c", SCRIPT, *users_files], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (3, "handled\n", dismantled)
