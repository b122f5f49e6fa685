"""`study`: plan the stages, run those that are missing, and report. Also `fetch` and `demo`."""

import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tipmi_cli.errors import Failure, UserError
from tipmi_cli.evaluation.spec import EvaluateSpec
from tipmi_cli.methods.specs import BaselineSpec, DistillSpec, TeachSpec
from tipmi_cli.models.hub import BUILT_IN, model_folder
from tipmi_cli.notebook import html_view
from tipmi_cli.progress import say
from tipmi_cli.sources.specs import DigitsSpec
from tipmi_cli.store.writing import report_folder
from tipmi_cli.studies import slurm
from tipmi_cli.studies.estimates import describe_size, estimate, pretrained
from tipmi_cli.studies.file import Study, read_study
from tipmi_cli.studies.job import Job, discard_weights
from tipmi_cli.studies.local import run_locally
from tipmi_cli.studies.plan import Trial, plan
from tipmi_cli.studies.specs import DemoSpec, FetchSpec, StudySpec
from tipmi_cli.studies.stages import Stage, pending, unsound

FAILURES_NAMED = 20


@dataclass(frozen=True, repr=False)
class StudyResults:
    summary: pd.DataFrame
    """As in `summary.csv`; empty after a dry run."""
    text: str
    """The table of means, or a dry run's script."""

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return html_view("Study", self.summary.dropna(axis=1, how="all"), self.text.splitlines() * self.summary.empty)


def study(spec: StudySpec) -> StudyResults:
    (whole, part), work = read_study(spec.file, spec.only), spec.work.resolve()
    trials = plan(whole, part, spec.file, work)
    stages, job = [stage for trial in trials for stage in trial.stages], Job(spec.force, whole.keep, whole.threads)
    on_slurm = spec.on == "slurm" and not spec.dry_run
    if on_slurm:
        slurm.check_slurm()
        # Jobs of an earlier call may still be doing the same stages.
        slurm.wait_for_jobs(work)
    missing = pending(stages, invalid := unsound(stages, spec.force))
    if spec.dry_run:
        return StudyResults(pd.DataFrame(), _script(whole, stages, missing, job, spec.file))
    for stage in invalid:
        stage.receipt.unlink()
    if missing:
        estimates = estimate(stages, spec.file)
        for model in pretrained(estimates[stage] for stage in missing if stage in estimates):
            model_folder(model)
        if on_slurm:
            slurm.submit(missing, job, whole.slurm, work)
            slurm.wait_for_jobs(work)
        else:
            run_locally(missing, job, spec.jobs)
    else:
        say(f"All {len(stages):,} stages are up to date.")
    discard_weights([stage for stage in stages if stage.grid], whole.keep)
    unfinished = [stage for stage in missing if not stage.is_done()]
    results = _report(whole, trials, work / "studies" / spec.file.stem, bool(unfinished), spec.samples)
    if unfinished:
        say(results.text)
        raise Failure(_failures(unfinished, work if on_slurm else None))
    return results


def fetch(spec: FetchSpec) -> str:
    files = [name for name in spec.wanted if name.lower().endswith((".yaml", ".yml"))]
    if spec.only and not files:
        raise UserError("--only narrows a study file, and none is given.")
    models = [name for name in spec.wanted if name not in (*files, *BUILT_IN)]
    for file in map(Path, files):
        trials = plan(*read_study(file, spec.only), file, spec.work.resolve())
        models += pretrained(estimate([stage for trial in trials for stage in trial.stages], file).values())
    found = [f"{name}: {model_folder(name)}" for name in dict.fromkeys(models)]
    return "\n".join(found) or "Nothing needs pretrained weights."


def demo(spec: DemoSpec) -> Any:
    """The whole pipeline on digits, offline."""
    steps = [DigitsSpec(), TeachSpec(), DistillSpec(), BaselineSpec(method="l2"), EvaluateSpec()]
    for number, step in enumerate(steps, 1):
        say("\n" * (number > 1) + f"{number}/{len(steps)}  tipmi {' '.join(step.arguments())}")
        result = step.changed(work=spec.work).execute()
    return result


def _script(study: Study, stages: list[Stage], missing: list[Stage], job: Job, file: Path) -> str:
    """For a shell: the plan in comments, then the commands that are still to run."""
    counts, left = (Counter(stage.kind for stage in which) for which in (stages, missing))
    lines = [f"{study.title}: {counts['prepare']:,} workspaces, {len(missing):,} stages to run."]
    lines += [f"  {kind}: {left[kind]:,} of {count:,}" for kind, count in counts.items()]
    lines += describe_size(estimate(stages, file), study.keep)
    return "\n".join(
        [
            *(f"# {part}" for line in lines for part in line.splitlines()),
            "export " + " ".join(f"{name}={value}" for name, value in job.environment().items()),
            *(f"tipmi {shlex.join(stage.to_run(job.force, planned=True).arguments())}" for stage in missing),
        ]
    )


def _report(study: Study, trials: list[Trial], folder: Path, unfinished: bool, samples: bool | None) -> StudyResults:
    from tipmi_cli.evaluation.page import terminal
    from tipmi_cli.studies.summary import summarise

    if not (evaluated := [trial for trial in trials if trial.evaluation.is_done()]):
        kept = f", so {folder} still holds the results of an earlier call" * folder.exists()
        return StudyResults(pd.DataFrame(), f"Nothing was evaluated{kept}.")
    gap = "Some stages did not finish, so some means have fewer seeds or were chosen from fewer runs."
    with report_folder(folder, "rename the study's file") as draft:
        summary, short = summarise(study, evaluated, draft, [gap] * unfinished, samples)
    say(f"Wrote {folder / 'report.html'} and the tables beside it.")
    return StudyResults(summary, terminal(short))


def _failures(unfinished: list[Stage], slurm_work: Path | None) -> str:
    failed = [stage for stage in unfinished if not stage.is_blocked()]
    lines = [f"Stages that failed: {len(failed):,}. Not run for want of them: {len(unfinished) - len(failed):,}."]
    for stage in failed[:FAILURES_NAMED]:
        said = stage.log.read_text(errors="replace").strip() if stage.log.is_file() else "It never started."
        lines += [f"  {stage.title}: {said.rpartition(chr(10))[2].removeprefix('Error: ')}", f"    log: {stage.log}"]
    lines += [f"  ... and {len(failed) - FAILURES_NAMED:,} more."] * (len(failed) > FAILURES_NAMED)
    lines += [f"Slurm's own messages are in {slurm_work / 'slurm'}."] if slurm_work else []
    return "\n".join([*lines, "Finished stages are kept: rerun the study to try these again."])
