"""Runs the repeats and keeps them as the workspace's simulation."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from tipmi_cli.notebook import html_view
from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import say, track
from tipmi_cli.simulation.methods import Ridge, draw, rmse_by_method
from tipmi_cli.simulation.spec import SimulateSpec
from tipmi_cli.store.artifact import Artifact
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.store.writing import write_csv

RESULTS = "results.csv"
STYLES = {"l2": ("#0072B2", "o"), "tipmi": ("#D55E00", "s"), "mbm": ("#009E73", "D")}


@dataclass(frozen=True, repr=False)
class Simulation:
    results: pd.DataFrame
    """`dims`, `repeat`, `method` and `rmse`."""

    @property
    def summary(self) -> pd.DataFrame:
        return quartiles(self.results).reset_index()

    def __str__(self) -> str:
        return format_table(quartiles(self.results))

    def _repr_html_(self) -> str:
        return html_view("Quartiles of the test RMSE", self.summary)


def simulate(spec: SimulateSpec) -> Simulation:
    """An interrupted run keeps its finished values of `dims`."""
    folder, dims, repeats = Workspace(spec.work).simulation, sorted(set(spec.dims)), spec.repeats
    artifact = Artifact(folder, "simulation", spec.identity() | {"dims": dims}, inputs={}, elsewhere="--work")
    learner = partial(Ridge, scaled=spec.kernel == "scaled")

    def run(redundant: int, repeat: int) -> list[dict[str, Any]]:
        errors = rmse_by_method(*draw(redundant, spec.seed, repeat, spec.weights, spec.shift), learner)
        return [{"dims": redundant, "repeat": repeat, "method": name, "rmse": rmse} for name, rmse in errors.items()]

    def make(draft: Path, scratch: Path) -> dict[str, Any]:
        parts = {redundant: scratch / f"{redundant}.csv" for redundant in dims}
        for redundant, part in parts.items():
            if not part.exists():
                # The matrices are small, so cores do more on separate repeats than together on one.
                with threadpool_limits(1):
                    runs = track(in_threads(partial(run, redundant), range(repeats)), f"D = {redundant}", repeats)
                    write_csv(pd.DataFrame([row for rows in runs for row in rows]), part)
        results = pd.concat(map(pd.read_csv, parts.values()))
        write_csv(results, draft / RESULTS)
        _write_figure(quartiles(results), draft / "figure")
        return {}

    if not artifact.is_up_to_date(spec.force):
        artifact.build(make, spec.force)
        say(f"Wrote {RESULTS}, figure.png and figure.pdf in {folder}.")
    return Simulation(pd.read_csv(folder / RESULTS))


def quartiles(results: pd.DataFrame) -> pd.DataFrame:
    """`low`, `median` and `high` RMSE over the repeats, indexed by method and dims."""
    table = results.groupby(["method", "dims"])["rmse"].quantile([0.25, 0.5, 0.75]).unstack()
    return table.set_axis(["low", "median", "high"], axis=1)


def format_table(summary: pd.DataFrame) -> str:
    cells = summary.apply(lambda row: "{median:.2f} ({low:.2f}-{high:.2f})".format(**row), axis=1)
    table = cells.unstack("method")[list(STYLES)].rename(columns=str.upper).reset_index()
    return "Test RMSE: median (interquartile range)\n" + table.to_string(index=False, col_space=[4, 18, 18, 18])


def _write_figure(summary: pd.DataFrame, stem: Path) -> None:
    figure = Figure(figsize=(5, 3.4), layout="constrained")
    axes = figure.subplots()
    for method, (colour, marker) in STYLES.items():
        curve = summary.loc[method]
        axes.plot(curve.index, curve["median"], color=colour, marker=marker, label=method.upper())
        axes.fill_between(curve.index, curve["low"], curve["high"], color=colour, alpha=0.15, linewidth=0)
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)  # Logarithmic, with room for D = 0.
    axes.set(xlabel="Redundant mediator dimensions", ylabel="Test RMSE (median and quartiles)")
    dims = summary.index.unique("dims")
    axes.set_xticks(dims, labels=map(str, dims))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(STYLES), frameon=False)
    for suffix in (".png", ".pdf"):
        figure.savefig(stem.with_suffix(suffix), dpi=200)
