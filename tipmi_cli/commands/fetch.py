"""`tipmi fetch`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from tipmi_cli.commands.options import DEFAULT_WORK, Work, listed
from tipmi_cli.commands.study import Only, program
from tipmi_cli.errors import UserError


def command(
    wanted: Annotated[list[str], Argument(metavar="MODEL...|FILE.yaml", help="Models by name, or study files.")],
    only: Only = "",
    work: Work = DEFAULT_WORK,
) -> None:
    """Download pretrained weights to the Hugging Face cache, for nodes without internet."""
    from tipmi_cli.studies.needs import fetch, models_of
    from tipmi_cli.studies.study import PlannedStudy

    files = [name for name in wanted if name.lower().endswith((".yaml", ".yml"))]
    if only and not files:
        raise UserError("--only narrows a study file, and none is given.")
    models = [name for name in wanted if name not in files]
    for file in files:
        planned = PlannedStudy.of(Path(file), work, program(), listed(only))
        models += models_of(planned.trials, planned.file, planned.program)
    found = fetch(models)
    print("\n".join(f"{name}: {folder}" for name, folder in found.items()) or "Nothing needs pretrained weights.")
