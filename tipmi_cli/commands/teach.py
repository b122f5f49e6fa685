from typing import Annotated

from typer import Option

from tipmi_cli.commands.options import flattened
from tipmi_cli.commands.training_flags import TrainingFlags


@flattened
def command(
    flags: TrainingFlags,
    folds: Annotated[int | None, Option(help="Folds for cross-fitting; 5 by default.")] = None,
    fold: Annotated[int | None, Option(metavar="K", help="Train only this fold, counting from 0.")] = None,
    cross_fit: Annotated[bool | None, Option(help="Without it, one teacher labels the rows it trained on.")] = None,
    loss: Annotated[str | None, Option(help="cross-entropy (the default) or mse.")] = None,
    view: Annotated[str | None, Option(help="With masks: the object on black (object), or its silhouette.")] = None,
) -> None:
    """Train teachers on the mediator, and write their soft labels."""
    from tipmi_cli.methods.teach import teach

    teach(flags.request(folds=folds, fold=fold, cross_fit=cross_fit, loss=loss, view=view))
