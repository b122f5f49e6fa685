from pathlib import Path
from typing import Annotated

from typer import Option

from tipmi_cli.commands.options import flattened
from tipmi_cli.commands.training_flags import Sensitivity, TrainingFlags


@flattened
def command(
    flags: TrainingFlags,
    teacher: Annotated[str | None, Option(metavar="NAME", help="The only teacher, or else `default`.")] = None,
    soft_labels: Annotated[Path | None, Option(metavar="FILE", help="A table of id and logits made elsewhere.")] = None,
    plus: Annotated[bool | None, Option("--plus", help="Add our remedies for what the student still learns.")] = None,
    sensitivity: Sensitivity = None,
) -> None:
    """Train a student that needs only the input, on the teachers' soft labels."""
    from tipmi_cli.methods.distill import distill

    distill(flags.request(teacher=teacher, soft_labels=soft_labels, plus=plus, sensitivity=sensitivity))
