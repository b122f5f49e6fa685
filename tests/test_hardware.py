"""GPUs that cannot be used, memory that runs out, and the CPUs of a job. The GPUs are pretended."""

import os

import numpy as np
import pytest
import torch
from toy import prepare_toy

from tipmi_cli import load_run, study
from tipmi_cli.commands import app
from tipmi_cli.errors import Failure, UserError
from tipmi_cli.models.compute import choose_compute
from tipmi_cli.models.tabular import Mlp
from tipmi_cli.parallel import cpu_count
from tipmi_cli.studies import local, slurm
from tipmi_cli.studies.file import read_study

STUDY = "sources: [digits]\nmethods: [l2]\n"
UNUSABLE = {
    "driver may be too old": {"starts": False},
    "capability 7.0, is too old": {"capability": (7, 0)},
    "no GPU 0": {"count": 0, "starts": False},
}


@pytest.fixture(autouse=True)
def outside_slurm(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "CUDA_VISIBLE"))]:
        monkeypatch.delenv(name)


def pretend_gpus(monkeypatch, count=1, starts=True, capability=(8, 9)):
    answers = {"device_count": count, "is_available": starts, "get_device_capability": capability}
    answers |= {"get_arch_list": ["sm_75", "sm_86", "sm_100", "compute_120"], "is_bf16_supported": True}
    for name, answer in (answers | {"set_device": None}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)


@pytest.mark.parametrize("problem", UNUSABLE)
@pytest.mark.parametrize("asked_by", ["CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "--device"])
def test_a_job_that_asked_for_a_gpu_does_not_train_on_the_cpu(monkeypatch, problem, asked_by):
    pretend_gpus(monkeypatch, **UNUSABLE[problem])
    monkeypatch.setenv(asked_by, "0")
    with pytest.raises(UserError, match=f"{problem}.*--device cpu"):
        choose_compute("cuda" if asked_by == "--device" else "auto")
    assert choose_compute("cpu").device.type == "cpu"


@pytest.mark.parametrize("problem", list(UNUSABLE)[:2])
def test_an_unusable_gpu_that_nobody_asked_for_is_named_and_passed_over(monkeypatch, capsys, problem):
    pretend_gpus(monkeypatch, **UNUSABLE[problem])
    assert choose_compute().device.type == "cpu" and problem in capsys.readouterr().err
    assert local._slots(2, 1) == [{}, {}]


def test_usable_gpus_are_taken(monkeypatch):
    pretend_gpus(monkeypatch, count=2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert choose_compute().device == torch.device("cuda:0")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in local._slots(None, 1)] == ["3", "5"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(UserError, match="no GPU 2"):
        choose_compute()


def exhaust_gpu(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    ("exhaust", "advice"),
    [
        (exhaust_gpu, "The GPU ran out of memory"),
        (lambda *_, **__: torch.empty(1 << 58), "The machine ran out of memory"),
        (lambda *_, **__: np.empty(1 << 58), "The machine ran out of memory"),
    ],
)
def test_running_out_of_memory_gives_advice(tipmi, tmp_path, monkeypatch, exhaust, advice):
    dataset = prepare_toy(tmp_path / "tipmi-work")
    tipmi("baseline", "l2", "--epochs", 1)
    predictor = load_run(tmp_path / "tipmi-work/runs/l2")
    monkeypatch.setattr(Mlp, "forward", exhaust)
    assert f"{advice}. Lower --batch-size" in tipmi("baseline", "l2", "--name", "big", status=1).err
    with pytest.raises(Failure, match=advice):
        predictor.run.probabilities(dataset.inputs(np.arange(4)), choose_compute("cpu"))
    monkeypatch.setattr(Mlp, "__init__", exhaust)
    assert advice in tipmi("evaluate", status=1).err


@pytest.mark.parametrize(
    ("bound", "reserved", "expected"),
    [
        (64, {"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8"}, 4),
        (64, {"SLURM_CPUS_ON_NODE": "8"}, 8),
        (2, {"SLURM_CPUS_PER_TASK": "4"}, 2),
        (64, {}, 64),
    ],
)
def test_a_job_has_the_lesser_of_its_bound_and_its_reserved_cpus(monkeypatch, bound, reserved, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: bound)
    for name, value in reserved.items():
        monkeypatch.setenv(name, value)
    assert cpu_count() == expected


@pytest.mark.parametrize(("given", "threads"), [({}, "4"), ({"OMP_NUM_THREADS": "2"}, "2")])
def test_the_libraries_are_told_of_cpus_that_are_reserved_but_not_bound(monkeypatch, given, threads):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(os, "environ", {"SLURM_CPUS_PER_TASK": "4"} | given)
    monkeypatch.setattr(app, "run", lambda: os.environ.get("OMP_NUM_THREADS"))
    with pytest.raises(SystemExit, match=f"^{threads}$"):
        app.main()


def test_a_study_computes_on_the_cpus_that_it_reserves(tmp_path):
    file = tmp_path / "s.yaml"
    for keys, threads in (("", 1), ("slurm: {cpus: 4}", 4), ("slurm: {cpus: 4}\nthreads: 2", 2)):
        file.write_text(STUDY + keys)
        assert read_study(file)[0].threads == threads
    file.write_text(STUDY + "slurm: {cpus: many}")
    with pytest.raises(UserError, match=r"s.yaml: slurm.cpus: [^;]*$"):
        read_study(file)


def test_jobs_submitted_from_a_job_inherit_only_the_sites_variables(tmp_path, monkeypatch):
    for name, body in (("sbatch", f"env > {tmp_path}/seen; exit 1"), ("srun", "")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "check_slurm", lambda: None)
    monkeypatch.setattr(slurm, "wait_for_jobs", lambda _: None)
    kept, hidden = {"SLURM_CONF", "SBATCH_ACCOUNT"}, {"SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "CUDA_VISIBLE_DEVICES"}
    for name in kept | hidden:
        monkeypatch.setenv(name, "1")
    (tmp_path / "s.yaml").write_text(STUDY)
    with pytest.raises(UserError, match="Slurm refused"):
        study(tmp_path / "s.yaml", work=tmp_path / "work", on="slurm")
    seen = {line.partition("=")[0] for line in (tmp_path / "seen").read_text().splitlines()}
    assert seen & (kept | hidden) == kept and hidden <= os.environ.keys()
