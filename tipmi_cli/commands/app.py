"""The `tipmi` program: its commands, and the one place that turns errors into messages."""

import sys
from collections.abc import Sequence

import typer

from tipmi_cli.auditing.spec import AuditSpec
from tipmi_cli.commands.flags import command
from tipmi_cli.deployment.specs import ExportSpec, ImportSpec, InspectSpec, PredictSpec
from tipmi_cli.errors import Failure, UserError
from tipmi_cli.evaluation.spec import EvaluateSpec
from tipmi_cli.methods.specs import BaselineSpec, DistillSpec, MbmSpec, TeachSpec
from tipmi_cli.parallel import limit_library_threads
from tipmi_cli.simulation.spec import SimulateSpec
from tipmi_cli.sources.specs import SOURCES
from tipmi_cli.spec import Spec
from tipmi_cli.studies.specs import DemoSpec, FetchSpec, StudySpec

PANELS: dict[str, list[type[Spec]]] = {
    "Start": [DemoSpec, InspectSpec],
    "Find shortcuts": [ImportSpec, AuditSpec],
    "Train and compare": [TeachSpec, DistillSpec, MbmSpec, BaselineSpec, EvaluateSpec],
    "Deploy": [PredictSpec, ExportSpec],
    "Experiments": [StudySpec, FetchSpec, SimulateSpec],
}


def program() -> typer.Typer:
    # Locals stay out of tracebacks: they can hold patient data.
    app = typer.Typer(
        help="Train classifiers that ignore shortcuts.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    sources = typer.Typer(help="Turn a source into the workspace's dataset.", no_args_is_help=True)
    app.add_typer(sources, name="prepare", rich_help_panel="Start")
    for name, source in SOURCES.items():
        sources.command(name)(command(source))
    for panel, specs in PANELS.items():
        for spec in specs:
            app.command(spec.command, rich_help_panel=panel)(command(spec))
    return app


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command line and return its exit status."""
    try:
        program()(arguments, prog_name="tipmi")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (UserError, Failure) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    return 0


def main() -> None:
    limit_library_threads()
    sys.exit(run())
