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
    plus: Annotated[bool | None, Option("--plus", help="Choose and add remedies that go beyond the paper.")] = None,
    gamma: Annotated[float | None, Option(help="Remedy: the weight of between-class error. The paper's is 1.")] = None,
    context_swap: Annotated[bool | None, Option(help="Remedy: put each masked object on other surroundings.")] = None,
    suspect_swap: Annotated[bool | None, Option(help="Remedy: trade what looks like a shortcut between rows.")] = None,
    sensitivity: Sensitivity = None,
) -> None:
    """Train a student that needs only the input, on the teachers' soft labels."""
    options = {name: value for name, value in locals().items() if name != "flags"}
    from tipmi_cli.methods.distill import distill

    distill(flags.request(**options))
