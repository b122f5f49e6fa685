"""The quality and the cost of the defaults, as whole processes in float32, each case starting from an empty cache.

    python benchmarks/defaults.py DATA --peers PYTHON

DATA holds animals/, backgrounds/, food/, skin/ and ultrasound/. PYTHON is that of an environment with timm,
transformers and accelerate. The plain script and the quick recipe get images at the side that the defaults choose.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from real_tables import MEDIATORS, real_table
from sklearn.metrics import roc_auc_score

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.methods.specs import BASELINES
from tipmi_cli.training.recipes import Shape, recipe_values

SHORTCUTS = {
    "skin": "black-box,white-box",
    "ultrasound": "black-box,white-box",
    "animals": "background,squares",
    "reviews": "the-be,a-to",
}
COLUMNS = {"input": "input", "label": "label", "group": "group", "split": "split"}
METHODS = {"tipmi": "distill", "tipmi-nc": "distill", "tipmi-plus": "distill --plus", "mbm": "mbm"}
METHODS |= {"mbm-cf": "mbm --folds 5"} | {name: f"baseline {name}" for name in BASELINES if name not in ("afr", "rrr")}
STUDIED = "ultrasound"
"""With masks or summaries, `mbm` trains whole networks, and a study would take hours."""
FOLDERS = count()


def timed(*command: object, **environment: str) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - started, done.stdout


@dataclass
class Case:
    name: str
    seed: int
    options: argparse.Namespace
    scratch: Path

    def __post_init__(self) -> None:
        self.table, rows = self.scratch / "table.csv", self.options.rows
        rows = rows and rows * (2 if self.name == "reviews" else 1)
        real_table(self.name, self.options.data, self.seed, rows, self.options.tuning).to_csv(self.table, index=False)
        self.start()

    def start(self, keep_cache: bool = False) -> None:
        self.work = self.scratch / f"work-{next(FOLDERS)}"
        if not keep_cache:
            self.cache = self.options.cache or self.scratch / f"cache-{next(FOLDERS)}"

    def tipmi(self, command: str, *more: object) -> float:
        words = [*command.split(), *more, "--work", self.work]
        words += ["--precision", "fp32"] * (words[0] not in ("prepare", "study"))
        words += ["--seed", self.seed] * (words[0] not in ("evaluate", "study"))
        return timed(sys.executable, "-m", "tipmi_cli", *words, TIPMI_CACHE=str(self.cache))[0]

    def source(self, shortcuts: str = "none") -> dict[str, str]:
        scenes = {"backgrounds": str(self.options.data.resolve() / "backgrounds")} if "background" in shortcuts else {}
        return {"table": str(self.table), "mediator": MEDIATORS[self.name], "shortcuts": shortcuts} | COLUMNS | scenes

    def prepare(self, *more: object, shortcuts: str = "none") -> float:
        return self.tipmi("prepare custom", *(f"--{key}={it}" for key, it in self.source(shortcuts).items()), *more)

    def summary(self) -> pd.DataFrame:
        return pd.read_csv(self.work / "evaluation/summary.csv", index_col="run")

    def side(self) -> list[int]:
        """The side at which the defaults see the images, if the inputs are images."""
        import torch

        shape = Shape.of(Dataset(self.work / "dataset"), 1, torch.cuda.is_available())
        return list(filter(None, [recipe_values("standard", shape)["resolution"]]))

    def teacher_auroc(self) -> float:
        soft = pd.read_parquet(self.work / "soft-labels/default.parquet").query("fold >= 0")
        soft = soft.merge(Dataset(self.work / "dataset").rows, on="id")
        return roc_auc_score(soft["label"], soft["logit_1"] - soft["logit_0"])


def training(case: Case) -> dict[str, float]:
    """Plain training, and the whole pipeline, against the script."""
    found = {"l2 s": case.prepare() + case.tipmi("baseline l2") + case.tipmi("evaluate")}
    found["l2 auroc"] = case.summary()["auroc_test"]["l2"]
    script = Path(__file__).with_name("plain_script.py")
    found["script s"], printed = timed(case.options.peers, script, case.table, case.seed, *case.side())
    found["script auroc"] = float(printed.split()[-1])
    case.start()
    found["pipeline s"] = case.prepare() + sum(map(case.tipmi, ("teach", "distill", "evaluate")))
    return found | {"student auroc": case.summary()["auroc_test"]["tipmi"]}


def teaching(case: Case) -> dict[str, float]:
    case.prepare()
    found, side = {"standard s": case.tipmi("teach"), "standard auroc": case.teacher_auroc()}, case.side()
    case.start()
    case.prepare(*(f"--size={it}" for it in side))
    return found | {"quick s": case.tipmi("teach --recipe quick"), "quick auroc": case.teacher_auroc()}


def few_mediators(case: Case) -> dict[str, float]:
    """The worst AUROC with two shortcuts at 0.9, and the AUROC with both at 0.5."""
    found = {}
    for name, tie, share in (("all", 0.9, 1), ("a tenth", 0.9, 0.1), ("a tenth, no tie", 0.5, 0.1)):
        case.start(keep_cache=True)
        case.prepare("--correlation", tie, shortcuts=SHORTCUTS[case.name])
        # Withheld after `prepare`, which needs every mask to paint a background.
        rows = pd.read_parquet(file := case.work / "dataset/rows.parquet")
        rank = pd.Series(np.random.default_rng(case.seed).random(len(rows))).groupby([rows["split"], rows["label"]])
        rows.assign(has_mediator=rank.rank(pct=True) <= share).to_parquet(file)
        for command in ("teach", "distill --plus", "baseline l2", "evaluate"):
            case.tipmi(command)
        figures = case.summary()["auroc_worst" if tie > 0.5 else "auroc_independent"]
        found |= {f"l2 at {tie}": figures["l2"], f"plus, {name}": figures["tipmi-plus"]}
    return found


def study(case: Case) -> dict[str, float]:
    """Every method in five settings. With nothing shared, the first setting and seed stand for all."""
    first = SHORTCUTS[case.name].split(",")
    grid = [(",".join(first), 0.9), (first[0], 0.9), (first[1], 0.9), (first[0], 1.0), (first[0], 0.5)]
    settings = {f"s{at}": case.source(names) | {"correlation": tie} for at, (names, tie) in enumerate(grid)}
    content = {"sources": ["custom"], "settings": settings, "methods": list(METHODS), "train": {"precision": "fp32"}}
    (file := case.scratch / "study.yaml").write_text(json.dumps(content | {"seeds": case.options.study_seeds}))
    found = {"study s": case.tipmi("study", file), "unshared s": 0.0}
    for name, command in METHODS.items():
        case.start()
        steps = ["teach" + " --no-cross-fit" * name.endswith("-nc")] * name.startswith("tipmi") + [command, "evaluate"]
        seconds = case.prepare(shortcuts=grid[0][0]) + sum(map(case.tipmi, steps))
        found["unshared s"] += seconds * len(grid) * case.options.study_seeds
    return found


def main() -> None:
    parts = {part.__name__.replace("_", "-"): part for part in (training, teaching, few_mediators, study)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", type=Path, default=sys.executable)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--datasets", nargs="+", choices=MEDIATORS, default=list(MEDIATORS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--study-seeds", type=int, default=3, help=f"the study runs once, on the {STUDIED}s")
    parser.add_argument("--rows", type=int, help="take about this many images, and twice as many reviews")
    parser.add_argument("--tuning", action="store_true", help="score development rows, never the quarter set aside")
    parser.add_argument("--cache", type=Path, help="keep features here, which makes the times meaningless")
    options, records = parser.parse_args(), []
    for part in options.parts:
        cases = [(name, seed) for seed in options.seeds for name in options.datasets]
        for name, seed in [(STUDIED, 0)] if part == "study" else cases:
            with tempfile.TemporaryDirectory() as scratch:
                found = parts[part](Case(name, seed, options, Path(scratch)))
            print(part, name, seed, {key: round(float(value), 3) for key, value in found.items()}, flush=True)
            records += [(part, key, name, value) for key, value in found.items()]
    table = pd.DataFrame(records, columns=["part", "figure", "dataset", "value"])
    print(table.pivot_table("value", ["part", "figure"], "dataset", sort=False).round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
