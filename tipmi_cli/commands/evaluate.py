"""`tipmi evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tipmi_cli.commands.options import DEFAULT_WORK, Device, Precision, Work, listed


def command(
    runs: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", help="Names or folders; by default the workspace's runs.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COL[,COL]", help="Also report each value of these spare columns.")
    ] = None,
    dataset: Annotated[
        Path | None, Option(metavar="PATH", help="Score on another workspace's test rows. Needs --name.")
    ] = None,
    name: Annotated[str | None, Option(help="Write to evaluation/NAME instead of evaluation.")] = None,
    distinct_groups: Annotated[
        bool, Option("--distinct-groups", help="With --dataset: equal group names there are other patients.")
    ] = False,
    samples: Annotated[
        bool | None,
        Option("--samples/--no-samples", help="Show sample inputs in the report; by default only public data's."),
    ] = None,
    resamples: Annotated[int, Option(min=0, max=100_000, help="Bootstrap resamples for the intervals.")] = 1000,
    device: Device = "auto",
    precision: Precision = "auto",
    work: Work = DEFAULT_WORK,
) -> None:
    """Measure runs on the test rows under every shift of the shortcuts."""
    from tipmi_cli.evaluation.evaluate import evaluate
    from tipmi_cli.evaluation.report import print_evaluation

    evaluation = evaluate(
        work,
        runs or (),
        by=[column for columns in by or () for column in listed(columns)],
        dataset=dataset,
        name=name,
        distinct_groups=distinct_groups,
        samples=samples,
        resamples=resamples,
        device=device,
        precision=precision,
    )
    print_evaluation(evaluation)
