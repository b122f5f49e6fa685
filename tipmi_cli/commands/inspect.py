import json
from pathlib import Path
from typing import Annotated

from typer import Option

from tipmi_cli.commands.columns import column_names
from tipmi_cli.commands.options import DEFAULT_WORK, Work


def command(
    samples: Annotated[
        Path | None, Option(file_okay=False, metavar="DIR", help="Write examples here, as the model sees them.")
    ] = None,
    count: Annotated[int | None, Option(min=1, metavar="N", help="How many examples; 16 by default.")] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COL[,COL]", help="Also show the mediator's coverage by these columns.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the facts as JSON.")] = False,
    work: Work = DEFAULT_WORK,
) -> None:
    """Show a workspace's artifacts, what is stale, its counts and its mediator coverage; draw a contact sheet."""
    from tipmi_cli.deployment.inspection import inspect, print_report

    report = inspect(work, column_names(by, "--by"), samples, count)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report)
