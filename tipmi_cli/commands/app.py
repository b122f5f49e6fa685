"""The `tipmi` program: its commands, and the one place that turns errors into messages."""

import errno
import sys
from collections.abc import Sequence
from types import ModuleType

import typer

from tipmi_cli.commands import (
    baseline,
    demo,
    distill,
    evaluate,
    export,
    fetch,
    inspect,
    mbm,
    predict,
    simulate,
    study,
    teach,
)
from tipmi_cli.commands.prepare import custom, digits, food, koa, waterbirds
from tipmi_cli.errors import Failure, UserError
from tipmi_cli.memory import memory_advice
from tipmi_cli.parallel import limit_library_threads

# Locals stay out of tracebacks: they can hold patient data.
app = typer.Typer(
    help="Train classifiers that ignore shortcuts.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
sources = typer.Typer(help="Turn a source into the workspace's dataset.", no_args_is_help=True)


def _register(group: typer.Typer, panel: str | None, *modules: ModuleType) -> None:
    for module in modules:
        group.command(module.__name__.rpartition(".")[2], rich_help_panel=panel)(module.command)


_register(app, "Start", demo, inspect)
app.add_typer(sources, name="prepare", rich_help_panel="Start")
_register(sources, None, custom, digits, koa, waterbirds, food)
_register(app, "Train and compare", teach, distill, mbm, baseline, evaluate)
_register(app, "Deploy", predict, export)
_register(app, "Experiments", study, fetch, simulate)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command line and return its exit status."""
    try:
        with memory_advice():
            app(arguments, prog_name="tipmi")
    except SystemExit as stop:
        return int(stop.code or 0)
    except UserError as error:
        return _fail(str(error), 2)
    except Failure as error:
        return _fail(str(error), 1)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return _fail("The disk is full or over quota. Finished artifacts are whole: free space and rerun.", 1)
        if error.filename is not None:
            return _fail(f"{error.filename}: {error.strerror}.", 2)
        raise
    return 0


def _fail(message: str, status: int) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return status


def main() -> None:
    limit_library_threads()
    sys.exit(run())
