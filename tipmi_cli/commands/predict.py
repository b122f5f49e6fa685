from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tipmi_cli.artifacts.workspace import Workspace
from tipmi_cli.commands.columns import Encoding, column_names
from tipmi_cli.commands.options import DEFAULT_WORK, Device, Precision, Work
from tipmi_cli.errors import UserError


def command(
    run: Annotated[str, Argument(help="A run's name in the workspace, or its folder.")],
    out: Annotated[Path, Option(dir_okay=False, metavar="FILE.csv", help="Where to write the predictions.")],
    inputs: Annotated[
        list[Path] | None, Argument(metavar="[INPUT]...", help="Images, knee films or text files, or folders of them.")
    ] = None,
    table: Annotated[Path | None, Option(metavar="FILE", help="Take the inputs from a table instead.")] = None,
    input: Annotated[
        list[str] | None, Option(metavar="COL[,COL...]", help="The table's input. A run on numbers knows its own.")
    ] = None,
    id: Annotated[str | None, Option(metavar="COL", help="Copy this column of the table to the output.")] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Mark unreadable inputs instead of stopping.")] = False,
    encoding: Encoding = "utf-8",
    device: Device = "auto",
    precision: Precision = "auto",
    work: Work = DEFAULT_WORK,
) -> None:
    """Score new inputs with a run. No mediator is needed."""
    if bool(inputs) == (table is not None):
        raise UserError("Give the inputs either as files and folders, or as --table FILE --input COL.")
    if table is None and (input or id is not None):
        raise UserError("--input and --id name columns of a table. Pass --table FILE, or leave them out.")
    if table is None and encoding != "utf-8":
        raise UserError("--encoding is that of a table. Pass --table FILE, or leave it out.")
    if out.suffix.lower() != ".csv":
        raise UserError(f"--out takes the name of a .csv file, not {out}.")
    if table and table.exists() and out.exists() and out.samefile(table):
        raise UserError(f"--out {out} would overwrite the table. Give another name.")
    path, columns = Workspace(work).find_run(run), column_names(input, "--input")

    from tipmi_cli.deployment.predict import predict

    predict(path, out, inputs or (), table, columns, id, skip_bad, device, precision, encoding)
