"""What a worker does with one stage: run it, judge a run against its grid, and discard the weights not wanted."""

import os
import shlex
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import Failure, UserError
from tipmi_cli.spec import ComputeSpec
from tipmi_cli.store.manifest import WEIGHTS_FILE, read_manifest
from tipmi_cli.studies.stages import Stage
from tipmi_cli.targets.kinds import target_of


@dataclass(frozen=True)
class Job:
    force: bool
    keep: str
    threads: int

    def environment(self) -> dict[str, str]:
        """Sums on a CPU depend on the number of threads, so every executor sets the same, before torch is imported."""
        return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(self.threads))

    def __call__(self, stage: Stage) -> bool:
        """Run the stage in this process, with its output in its log. True if it is then done."""
        if stage.is_blocked():
            return False
        if stage.is_done():
            return True
        with _logging_to(stage.log):
            try:
                self._run(stage)
                return True
            except (UserError, Failure) as error:
                print(f"Error: {error}", file=sys.stderr)
            except Exception:
                traceback.print_exc()
        return False

    def _run(self, stage: Stage) -> None:
        spec = stage.to_run(self.force)
        print(f"$ tipmi {shlex.join(spec.arguments())}", flush=True)
        result = spec.execute()
        if spec.prints:
            print(result)
        # Straight away, so that the study never holds much more than it keeps.
        if discarding := stage.grid and self.keep != "all":
            save_scores(stage)
        stage.write_receipt()
        if discarding:
            discard_weights([*stage.grid, *stage.after], self.keep)


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    """By file descriptor, to catch what compiled libraries print too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as log:
        kept = {number: os.dup(number) for number in (1, 2)}
        for number in kept:
            os.dup2(log.fileno(), number)
        try:
            yield
        finally:
            try:
                sys.stdout.flush()
                sys.stderr.flush()
            finally:
                for number, original in kept.items():
                    os.dup2(original, number)
                    os.close(original)


BALANCED = "balanced-auroc"
RULES = (BALANCED, "auroc", "worst-group-accuracy", "mediator")


def validation_figures(grid: list[Stage]) -> dict[Stage, tuple[str, float]]:
    """The name and value of the figure that judges each finished run.

    Rivals are judged alike, so all go by the paper's rule if one has no balanced AUROC.
    """
    finished = {run: _details(run) for run in grid if run.is_done()}
    balanced = all(_figure(details, BALANCED)[1] is not None for details in finished.values())
    figures = {}
    for run, details in finished.items():
        rule = run.rule if balanced or run.rule != BALANCED else run.own_rule
        figures[run] = _figure(details, rule)
    return figures


def selected(grid: list[Stage]) -> Stage | None:
    """The best of the finished runs. A tie goes to the higher validation AUROC, and then to the first in the grid."""
    figures = validation_figures(grid)

    def merit(run: Stage) -> tuple[float, float]:
        name, value = figures[run]
        return -value if name == "MSE" else value, _figure(_details(run), "auroc")[1]

    return max(figures, key=merit, default=None)


def _figure(details: dict[str, Any], rule: str) -> tuple[str, float]:
    """In a rule, AUROC stands for the target's own metric. That is an MBM's too, without mediators in validation."""
    if rule == "mediator" and (quality := details["mediator_quality"])["value"] is not None:
        return quality["measure"], quality["value"]
    name = "auroc" if rule == "mediator" else rule.replace("-", "_")
    name = name.replace("auroc", target_of(details).metric)
    if rule != BALANCED and details["validation"][name] is None:
        raise UserError(f"`select: {rule}` needs classes or grades. Take {BALANCED} or auroc.")
    return name, details["validation"].get(name)


def _details(run: Stage) -> dict[str, Any]:
    return read_manifest(run.output, "run").details


def save_scores(run: Stage) -> None:
    """Score the test rows while the weights are there. Selection never reads these."""
    from tipmi_cli.evaluation.scores import Scorer
    from tipmi_cli.methods.runs import read_run

    assert run.evaluation and isinstance(run.evaluation.spec, ComputeSpec)
    Scorer(run.workspace, Dataset(run.workspace.dataset), run.evaluation.spec).save(read_run(run.output))


def discard_weights(runs: list[Stage], keep: str) -> None:
    """A run that a finished rival beats can never be selected, so it need not wait for the rest of its grid."""
    for run in runs:
        if keep == "all" or not _weights(run) or not all(stage.is_done() for stage in [run, *run.followers]):
            continue
        if keep == "none" or selected(run.grid) is not run:
            save_scores(run)
            for file in _weights(run):
                file.unlink(missing_ok=True)


def _weights(run: Stage) -> list[Path]:
    return list(run.output.rglob(WEIGHTS_FILE))
