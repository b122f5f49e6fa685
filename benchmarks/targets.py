"""Several labels, grades and a number, through the command line from a table to ONNX, with an injected shortcut.

    python benchmarks/targets.py DATA --work DIR

DATA holds restaurants/ and ultrasound/. `recovered` is the share of the distance in the worst figure from L2 to L2
trained with no tie. The aspects' mediator is the words that people changed when they rewrote a review.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd
from real_tables import real_table

ASPECTS = "food,service,ambiance,noise"
UNKNOWN = ["unknown", "unlabelled", "no majority"]
REVIEWS = {"input": "text", "group": "review", "split": "split", "shortcuts": "the-be"}
SCANS = {"input": "input", "group": "group", "split": "split", "shortcuts": "white-box", "size": 112}
CASES = {
    "aspects": ("auroc", REVIEWS | {"label": ASPECTS, "gaps": ",".join(UNKNOWN), "mediator": "edited"}),
    "aspects-alone": ("auroc", REVIEWS | {"label": ASPECTS, "gaps": ",".join(UNKNOWN)}),
    "stars": ("kappa", REVIEWS | {"label": "stars", "target": "ordinal", "gaps": UNKNOWN[-1], "mediator": ASPECTS}),
    "perimeter": ("r2", SCANS | {"label": "perimeter_px", "target": "number", "mediator": "mask"}),
}
TRAINING_REVIEWS = 500


def table_of(name: str, seed: int, options: argparse.Namespace) -> pd.DataFrame:
    if name == "perimeter":
        return real_table("ultrasound", options.data, seed, tuning=options.tuning)
    table = pd.read_csv(options.data / "restaurants/with-rewrites.csv.gz", dtype=str)
    words = table["text"].str.findall(r"\w+")
    kept = table["review"].map(words.map(set).groupby(table["review"]).agg(lambda it: set.intersection(*it)))
    table["edited"] = [" ".join(it for it in own if it not in same) for own, same in zip(words, kept, strict=True)]
    if options.tuning:
        table = table[table["split"] != "test"].replace({"split": {"val": "test"}})
    chosen = table["review"][table["split"] == "train"].drop_duplicates().sample(TRAINING_REVIEWS, random_state=seed)
    return table[table["review"].isin(chosen) | (table["split"] != "train")]


def measure(name: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    (metric, source), found = CASES[name], {}
    table_of(name, seed, options).to_csv(table := options.work / f"{name}-{seed}.csv", index=False)
    students = ["teach", "distill"] * ("mediator" in source) + ["distill --plus"]
    for tie, commands in ((0.9, students), (0.5, [it for it in students if it != "distill"])):
        work, flags = options.work / f"{name}-{seed}-{tie}", [f"--{key}={value}" for key, value in source.items()]
        trained = [[*command.split(), f"--seed={seed}"] for command in (*commands, "baseline l2")]
        prepare = ["prepare", "custom", f"--table={table}", *flags, f"--correlation={tie}", f"--seed={seed}"]
        export = [["export", "tipmi-plus", f"--out={work}.onnx"]] * (tie > 0.5 and seed == options.seeds[0])
        with Path(f"{work}.log").open("w") as log:
            for words in (prepare, *trained, ["evaluate"], *export):
                subprocess.run(
                    [sys.executable, "-m", "tipmi_cli", *words, "--work", work], stdout=log, stderr=log, check=True
                )
        worst = pd.read_csv(work / "evaluation/summary.csv", index_col="run")[f"{metric}_worst"]
        found |= worst.add_suffix(", no tie" * (tie == 0.5)).to_dict()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tuning", action="store_true", help="score development rows, never the test rows")
    options, rows = parser.parse_args(), {}
    options.work.mkdir(parents=True, exist_ok=True)
    for key in ((name, seed) for seed in options.seeds for name in options.cases):
        rows[key] = measure(*key, options)
        print(*key, {run: round(figure, 3) for run, figure in rows[key].items()}, flush=True)
    means = pd.DataFrame(rows).T.groupby(level=0, sort=False).mean()
    means["recovered"] = (means["tipmi-plus"] - means["l2"]) / (means["l2, no tie"] - means["l2"])
    print(means.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
