import fcntl
import json
import os
import threading
import time

from cfg_guidance.runtime.locks import is_held, locked
from cfg_guidance.store.claims import CLEAN, claimed, claims_in


def test_a_lock_is_seen_while_it_is_held_and_asking_makes_no_file(tmp_path):
    path = tmp_path / "run/.lock"
    assert not is_held(path)
    assert not path.parent.exists()
    with locked(path):
        assert is_held(path)
        with locked(path, wait=False) as ours:
            assert not ours
    assert not is_held(path)


def test_a_probe_that_lingers_does_not_turn_a_command_away(tmp_path):
    (path := tmp_path / ".lock").touch()
    with path.open("rb") as probe:
        fcntl.flock(probe, fcntl.LOCK_SH)
        threading.Timer(0.1, fcntl.flock, [probe, fcntl.LOCK_UN]).start()
        with locked(path, wait=False) as ours:
            assert ours


def test_a_claim_lasts_as_long_as_its_command_and_leaves_nothing(tmp_path):
    with claimed(runs := tmp_path / "new/runs", "sweep", ["digits"]):
        (claim,) = claims_in(runs)
        assert (claim.verb, claim.process) == ("sweep", os.getpid())
        assert claim.covers(runs / "digits")
        assert not claim.covers(runs / "other")
    assert list(tmp_path.iterdir()) == []


def test_a_command_waits_for_a_clean_that_is_deleting(tmp_path):
    order = []

    def command():
        with claimed(tmp_path, "sweep", None):
            order.append("sweep")

    with claimed(tmp_path, CLEAN, None):
        (thread := threading.Thread(target=command)).start()
        while len(claims_in(tmp_path)) < 2:
            time.sleep(0.01)
        time.sleep(0.2)
        order.append("clean")
    thread.join()
    assert order == ["clean", "sweep"]


def test_a_claim_from_a_machine_whose_locks_do_not_reach_here_counts_until_it_falls_silent(tmp_path):
    path = tmp_path / f".running-{'0' * 16}"
    path.write_text(json.dumps({"verb": "train", "names": None, "host": "another-node", "process": 1}))
    assert [claim.host for claim in claims_in(tmp_path)] == ["another-node"]
    os.utime(path, (0, 0))
    assert claims_in(tmp_path) == []
    with claimed(tmp_path, "sweep", None):
        assert not path.exists()
