"""How much each method recovers of what a shortcut costs, on kinds that no remedy was written for.

    python benchmarks/unseen_shortcuts.py DATA --work DIR [--report]

It runs the development cases unless --report is given. Rerunning does only what is missing. *Recovered* is the share of
the distance in worst AUROC from l2 to l2 trained with no tie. Its interval resamples the seeds and the test groups.
"""

import argparse
import contextlib
from pathlib import Path

import numpy as np
import pandas as pd
from shortcut_cases import DEVELOPMENT, REPORT, Draw

import tipmi_cli as tipmi
from tipmi_cli.metrics.bootstrap import interval

RUNS = {
    "l2": lambda **given: tipmi.baseline("l2", **given),
    "jtt": lambda **given: tipmi.baseline("jtt", **given),
    "gdro": lambda **given: tipmi.baseline("gdro", **given),
    "dfr": lambda **given: tipmi.baseline("dfr", **given),
    "tipmi": tipmi.distill,
    "tipmi-plus": lambda **given: tipmi.distill(plus=True, **given),
}
TOLD = ("gdro", "dfr")
WITH_NO_TIE = ("l2", "tipmi", "tipmi-plus")


def measure(name: str, seed: int, tie: float | None, options: argparse.Namespace) -> dict[str, np.ndarray]:
    """Each run's worst AUROC, or its plain one if no shortcut is named: on the test rows, then on each resample."""
    (pictures := options.work.resolve() / "pictures").mkdir(parents=True, exist_ok=True)
    work = options.work / f"{'report' if options.report else 'development'}-{name}-{tie}-{seed}"
    case, own_tie = (REPORT if options.report else DEVELOPMENT)[name]
    source = case(Draw(options.data, pictures, seed, tie or 0.5, tuning=not options.report))
    told = source["shortcut_column"] or None
    with Path(f"{work}.log").open("a") as log, contextlib.redirect_stderr(log):
        dataset = tipmi.prepare("custom", **source | {"shortcut_column": told}, seed=seed, work=work)
        tipmi.teach(seed=seed, work=work)
        tune = {"tune": options.tune} if dataset.input["kind"] != "numbers" else {}
        runs = [run for run in options.runs if (told or run not in TOLD) and (tie == own_tie or run in WITH_NO_TIE)]
        for run in runs:
            RUNS[run](seed=seed, work=work, **tune, **({"known": told} if run in TOLD else {}))
        draws = tipmi.evaluate(runs, work=work).draws
    return {run: found["auroc_worst" if told else "auroc_test"].to_numpy() for run, found in draws.items()}


def over_seeds(seeds: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Means over the seeds, which each resample also draws again."""
    draws = len(next(iter(seeds[0].values())))
    drawn = np.random.default_rng(0).integers(len(seeds), size=(len(seeds), draws))
    drawn[:, 0] = np.arange(len(seeds))
    return {run: np.take_along_axis(np.stack([it[run] for it in seeds]), drawn, 0).mean(0) for run in seeds[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--report", action="store_true", help="run the report set; choose nothing by its figures")
    parser.add_argument("--cases", nargs="+", choices=DEVELOPMENT | REPORT)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tune", choices=["head", "all"], default="head")
    options, rows = parser.parse_args(), {}
    cases, options.runs = REPORT if options.report else DEVELOPMENT, list(dict.fromkeys(["l2", *options.runs]))
    if strays := set(options.cases or ()) - cases.keys():
        parser.error(f"{', '.join(strays)} must be run {'without' if options.report else 'with'} --report")
    for name in options.cases or cases:
        tie = cases[name][1]
        tied = over_seeds([measure(name, seed, tie, options) for seed in range(options.seeds)])
        rows[name] = {run: f"{found[0]:.3f}" for run, found in tied.items()}
        if tie:
            untied = over_seeds([measure(name, seed, 0.5, options) for seed in range(options.seeds)])
            rows[name] |= {f"{run}, no tie": f"{found[0]:.3f}" for run, found in untied.items()}
            for run in options.runs[1:]:
                share = (tied[run] - tied["l2"]) / (untied["l2"] - tied["l2"])
                rows[name][f"{run} recovers"] = "{:.0%} ({:.0%} to {:.0%})".format(*interval(share))
        print(name, rows[name], flush=True)
    print(pd.DataFrame(rows).to_string(na_rep=""))


if __name__ == "__main__":
    main()
