"""How much each method recovers of what a shortcut costs, on kinds that no remedy was written for.

    python benchmarks/unseen_shortcuts.py DATA --work DIR [--report]

It runs the development cases unless --report is given. Rerunning does only what is missing. *Recovered* is the share of
the distance in worst AUROC from l2 to l2 trained with no tie. Its interval resamples the seeds and the test groups.
A rival's setting is chosen on validation rows with the shortcut's labels, which `--plus` never sees.
"""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from prototypes import import_dpe
from shortcut_cases import DEVELOPMENT, REPORT, Draw

import tipmi_cli as tipmi
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.methods.soft_labels import from_labels, logit_columns
from tipmi_cli.metrics.bootstrap import interval

# A run's baseline, if it is one, and the settings to choose among.
RUNS = {
    "l2": ("l2", [{}]),
    "jtt": ("jtt", [{}, {"upweight": 20}]),
    "afr": ("afr", [{"gamma": 4}, {"gamma": 10}, {"gamma": 4, "alpha": 0.0003}, {}]),
    "dpe": (None, [{}]),
    "tipmi": (None, [{}]),
    "plus": (None, [{"plus": True}]),
    "gdro": ("gdro", [{}, {"adjustment": 2, "eta": 0.1}]),
    "dfr": ("dfr", [{}]),
    "known": (None, [{"plus": True}]),
    "no-teacher": (None, [{"plus": True}]),
    "no-search": (None, [{"plus": True, "find": False, "suspect_swap": False, "context_swap": False}]),
    "swaps": (None, [{"plus": True, "find": False}]),
    "augmented": ("l2", [{"augment": "strong"}]),
    "rrr": ("rrr", [{}, {"alpha": 10}]),
    "mbm": (None, [{}]),
}
SLOW = ("dpe", "swaps", "augmented", "rrr", "mbm")
TOLD = ("gdro", "dfr", "known")
WITH_NO_TIE = ("l2", "tipmi", "plus")


@contextlib.contextmanager
def prepared(name: str, seed: int, tie: float | None, options: argparse.Namespace) -> Iterator[tuple[Path, Dataset]]:
    """A workspace with its teacher. What the block prints goes to a log beside it."""
    (pictures := options.work.resolve() / "pictures").mkdir(parents=True, exist_ok=True)
    work = options.work / f"{'report' if options.report else 'development'}-{name}-{tie}-{seed}"
    with Path(f"{work}.log").open("a") as log, contextlib.redirect_stderr(log):
        if not (work / "soft-labels").is_dir():
            case = (REPORT if options.report else DEVELOPMENT)[name][0]
            source = case(Draw(options.data, pictures, seed, tie or 0.5, tuning=not options.report))
            tipmi.prepare(
                "custom", **source | {"shortcut_column": source["shortcut_column"] or None}, seed=seed, work=work
            )
            tipmi.teach(seed=seed, work=work)
        yield work, Dataset(work / "dataset")


def trained(run: str, name: str, dataset: Dataset, **given: object) -> str:
    """The name of its best setting."""
    if run == "dpe":
        return import_dpe(name, dataset, given["work"], given["seed"])
    if run in TOLD:
        given["known"] = [shortcut.name for shortcut in dataset.shortcuts.values()]
    if run == "no-teacher":
        labels = pd.DataFrame(from_labels(dataset).logits, columns=logit_columns(dataset.target))
        given["soft_labels"] = labels.assign(id=dataset.rows["id"]).dropna()
    baseline, settings = RUNS[run]
    train = tipmi.mbm if run == "mbm" else (lambda **it: tipmi.baseline(baseline, **it)) if baseline else tipmi.distill
    runs = [train(name=f"{name}-{at}", **given | setting).run for at, setting in enumerate(settings)]
    figures = [it.manifest.details["validation"] for it in runs]
    return runs[np.argmax([it["balanced_auroc"] or it["auroc"] for it in figures])].path.name


def measure(name: str, seed: int, tie: float | None, runs: list[str], options: argparse.Namespace) -> dict:
    """Each run's worst AUROC, or its plain one if no shortcut is named: on the test rows, then on each resample."""
    kept = options.work / "figures" / f"{options.report}-{name}-{tie}-{seed}-{options.recipe}-{options.tune}.parquet"
    found = pd.read_parquet(kept) if kept.is_file() else pd.DataFrame()
    if missing := [run for run in runs if run not in found]:
        with prepared(name, seed, tie, options) as (work, dataset):
            given = {"seed": seed, "work": work, "recipe": options.recipe}
            given |= {} if dataset.input["kind"] == "numbers" else {"tune": options.tune}
            names = {
                run: trained(run, f"{run}-{options.recipe}-{options.tune}", dataset, **given)
                for run in missing
                if dataset.shortcuts or run not in TOLD
            }
            draws = tipmi.evaluate(list(names.values()), work=work).draws if names else {}
        for run, own in names.items():
            found[run] = draws[own]["auroc_worst" if dataset.shortcuts else "auroc_test"]
        kept.parent.mkdir(exist_ok=True)
        found.to_parquet(kept)
    return {run: found[run].to_numpy() for run in runs if run in found}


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
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=[run for run in RUNS if run not in SLOW])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tune", choices=["head", "all"], default="head")
    parser.add_argument("--recipe", choices=["standard", "quick"], default="standard")
    options, worst, recovered = parser.parse_args(), {}, {}
    cases, runs = REPORT if options.report else DEVELOPMENT, list(dict.fromkeys(["l2", *options.runs]))
    if strays := set(options.cases or ()) - cases.keys():
        parser.error(f"{', '.join(strays)} must be run {'without' if options.report else 'with'} --report")
    for name in options.cases or cases:
        tie, seeds = cases[name][1], range(options.seeds)
        tied = over_seeds([measure(name, seed, tie, runs, options) for seed in seeds])
        worst[name] = {run: found[0] for run, found in tied.items()}
        if tie:
            compared = [run for run in runs if run in WITH_NO_TIE]
            untied = over_seeds([measure(name, seed, 0.5, compared, options) for seed in seeds])
            worst[name] |= {f"{run}, no tie": found[0] for run, found in untied.items()}
            recovered[name] = {run: (tied[run] - tied["l2"]) / (untied["l2"] - tied["l2"]) for run in runs[1:]}
        print(name, {run: round(float(it), 3) for run, it in worst[name].items()}, flush=True)
    print(pd.DataFrame(worst).T.round(3).to_string(na_rep=""))
    if recovered:
        recovered["mean"] = {run: np.mean([it[run] for it in recovered.values()], 0) for run in runs[1:]}
        shares = pd.DataFrame(recovered).T.map(lambda it: "{:.0%} ({:.0%} to {:.0%})".format(*interval(it)))
        print(shares.to_string())


if __name__ == "__main__":
    main()
