"""`tipmi study`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tipmi_cli.commands.columns import column_names
from tipmi_cli.commands.options import DEFAULT_WORK, Force, Work, listed

if TYPE_CHECKING:
    from tipmi_cli.studies.command_line import CommandLine


class Place(StrEnum):
    local = "local"
    slurm = "slurm"


Only = Annotated[str, Option(metavar="NAME[,NAME]", help="Take only these of the file's sources, settings or methods.")]


def program() -> CommandLine:
    from tipmi_cli.commands.app import app, run
    from tipmi_cli.studies.command_line import CommandLine

    return CommandLine(app, run, column_names)


def command(
    file: Annotated[Path, Argument(metavar="FILE.yaml", dir_okay=False, help="Sources, settings, methods and seeds.")],
    on: Annotated[Place, Option(case_sensitive=False, help="Where the stages run.")] = Place.local,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the plan, its size and its commands; run nothing.")
    ] = False,
    only: Only = "",
    jobs: Annotated[
        int | None,
        Option(min=1, max=256, help="Local stages at a time; by default one per GPU, or up to 8 on the CPU."),
    ] = None,
    samples: Annotated[
        bool | None,
        Option("--samples/--no-samples", help="Show sample inputs in the report; by default only public data's."),
    ] = None,
    work: Work = DEFAULT_WORK,
    force: Force = False,
) -> None:
    """Run a grid of sources, shortcut settings, methods and seeds, here or on Slurm, and report the means."""
    from tipmi_cli.studies.study import PlannedStudy, print_plan, run_study

    planned = PlannedStudy.of(file, work, program(), listed(only))
    if dry_run:
        print_plan(planned, force)
    else:
        run_study(planned, on is Place.slurm, jobs, force, samples)
