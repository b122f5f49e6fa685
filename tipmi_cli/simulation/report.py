"""Figure 5, and the same numbers as a table."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

STYLES = {"l2": ("#0072B2", "o"), "tipmi": ("#D55E00", "s"), "mbm": ("#009E73", "D")}


def quartiles(results: pd.DataFrame) -> pd.DataFrame:
    """`low`, `median` and `high` RMSE over the repeats, indexed by method and dims."""
    table = results.groupby(["method", "dims"])["rmse"].quantile([0.25, 0.5, 0.75]).unstack()
    return table.set_axis(["low", "median", "high"], axis=1)


def format_table(summary: pd.DataFrame) -> str:
    cells = summary.apply(lambda row: "{median:.2f} ({low:.2f}-{high:.2f})".format(**row), axis=1)
    table = cells.unstack("method")[list(STYLES)].rename(columns=str.upper).reset_index()
    return "Test RMSE: median (interquartile range)\n" + table.to_string(index=False, col_space=[4, 18, 18, 18])


def write_figure(summary: pd.DataFrame, stem: Path) -> None:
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
