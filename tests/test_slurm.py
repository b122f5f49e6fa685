"""A study on a real Slurm: one node, on loopback, started for this test. Needs root and Slurm's daemons."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "squeue", "scontrol", "sinfo")
pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, PROGRAMS)) or os.geteuid() != 0, reason="needs root, munge, slurmctld and slurmd"
)

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
SlurmdUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/d.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
ReturnToService=2
KillWait=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=20000
PartitionName=main Nodes={host} Default=YES State=UP
"""
STUDY = """
sources:
  digits: {prepare: {size: 16}}
teach: {epochs: 1}
methods:
  tipmi-nc: {epochs: 1}
  l2: {epochs: [1, 60]}
slurm: {partition: main, time: "00:10:00", memory: 2G}
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start_cluster(folder):
    """Returns the daemons. `SLURM_CONF` must name `slurm.conf` in `folder`."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [server.getsockname()[1] for server in (first, second)]
    host = socket.gethostname().partition(".")[0]
    (folder / "spool").mkdir()
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, ports=ports, folder=folder))
    (folder / "key").write_bytes(os.urandom(1024))
    (folder / "key").chmod(0o600)
    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed", "log")]
    commands = (["munged", "-F", "-f", f"--socket={folder}/munge.sock", *files], ["slurmctld", "-D"], ["slurmd", "-D"])
    with (folder / "daemons.log").open("w") as log:
        return [subprocess.Popen(command, stdout=log, stderr=log) for command in commands]


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("slurm")
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    daemons = start_cluster(folder)
    try:
        wait_until(lambda: "idle" in slurm("sinfo", "--noheader"), 60)
        yield
    finally:
        slurm("scancel", "--partition=main")
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()


def test_slurm_accepts_the_example_scripts(cluster):
    for script in (Path(__file__).parents[1] / "examples/slurm").glob("*.sbatch"):
        subprocess.run(["sbatch", "--test-only", "--cpus-per-task=1", "--mem=1G", script], check=True)


def test_a_requeued_study_ends_with_the_local_numbers(cluster, tipmi, tmp_path):
    (tmp_path / "small.yaml").write_text(STUDY)
    command = [sys.executable, "-m", "tipmi_cli", "study", "small.yaml", "--on", "slurm", "--work", "cluster"]
    # As from inside another job, whose memory srun would find at odds with the study's own.
    inherited = {"SLURM_JOB_ID": "999", "SLURM_MEM_PER_CPU": "500", "CUDA_VISIBLE_DEVICES": "0"}
    study = subprocess.Popen(command, env=os.environ | inherited | {"TIPMI_CHECKPOINT_SECONDS": "0.2"})
    workspace = tmp_path / "cluster/workspaces/digits/default/seed-0"
    try:
        wait_until(lambda: any(workspace.glob("runs/.l2,epochs=60.partial/*/model.pt")) or study.poll() is not None)
        (output,) = [path for path in tmp_path.glob("cluster/slurm/*.out") if "run-l2,epochs=60" in path.read_text()]
        subprocess.run(["scontrol", "requeue", output.name.removesuffix("_0_log.out")], check=True)
        assert study.wait(400) == 0
    finally:
        study.kill()
    assert "Resuming the model stage" in (workspace / "logs/run-l2,epochs=60.log").read_text()

    tipmi("study", "small.yaml", "--work", "local", "--jobs", 1)
    for name in ("studies/small/runs.csv", "workspaces/digits/default/seed-0/evaluation/summary.csv"):
        assert (tmp_path / "cluster" / name).read_text() == (tmp_path / "local" / name).read_text()
