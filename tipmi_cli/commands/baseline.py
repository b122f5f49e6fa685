from typing import Annotated

from typer import Argument, Option

from tipmi_cli.commands.options import flattened
from tipmi_cli.commands.training_flags import Sensitivity, TrainingFlags


@flattened
def command(
    flags: TrainingFlags,
    method: Annotated[str, Argument(help="l2, gdro, irm, scpm, mcpm, sd, jtt or dfr.")],
    known: Annotated[str | None, Option(metavar="v1[,v2]", help="gdro, irm, scpm, dfr: the shortcuts told.")] = None,
    rows: Annotated[str | None, Option(help="all, or with-mediator to use the same rows as TIPMI.")] = None,
    alpha: Annotated[float | None, Option(help="irm, scpm, mcpm: the penalty's weight.")] = None,
    eta: Annotated[float | None, Option(help="gdro: the step size of the group weights.")] = None,
    adjustment: Annotated[float | None, Option(help="gdro: C in the bonus C / sqrt(group size).")] = None,
    warm_up: Annotated[float | None, Option(help="irm: the share of steps before the penalty starts.")] = None,
    environments: Annotated[str | None, Option(help="irm: shortcut-label, or shortcut.")] = None,
    sigma: Annotated[float | None, Option(help="scpm: the kernel's bandwidth.")] = None,
    on: Annotated[str | None, Option(help="scpm: features, or log-probabilities.")] = None,
    marginal: Annotated[bool | None, Option("--marginal", help="scpm: do not condition on the label.")] = None,
    first_epochs: Annotated[int | None, Option(help="jtt: epochs of the first model.")] = None,
    upweight: Annotated[float | None, Option(help="jtt: how much more often its errors are drawn.")] = None,
    inverse_penalty: Annotated[float | None, Option(help="dfr: the L1 regression's C, otherwise tuned.")] = None,
    sensitivity: Sensitivity = None,
) -> None:
    """Train a method to compare with."""
    options = {name: value for name, value in locals().items() if name not in ("flags", "method")}
    from tipmi_cli.methods.baselines.registry import baseline

    baseline(method.lower(), flags.request(**options))
