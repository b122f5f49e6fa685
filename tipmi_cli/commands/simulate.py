"""`tipmi simulate`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from tipmi_cli.artifacts.workspace import Workspace
from tipmi_cli.commands.options import DEFAULT_WORK, Force, Work, listed
from tipmi_cli.errors import UserError

MAX_DIMS = 200


class Kernel(StrEnum):
    scaled = "scaled"
    unscaled = "unscaled"


class Weights(StrEnum):
    normal = "normal"
    uniform = "uniform"


class Shift(StrEnum):
    label = "label"
    literal = "literal"


def command(
    dims: Annotated[
        str, Option(metavar="D[,D...]", help="The numbers of redundant mediator dimensions.")
    ] = "1,2,5,10,20,50",
    repeats: Annotated[int, Option(min=1, max=10_000, help="Independent draws of the weights and the data.")] = 100,
    kernel: Annotated[Kernel, Option(help="(x.x'/d + 1)^5, or unscaled (x.x' + 1)^5.")] = Kernel.scaled,
    weights: Annotated[Weights, Option(help="Standard normal, or uniform from 1 to 2.")] = Weights.normal,
    shift: Annotated[
        Shift, Option(help="At test the shortcut's effect flips in the label, or literally: in the input too.")
    ] = Shift.label,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds the weights and the data.")] = 0,
    work: Work = DEFAULT_WORK,
    force: Force = False,
) -> None:
    """Compare L2, TIPMI and MBM on simulated data as the mediator grows (the paper's Figure 5)."""
    try:
        values = [int(part) for part in listed(dims)]
    except ValueError:
        values = []
    if not values or not all(0 <= value <= MAX_DIMS for value in values):
        raise UserError(f"--dims takes whole numbers from 0 to {MAX_DIMS}, such as 1,2,5, not {dims!r}.")

    from tipmi_cli.simulation.experiment import simulate
    from tipmi_cli.simulation.report import format_table, quartiles

    results = simulate(
        Workspace(work).simulation, values, repeats, seed, kernel.value, weights.value, shift.value, force
    )
    print(format_table(quartiles(results)))
