"""The options of `simulate`."""

from typing import Annotated, Literal

from pydantic import Field

from tipmi_cli.spec import ArtifactSpec, Listed, Seed, option


class SimulateSpec(ArtifactSpec):
    """Compare L2, TIPMI and MBM on simulated data as the mediator grows (the paper's Figure 5)."""

    command = "simulate"
    stage = "simulation.experiment:simulate"
    prints = True

    dims: Annotated[list[Annotated[int, Field(ge=0, le=200)]], Field(min_length=1), Listed] = option(
        "The numbers of redundant mediator dimensions.", [1, 2, 5, 10, 20, 50], metavar="D[,D...]"
    )
    repeats: int = option("Independent draws of the weights and the data.", 100, ge=1, le=10_000)
    kernel: Literal["scaled", "unscaled"] = option("(x.x'/d + 1)^5, or unscaled (x.x' + 1)^5.", "scaled")
    weights: Literal["normal", "uniform"] = option("Standard normal, or uniform from 1 to 2.", "normal")
    shift: Literal["label", "literal"] = option(
        "At test the shortcut's effect flips in the label, or literally: in the input too.", "label"
    )
    seed: Seed = option("Seeds the weights and the data.", 0)
