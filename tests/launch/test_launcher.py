"""Through Hydra's submitit launcher: its local executor always, and with `make slurm-check` a real Slurm."""

import json
import re
import shlex
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from helpers import TINY, table_rows
from processes import RUN, contents, finish, start, wait_for, wait_for_training

from cfg_guidance.store.folders import Run

LOCAL, SLURM = "hydra/launcher=submitit_local", "hydra/launcher=submitit_slurm"
NOISY = f"{TINY} model.dropout=0.2 compile=false"
WHOLE = Run(Path("runs/whole/p_uncond_0.1"))


def logs():
    return "".join(path.read_text() for path in Path("runs/digits/jobs").glob("*/*_log.*"))


def test_a_warned_job_saves_is_requeued_and_ends_as_an_unbroken_one(cfg):
    line = f"train {NOISY} train.steps=60"
    command = start(f"{line} train.preview_every=15 {LOCAL}")
    wait_for_training()
    (controller,) = psutil.Process(command.pid).children()
    controller.children()[0].send_signal(signal.SIGUSR2)
    assert "Every job has finished" in finish(command)
    step = int(logs().split("saved at step ")[1].split()[0])
    assert f"steps {step + 1} to 60" in logs()
    cfg(f"{line} name=whole")
    assert contents() == contents(WHOLE)


def test_a_sweep_is_a_job_a_cell_and_a_failed_job_gives_its_message(cfg, trained):
    output = finish(start(f"sweep w=0,1 reference=nowhere {LOCAL}"), 1)
    assert "1: cfg sweep p_uncond=0.1 train.steps=6 w=1 T=4 seed=0 " in output
    assert f"error: job 0 failed: {Path('nowhere').absolute()} does not exist" in output
    assert "Traceback" not in output
    assert Run(trained).shards_of(6).exists()  # The other jobs of an array may still need the checkpoint.


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("hydra/launcher=slurm", "submitit_slurm"),
        ("hydra.launcher.timeout_min=5", "timeout_min"),
        (f"{SLURM} hydra.launcher.timeout_min=3", "requeued for ever"),
        (f"{SLURM} hydra.launcher.timeout_min=soon", "soon"),
        (f"{SLURM} hydra.launcher.partiton=gpu", "partiton"),
        (f"{SLURM} train.steps=5", "Use train.steps=6"),
    ],
)
def test_what_a_job_would_refuse_is_refused_before_it_queues(cfg, trained, overrides, named):
    assert named in cfg(f"train {TINY} {overrides}", fails=True).err
    assert not Path("runs/digits/jobs").exists()


@pytest.mark.slurm
def test_slurm_trains_three_models_and_scores_their_cells_as_arrays(cfg):
    assert "Sending 3 jobs" in finish(start(f"train {TINY} p_uncond=0.1,0.2,0.5 T=4 num_samples=40 {SLURM}"))
    assert "Sending 6 jobs" in finish(start(f"sweep w=0,1 device=cpu {SLURM}"))
    assert len({path.name.split("_")[0] for path in Path("runs/digits/jobs").glob("*_*/")}) == 2
    cfg("table")
    assert len(table_rows()) == 6
    assert "refused the jobs" in finish(start(f"sweep w=2 device=cpu {SLURM} hydra.launcher.partition=none"), 1)


@pytest.fixture
def seen_by_jobs(tmp_path, monkeypatch):
    """The environment of each rank that has started since, which Python itself writes down."""
    (tmp_path / "sitecustomize.py").write_text(
        "import json, os\n"
        "if 'LOCAL_RANK' in os.environ:\n"
        f"    json.dump(dict(os.environ), open(f'{tmp_path}/rank_{{os.getpid()}}.json', 'w'))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return lambda: [json.loads(path.read_text()) for path in tmp_path.glob("rank_*.json")]


def test_a_local_job_sees_the_gpus_that_its_user_chose(cfg, seen_by_jobs, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    finish(start(f"prepare data.path=nowhere {LOCAL}"), 1)
    assert [each["CUDA_VISIBLE_DEVICES"] for each in seen_by_jobs()] == ["2,3"]


@pytest.mark.slurm
@pytest.mark.parametrize(
    "keys",
    [
        "devices=2",
        "hydra.launcher.gres=gpu:2",
        "devices=2 hydra.launcher.gres=gpu:2",
        "hydra.launcher.gpus_per_node=2",
        "devices=2 hydra.launcher.gpus_per_task=1",
    ],
)
def test_slurm_gives_a_rank_each_gpu_and_a_job_that_cannot_use_them_stops(cfg, seen_by_jobs, keys):
    output = finish(start(f"train {keys} {SLURM}"), 1)
    assert "Slurm gave this job a GPU, but torch" in output
    assert not RUN.folder.exists()
    ranks = seen_by_jobs()
    assert sorted(each["LOCAL_RANK"] for each in ranks) == ["0", "1"]
    assert {each.get("SLURM_GPUS_PER_TASK") or each["SLURM_GPUS_ON_NODE"] for each in ranks} == {
        "1" if "task" in keys else "2"
    }
    (script,) = Path("runs/digits/jobs").glob("*/*_submission.sh")
    assert len(re.findall(r"#SBATCH --(gres|gpus)", script.read_text())) == 1


@pytest.mark.slurm
def test_slurm_gives_each_task_its_cpus(cfg, seen_by_jobs):
    finish(start(f"prepare {SLURM} hydra.launcher.cpus_per_task=2"))
    assert {(each["SRUN_CPUS_PER_TASK"], each.get("SLURM_GPUS_ON_NODE")) for each in seen_by_jobs()} == {("2", None)}


@pytest.mark.slurm
@pytest.mark.parametrize("nodes", [1, 2])
def test_slurm_requeues_a_job_at_its_time_limit_and_it_ends_as_an_unbroken_one(cfg, monkeypatch, nodes):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    line = f"train {NOISY} train.preview_every=0"
    limits = f"hydra.launcher.nodes={nodes} hydra.launcher.timeout_min=2 hydra.launcher.signal_delay_s=30"
    command = start(f"{line} train.steps=1000000 {SLURM} {limits}")
    wait_for(lambda: "Requeued job" in logs() or RUN.checkpoints())
    wait_for(lambda: f"steps {contents()[0] + 1:,} to" in logs())
    first = contents()[0]
    wait_for(lambda: len(list(RUN.folder.glob("tensorboard/*"))) == 2)
    wait_for(lambda: min(path.stat().st_size for path in RUN.folder.glob("tensorboard/*")) > 1000)
    subprocess.run(["scancel", "--name=cfg-digits"], check=True)
    wait_for(lambda: not subprocess.getoutput("squeue --noheader"))
    command.send_signal(signal.SIGINT)
    assert "Stopped waiting" in finish(command, 130)
    assert "Stopped by SIGUSR2" in logs()
    assert "Stopped by SIGTERM" in logs()
    assert contents()[0] > first

    finish(start(f"{line} train.steps={contents()[0]} name=whole devices={nodes}"))
    assert contents() == contents(WHOLE)


def test_an_ablation_is_a_job_for_each_run_and_then_for_each_cell(cfg, trained, monkeypatch):
    from cfg_guidance.launch.hydra_launcher import Launcher

    def jobs_of(line):
        with monkeypatch.context() as patched:
            patched.setattr(Launcher, "launch", lambda *_: None)
            return [shlex.split(job) for job in re.findall(r"  \d+: cfg (.*)", cfg(f"{line} {LOCAL}").out)]

    cfg("train train.seed=0,1")
    jobs = jobs_of("train model=unet,dit model.depth=1 model.width=8")
    assert len(jobs) == len(Run.all_in(trained.parent)) == 4  # Recorded now, in case some jobs never start.
    for verb, *keys in reversed(jobs):
        assert cfg(verb, *keys).out.count(": steps ") <= 1
    assert cfg("train").out.count("already trained") == len(Run.all_in(trained.parent)) == 4

    assert {run.newest_record().as_keys().get("model.channels") for run in Run.all_in(trained.parent)} == {8, None}

    jobs = jobs_of("sweep w=1 train.seed=1")
    assert [cfg(verb, *keys).out.count("FID") for verb, *keys in jobs] == [1, 1]
    cfg("table")
    assert sorted((row["model"], row["train.seed"]) for row in table_rows()) == [("dit", "1"), ("unet", "1")]


@pytest.mark.slurm
def test_slurm_trains_an_ablation_as_an_array(cfg):
    lists = "train.learning_rate=1e-3,2e-3 train.seed=0,1"
    assert "Sending 4 jobs" in finish(start(f"train {TINY} {lists} T=4 num_samples=40 {SLURM}"))
    assert "Sending 4 jobs" in finish(start(f"sweep w=1 device=cpu {SLURM}"))
    cfg("table")
    assert len({(row["train.learning_rate"], row["train.seed"]) for row in table_rows()}) == 4
