"""Chooses among a method's runs within one seed, on validation rows alone, and discards the weights not wanted."""

from pathlib import Path
from typing import Any

from tipmi_cli.artifacts.manifest import read_manifest
from tipmi_cli.studies.stages import Stage

BALANCED = "balanced-auroc"
RULES = (BALANCED, "auroc", "worst-group-accuracy", "mediator")
PAPER_RULES = dict.fromkeys(("gdro", "irm", "scpm", "dfr"), RULES[2]) | dict.fromkeys(("mbm", "mbm-cf"), RULES[3])
"""Appendix E, where any other method goes by its AUROC; DFR as its authors select."""


def validation_figures(grid: list[Stage]) -> dict[Stage, tuple[str, float]]:
    """The name and value of the figure that judges each finished run.

    Rivals are judged alike, so all go by the paper's rule if one has no balanced AUROC.
    """
    finished = {run: _details(run) for run in grid if run.is_done()}
    balanced = all(details["validation"].get("balanced_auroc") is not None for details in finished.values())
    figures = {}
    for run, details in finished.items():
        rule = run.rule if balanced or run.rule != BALANCED else PAPER_RULES.get(details["method"], "auroc")
        figures[run] = _figure(details, rule)
    return figures


def selected(grid: list[Stage]) -> Stage | None:
    """The best of the finished runs. A tie goes to the higher validation AUROC, and then to the first in the grid."""
    figures = validation_figures(grid)

    def merit(run: Stage) -> tuple[float, float]:
        name, value = figures[run]
        return -value if name == "MSE" else value, _details(run)["validation"]["auroc"]

    return max(figures, key=merit, default=None)


def _figure(details: dict[str, Any], rule: str) -> tuple[str, float]:
    """Without mediators in validation, an MBM's is its AUROC."""
    if rule == "mediator" and (quality := details["mediator_quality"])["value"] is not None:
        return quality["measure"], quality["value"]
    name = "auroc" if rule == "mediator" else rule.replace("-", "_")
    return name, details["validation"][name]


def _details(run: Stage) -> dict[str, Any]:
    return read_manifest(run.output, "run").details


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
