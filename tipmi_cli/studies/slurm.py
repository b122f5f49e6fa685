"""Runs a study as Slurm job arrays. All are submitted at once, so they go on if this process does not."""

import getpass
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tipmi_cli.errors import Failure, UserError
from tipmi_cli.progress import say
from tipmi_cli.store.fingerprints import fingerprint
from tipmi_cli.studies.file import Slurm
from tipmi_cli.studies.job import Job
from tipmi_cli.studies.stages import Stage

MAX_ARRAY = 1000
"""Slurm's default MaxArraySize, less one."""
MAX_TIMEOUTS = 100
LONGEST_PAUSE = 30
MAX_SILENT_POLLS = 20
SITE_VARIABLES = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
"""Names that start so say where and how to submit; Slurm's others describe the job that is submitting."""


@dataclass(frozen=True)
class SlurmTask:
    job: Job
    stage: Stage

    def __call__(self) -> None:
        print(f"{self.stage.title}: the log is {self.stage.log}", flush=True)
        if not self.job(self.stage):
            raise SystemExit(1)

    def checkpoint(self) -> Any:
        """submitit requeues only what has this method. The stage keeps its own resume state."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def check_slurm() -> None:
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise UserError("--on slurm needs submitit. Install tipmi with its `slurm` extra.") from None
    if missing := [program for program in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(program)]:
        raise UserError(f"--on slurm needs {missing[0]} on the PATH. Run it on a login node, or pass --on local.")


def job_name(work: Path) -> str:
    return f"tipmi-{fingerprint(str(work))[:8]}"


def arrays(stages: list[Stage]) -> list[list[Stage]]:
    """Stages of one kind and one depth form an array, so that baselines never wait for teachers."""
    depths: dict[Stage, int] = {}
    groups: dict[tuple[int, str, str], list[Stage]] = {}
    for stage in stages:
        depths[stage] = 1 + max((depths.get(other, 0) for other in [*stage.needs, *stage.after]), default=0)
        groups.setdefault((depths[stage], stage.spec.work.parts[-3], stage.kind), []).append(stage)
    ordered = [groups[key] for key in sorted(groups)]
    return [group[start : start + MAX_ARRAY] for group in ordered for start in range(0, len(group), MAX_ARRAY)]


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Jobs inherit the environment, and `srun` would take a submitting job's resources for their own."""
    from submitit.helpers import clean_env

    site = {name: value for name, value in os.environ.items() if name.startswith(SITE_VARIABLES)}
    with clean_env(["CUDA_VISIBLE_DEVICES"]):
        os.environ.update(site)
        yield


@_outside_any_job()
def submit(stages: list[Stage], job: Job, slurm: Slurm, work: Path) -> None:
    import submitit

    ids: dict[Stage, str] = {}
    for array in arrays(stages):
        # afterany, and each stage checks its own inputs: one failure then blocks only what needs it.
        earlier = sorted({ids[other] for stage in array for other in [*stage.needs, *stage.after] if other in ids})
        executor = submitit.SlurmExecutor(work / "slurm", max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(
            **_parameters(slurm, job),
            job_name=job_name(work),
            dependency=":".join(["afterany", *earlier]) if earlier else None,
        )
        try:
            submitted = executor.submit_array([SlurmTask(job, stage) for stage in array])
        except submitit.core.utils.FailedJobError as error:
            if ids:
                subprocess.run(["scancel", *set(ids.values())], check=False)
            reason = " ".join(str(error).split())
            raise UserError(
                f"Slurm refused the jobs, and none is left queued: {reason} Check the file's `slurm:`."
            ) from None
        ids |= dict.fromkeys(array, submitted[0].job_id.partition("_")[0])
        say(f"Submitted job {ids[array[0]]}: {len(array)} x {array[0].kind}.")
    say(f"The jobs outlive this command: rerun it for the report, or scancel --name {job_name(work)}")


def wait_for_jobs(work: Path) -> None:
    """Asks squeue, since sacct needs an accounting database that not every cluster has."""
    command = [
        "squeue",
        "--noheader",
        "--array",
        "--format=%i",
        f"--user={getpass.getuser()}",
        f"--name={job_name(work)}",
    ]
    pause, shown, silent = 1.0, 0, 0
    while True:
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        silent = silent + 1 if answer.returncode else 0
        if silent > (MAX_SILENT_POLLS if shown else 0):
            raise Failure(f"squeue does not answer: {answer.stderr.strip()} Rerun when it does.")
        if not silent:
            if not (left := len(answer.stdout.split())):
                return
            if left != shown:
                say(f"Jobs queued or running: {left:,}.")
            shown = left
        time.sleep(pause)
        pause = min(pause * 1.03, LONGEST_PAUSE)


def _parameters(slurm: Slurm, job: Job) -> dict[str, Any]:
    return {
        **slurm.model_dump(include={"partition", "account", "qos", "constraint", "time"}),
        "gres": None if slurm.gpus == "0" else f"gpu:{slurm.gpus}",
        "mem": slurm.memory,
        "ntasks_per_node": 1,
        "cpus_per_task": slurm.cpus or job.threads,
        "array_parallelism": slurm.parallel,
        "setup": [*slurm.setup, *(f"export {name}={value}" for name, value in job.environment().items())],
        # srun does not inherit sbatch's --cpus-per-task on every version of Slurm.
        "srun_args": [f"--cpus-per-task={slurm.cpus or job.threads}"],
        "stderr_to_stdout": True,
        "wckey": None,
        "additional_parameters": {"requeue": True},
    }
