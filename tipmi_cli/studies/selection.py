"""Chooses among a method's runs within one seed, on validation rows alone, and discards the weights not wanted."""

from pathlib import Path

from tipmi_cli.artifacts.manifest import read_manifest
from tipmi_cli.studies.stages import Stage


def validation_figure(run: Stage) -> tuple[str, float]:
    """The name and value of the figure that judges a run. Without mediators in validation, an MBM's is its AUROC."""
    details = read_manifest(run.output, "run").details
    if run.rule == "mediator" and (quality := details["mediator_quality"])["value"] is not None:
        return quality["measure"], quality["value"]
    name = "worst_group_accuracy" if run.rule == "worst-group-accuracy" else "auroc"
    return name, details["validation"][name]


def selected(grid: list[Stage]) -> Stage | None:
    """The best of the finished runs. A tie goes to the higher validation AUROC, and then to the first in the grid."""

    def merit(run: Stage) -> tuple[float, float]:
        name, value = validation_figure(run)
        return -value if name == "MSE" else value, read_manifest(run.output, "run").details["validation"]["auroc"]

    return max((run for run in grid if run.is_done()), key=merit, default=None)


def save_scores(run: Stage) -> None:
    """Score the test rows while the weights are there. Selection never reads these."""
    from tipmi_cli.data.dataset import Dataset
    from tipmi_cli.evaluation.admission import Entry
    from tipmi_cli.evaluation.scores import Scorer

    entry = Entry(run.output.name, run.output, read_manifest(run.output, "run"))
    Scorer(run.workspace, Dataset(run.workspace.dataset), **run.scoring).save(entry)


def discard_weights(runs: list[Stage], keep: str) -> None:
    """A run that a finished rival beats can never be selected, so it need not wait for the rest of its grid."""
    for run in runs:
        if keep == "all" or not _weights(run) or not all(stage.is_done() for stage in [run, *run.heirs]):
            continue
        if keep == "none" or selected(run.rivals) is not run:
            save_scores(run)
            for file in _weights(run):
                file.unlink(missing_ok=True)


def _weights(run: Stage) -> list[Path]:
    return list(run.output.rglob("*.safetensors"))
