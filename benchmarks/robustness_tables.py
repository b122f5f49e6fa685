"""The tables of `robustness.py`: means over seeds, with paired intervals from the shared bootstrap over groups."""

import pandas as pd

from tipmi_cli.metrics.bootstrap import interval

RIVALS = ["gdro", "dfr", "jtt"]


def with_interval(draws: pd.Series) -> str:
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(*map(float, interval(draws.to_numpy())))


def comparisons(means: pd.DataFrame, seconds: pd.Series) -> dict[str, str]:
    """For one dataset; `means` is indexed by setting, run and resample."""
    worst, independent = means["auroc_worst"].sort_index(), means["auroc_independent"].sort_index()
    settings, found = set(means.index.get_level_values("setting")), {}
    for setting in {"two", "one"} & settings:
        rival = worst[setting].xs(0, level="resample").reindex(RIVALS).idxmax()
        found[f"{setting}: plus - best rival, worst"] = (
            f"{with_interval(worst[setting, 'tipmi-plus'] - worst[setting, rival])} {rival}"
        )
    if "two" in settings:
        found["two: plus - l2, independent"] = with_interval(
            independent["two", "tipmi-plus"] - independent["two", "l2"]
        )
        found["two: plus / tipmi, CPU time"] = f"{seconds['two', 'tipmi-plus'] / seconds['two', 'tipmi']:.2f}"
    if "none" in settings:
        found["none: plus - tipmi, independent"] = with_interval(
            independent["none", "tipmi-plus"] - independent["none", "tipmi"]
        )
    if {"two", "none"} <= settings:
        distance = {run: worst["none", "l2"] - worst["two", run] for run in ("l2", "tipmi", "tipmi-plus")}
        found |= {f"distance of {run}": with_interval(draws) for run, draws in distance.items()}
        found["distance of plus - half of tipmi's"] = with_interval(distance["tipmi-plus"] - distance["tipmi"] / 2)
        found["share of l2's distance recovered"] = with_interval(1 - distance["tipmi-plus"] / distance["l2"])
    return found


def print_tables(draws: pd.DataFrame) -> None:
    measures = ["auroc_worst", "auroc_independent"]
    means = draws.groupby(["dataset", "setting", "run", "resample"], sort=False)[measures].mean()
    for measure in measures:
        print(f"\n{measure}, mean over seeds")
        print(means[measure].xs(0, level="resample").unstack("dataset", sort=False).round(3).to_string(na_rep=""))
    for dataset, own in draws.groupby("dataset", sort=False):
        print(f"\n{dataset}")
        for name, value in comparisons(means.loc[dataset], own.groupby(["setting", "run"])["seconds"].mean()).items():
            print(f"  {name:<38}{value}")
        if {"two", "ablation"} <= set(own["setting"]):
            worst = means.loc[dataset]["auroc_worst"].sort_index()
            for run in own["run"][own["setting"] == "ablation"].unique():
                print(f"  {run + ' - tipmi, worst':<38}{with_interval(worst['ablation', run] - worst['two', 'tipmi'])}")
