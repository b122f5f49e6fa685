"""The options of `evaluate`."""

from pathlib import Path
from typing import Annotated

from tipmi_cli.errors import UserError
from tipmi_cli.spec import ComputeSpec, Listed, NameOrPath, option

SAMPLES_HELP = "Show sample inputs in the report; by default only public data's."


class EvaluateSpec(ComputeSpec):
    """Measure runs on the test rows under every shift of the shortcuts."""

    command = "evaluate"
    stage = "evaluation.evaluate:evaluate_runs"
    prints = True

    runs: list[NameOrPath] = option(
        "Names or folders; by default the workspace's runs.", [], positional=True, metavar="[RUN]..."
    )
    by: Annotated[list[str], Listed] = option("Also report each value of these spare columns.", [], metavar="COL[,COL]")
    dataset: Path | None = option("Score on another workspace's test rows. Needs --name.", metavar="PATH")
    name: str | None = option("Write to evaluation/NAME instead of evaluation.")
    distinct_groups: bool = option("With --dataset: equal group names there are other patients.", False)
    samples: bool | None = option(SAMPLES_HELP)
    resamples: int = option("Bootstrap resamples for the intervals.", 1000, ge=0, le=100_000)

    def check(self) -> None:
        if self.dataset is not None and self.name is None:
            raise UserError("--dataset needs --name NAME, which keeps its results apart in evaluation/NAME.")
        if self.distinct_groups and self.dataset is None:
            raise UserError("--distinct-groups applies to another dataset. Pass --dataset, or leave it out.")
