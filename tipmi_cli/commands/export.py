from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tipmi_cli.artifacts.workspace import Workspace
from tipmi_cli.commands.options import DEFAULT_WORK, Work
from tipmi_cli.errors import UserError


def command(
    run: Annotated[str, Argument(help="A run's name in the workspace, or its folder.")],
    out: Annotated[Path, Option(dir_okay=False, metavar="FILE.onnx", help="Where to write the model.")],
    work: Work = DEFAULT_WORK,
) -> None:
    """Write a student or baseline as one ONNX file, and verify it with onnxruntime."""
    if out.suffix.lower() != ".onnx":
        raise UserError(f"--out takes the name of an .onnx file, not {out}.")
    path = Workspace(work).find_run(run)

    from tipmi_cli.deployment.export import export

    export(path, out)
