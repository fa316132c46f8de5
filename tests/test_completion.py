"""Tab, pressed in a real bash on a terminal, which is the only way to see how bash splits a line."""

import os
import pty
import subprocess
from pathlib import Path

TYPED = {
    "cfg repr": "cfg reproduce ",
    "cfg --v": "cfg --version ",
    "cfg help swe": "cfg help sweep ",
    "cfg sweep num_s": "cfg sweep num_samples=",
    "cfg sweep guidance.sh": "cfg sweep guidance.shape=",
    "cfg train train.lea": "cfg train train.learning_rate=",
    "cfg table train.lea": "cfg table train.lea",
    "cfg train experiment=fa": "cfg train experiment=fashion_mnist ",
    "cfg train p_uncond=0.1 precision=b": "cfg train p_uncond=0.1 precision=bf16 ",
    "cfg sweep sampler=ddim,he": "cfg sweep sampler=ddim,heun ",
    "cfg sweep --config-dir mine guidance=ra": "cfg sweep --config-dir mine guidance=ramp ",
    "cfg sweep --config-dir mi": "cfg sweep --config-dir mine/",
    "cfg status name=": "cfg status name=wide ",
    "cfg table runs_dir=old name=": r"cfg table runs_dir=old name=\$\(touch\ x\) ",
    "cfg train data.path=my": r"cfg train data.path=my\ photos/",
    r"cfg train data.path=my\ photos/c": r"cfg train data.path=my\ photos/cats/",
    "cfg clean --y": "cfg clean --yes ",
    "cfg clean kinds=samples,l": "cfg clean kinds=samples,leftovers ",
    "cfg completion z": "cfg completion zsh ",
}


def test_tab_completes_verbs_keys_and_values_in_bash(cfg):
    for folder in ("runs/wide", "runs/cache", "old/$(touch x)", "my photos/cats", "mine/guidance"):
        Path(folder).mkdir(parents=True)
    Path("mine/guidance/ramp.yaml").touch()
    keep_line = r"""bind -x '"\C-t": printf "%s\n" "$READLINE_LINE" >> lines; READLINE_LINE='"""
    Path("rc").write_text(f"{cfg('completion bash').out}\n{keep_line}\n")
    keyboard, terminal = pty.openpty()
    bash = subprocess.Popen(
        ["bash", "--rcfile", "rc", "-i"],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
        env={"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), "TERM": "dumb", "INPUTRC": os.devnull},
    )
    os.close(terminal)
    with os.fdopen(keyboard, "r+b", buffering=0) as screen:
        screen.read(1)  # Its prompt.
        screen.write("".join(f"{line}\t\x14" for line in TYPED).encode() + b"exit\n")
        try:
            while screen.read(4096):
                pass
        except OSError:  # Which is how a terminal ends.
            bash.wait()
    assert dict(zip(TYPED, Path("lines").read_text().splitlines(), strict=True)) == TYPED
    assert not Path("x").exists()


def test_the_shell_must_be_named(cfg):
    assert "bash, zsh, fish" in cfg("completion", fails=True).err
