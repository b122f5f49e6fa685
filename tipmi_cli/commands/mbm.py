from typing import Annotated

from typer import Option

from tipmi_cli.commands.options import flattened
from tipmi_cli.commands.training_flags import Sensitivity, TrainingFlags


@flattened
def command(
    flags: TrainingFlags,
    folds: Annotated[int | None, Option(metavar="K", help="Train the target on out-of-fold predictions.")] = None,
    mediator_model: Annotated[str | None, Option(help="By default --model, or T5-small to write text.")] = None,
    mediator_epochs: Annotated[int | None, Option(help="By default --epochs.")] = None,
    mediator_lr: Annotated[float | None, Option(help="By default --lr, or 1e-3 to write text quickly.")] = None,
    sensitivity: Sensitivity = None,
) -> None:
    """Train a mediator bottleneck model: input to mediator, then mediator to label."""
    options = {name: value for name, value in locals().items() if name != "flags"}
    from tipmi_cli.methods.mbm.train import mbm

    mbm(flags.request(**options))
