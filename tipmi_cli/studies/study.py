"""`study`: plan the stages, run those that are missing, and report."""

import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tipmi_cli.errors import Failure, UserError
from tipmi_cli.progress import say
from tipmi_cli.studies import slurm
from tipmi_cli.studies.command_line import CommandLine
from tipmi_cli.studies.job import Job
from tipmi_cli.studies.local import run_locally
from tipmi_cli.studies.plan import Trial, plan
from tipmi_cli.studies.selection import discard_weights
from tipmi_cli.studies.spec import Study, read_study
from tipmi_cli.studies.stages import Stage, pending

FAILURES_NAMED = 20


@dataclass(frozen=True)
class PlannedStudy:
    file: Path
    work: Path
    program: CommandLine
    study: Study
    trials: list[Trial]
    """Those with something to run."""
    reported: list[Trial]

    @staticmethod
    def of(file: Path, work: Path, program: CommandLine, only: list[str] | None = None) -> PlannedStudy:
        study, part = read_study(file, only or ())
        trials = plan(study, part, file, work.resolve(), program)
        return PlannedStudy(file, work.resolve(), program, study, [trial for trial in trials if trial.wanted], trials)

    @property
    def stages(self) -> list[Stage]:
        return [stage for trial in self.trials for stage in trial.stages]


def print_plan(planned: PlannedStudy, force: bool) -> None:
    """As a shell script: the plan in comments, then the commands that are still to run."""
    from tipmi_cli.studies.footprint import describe_footprint
    from tipmi_cli.studies.needs import needs_of

    missing, needs = pending(planned.stages), needs_of(planned.trials, planned.file, planned.program)
    left = Counter(stage.kind for stage in missing)
    lines = [f"{planned.study.title}: {len(planned.trials):,} workspaces, {len(missing):,} stages to run."]
    lines += [
        f"  {kind}: {left[kind]:,} of {count:,}" for kind, count in Counter(s.kind for s in planned.stages).items()
    ]
    lines += describe_footprint(needs, planned.study.keep)
    print("\n".join(f"# {part}" for line in lines for part in line.splitlines()))
    print("export", *(f"{name}={value}" for name, value in _job(planned, force).environment().items()))
    for stage in missing:
        print("tipmi", shlex.join(stage.command(force, planned=True)))


def run_study(planned: PlannedStudy, on_slurm: bool, jobs: int | None, force: bool, samples: bool | None) -> None:
    if on_slurm:
        if jobs is not None:
            raise UserError("--jobs applies to --on local. On Slurm, set `parallel:` under the file's `slurm:`.")
        slurm.check_slurm()
        # Jobs of an earlier call may still be doing the same stages.
        slurm.wait_for_jobs(planned.work)
    stages = planned.stages
    if missing := pending(stages):
        from tipmi_cli.studies.needs import fetch, models_of

        fetch(models_of(planned.trials, planned.file, planned.program, missing))
        if on_slurm:
            slurm.submit(missing, _job(planned, force), planned.study.slurm, planned.work)
            slurm.wait_for_jobs(planned.work)
        else:
            run_locally(missing, _job(planned, force), jobs)
    else:
        say(f"All {len(stages):,} stages are up to date.")
    discard_weights([stage for stage in stages if stage.rivals], planned.study.keep)
    unfinished = [stage for stage in missing if not stage.is_done()]
    _report(planned, unfinished, samples)
    if unfinished:
        raise Failure(_failures(unfinished, planned.work if on_slurm else None))


def _job(planned: PlannedStudy, force: bool) -> Job:
    return Job(planned.program.run, force, planned.study.keep, planned.study.threads)


def _report(planned: PlannedStudy, unfinished: list[Stage], samples: bool | None) -> None:
    from tipmi_cli.evaluation.tables import print_table
    from tipmi_cli.studies.summary import summarise

    folder = planned.work / "studies" / planned.file.stem
    gap = "Some stages did not finish, so some means have fewer seeds or were chosen from fewer runs."
    table = summarise(planned.study, planned.reported, folder, [gap] * bool(unfinished), samples)
    if table is not None:
        print_table(table)
        say(f"Wrote {folder / 'report.html'} and the tables beside it.")
    elif folder.exists():
        say(f"Nothing was evaluated, so {folder} still holds the results of an earlier call.")


def _failures(unfinished: list[Stage], slurm_work: Path | None) -> str:
    failed = [stage for stage in unfinished if not stage.is_blocked()]
    lines = [f"Stages that failed: {len(failed):,}. Not run for want of them: {len(unfinished) - len(failed):,}."]
    for stage in failed[:FAILURES_NAMED]:
        said = stage.log.read_text(errors="replace").strip() if stage.log.is_file() else "It never started."
        lines += [f"  {stage.title}: {said.rpartition(chr(10))[2].removeprefix('Error: ')}", f"    log: {stage.log}"]
    lines += [f"  ... and {len(failed) - FAILURES_NAMED:,} more."] * (len(failed) > FAILURES_NAMED)
    lines += [f"Slurm's own messages are in {slurm_work / 'slurm'}."] if slurm_work else []
    return "\n".join([*lines, "Finished stages are kept: rerun the study to try these again."])
