"""What takes real processes: kills, races, a full disk and torchrun."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tipmi_cli.evaluation.evaluate import evaluate
from tipmi_cli.studies import study as studies

TIPMI = [sys.executable, "-m", "tipmi_cli"]
OFTEN = os.environ | {"TIPMI_CHECKPOINT_SECONDS": "0.05"}
ANNOUNCING = """
from pathlib import Path
from tipmi_cli.commands.app import main

if __name__ == "__main__":
    main()
else:
    from tipmi_cli.training.loop import Loop

    Loop._end_epoch = lambda _: Path("training").touch()
"""
"""A program whose workers, which import it too, say when they are training."""


@pytest.fixture
def work(tipmi, tmp_path):
    tipmi("prepare", "digits", "--size", 16)
    return tmp_path / "tipmi-work"


def weights(run):
    return (run / "model.safetensors").read_bytes()


def test_a_killed_study_resumes_and_leaves_no_worker(tipmi, tmp_path, monkeypatch):
    (tmp_path / "one.yaml").write_text("sources: {digits: {prepare: {size: 16}}}\nmethods: {l2: {epochs: 5}}")
    workspace = tmp_path / "tipmi-work/workspaces/digits/default/seed-0"
    study = subprocess.Popen([*TIPMI, "study", "one.yaml", "--jobs", "1"], env=OFTEN, stdout=subprocess.PIPE)
    while study.poll() is None and not any(workspace.glob("runs/.l2.partial/*/model.pt")):
        time.sleep(0.005)
    study.kill()
    study.communicate(timeout=60)  # the pipe closes when the worker has gone too
    prepared = (workspace / "dataset/manifest.json").stat().st_mtime_ns
    monkeypatch.setattr(studies, "run_locally", lambda stages, job, jobs: list(map(job, stages)))
    assert "Resuming the model stage" in tipmi("study", "one.yaml").err
    assert (workspace / "dataset/manifest.json").stat().st_mtime_ns == prepared
    tipmi("baseline", "l2", "--epochs", 5, "--name", "calm", "--work", workspace)
    assert weights(workspace / "runs/l2") == weights(workspace / "runs/calm")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_the_workers_of_a_stopped_study_save_their_state(tmp_path, number):
    (tmp_path / "one.yaml").write_text("sources: {digits: {prepare: {size: 16}}}\nmethods: {l2: {epochs: 9999}}")
    (tmp_path / "program.py").write_text(ANNOUNCING)
    command = [sys.executable, "program.py", "study", "one.yaml", "--jobs", "1"]
    never = os.environ | {"TIPMI_CHECKPOINT_SECONDS": "9999"}
    with subprocess.Popen(command, cwd=tmp_path, env=never, stdout=subprocess.PIPE) as study:
        while study.poll() is None and not (tmp_path / "training").exists():
            time.sleep(0.05)
        study.send_signal(number)
        assert study.wait(60) != 0
        if number == signal.SIGKILL:
            study.communicate(timeout=60)  # the pipe closes when the worker has gone too
    assert any(tmp_path.rglob(".l2.partial/*/model.pt"))


def test_two_processes_on_one_run(tipmi, work):
    processes = [subprocess.Popen([*TIPMI, "baseline", "l2", "--epochs", "4"], env=OFTEN) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    tipmi("baseline", "l2", "--epochs", 4, "--name", "alone")
    assert weights(work / "runs/l2") == weights(work / "runs/alone")
    assert [path.name for path in sorted(work.glob("runs/[!.]*"))] == ["alone", "l2"]


@pytest.mark.parametrize(
    "command", ["baseline gdro --epochs 1", "baseline l2 --epochs 2 --force", "evaluate", "prepare digits --force"]
)
def test_a_full_disk_leaves_what_was_finished(tipmi, work, command):
    def contents():
        return {path: path.read_bytes() for path in work.rglob("*") if path.is_file() and "/." not in str(path)}

    tipmi("baseline", "l2", "--epochs", 1)
    tipmi("evaluate", "--resamples", 0)
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        message = tipmi(*command.split(), status=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "The disk is full" in message and contents() == before
    tipmi(*command.split())


def test_two_processes_under_torchrun_train_a_student_as_well_as_one(tipmi, work):
    tipmi("teach", "--folds", 2, "--epochs", 4)
    tipmi("distill", "--epochs", 6, "--name", "one")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "tipmi_cli"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    command = [*torchrun, "distill", "--epochs", "6", "--name", "two", "--device", "cpu"]
    subprocess.run(command, env=os.environ | loopback, check=True, timeout=300)
    assert json.loads(Path(work, "runs/two/manifest.json").read_text())["details"]["compute"]["processes"] == 2
    one, two = evaluate(work, resamples=0).summary[["auroc_independent", "auroc_worst"]].to_numpy()
    assert one[0] > 0.9 and two == pytest.approx(one, abs=0.03)
