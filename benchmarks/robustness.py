"""How much of what shortcuts cost each method wins back, on the quarter of each dataset that was set aside.

    python benchmarks/robustness.py DATA --work DIR

DATA holds animals/, backgrounds/, food/ and ultrasound/. Rerunning does only what is missing.
"""

import argparse
import contextlib
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from held_out import DATASETS, benchmark_source, with_scanners
from robustness_tables import print_tables

from tipmi_cli.commands.app import run
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.examples import Examples, Source
from tipmi_cli.data.prepare import prepare
from tipmi_cli.data.spec import PrepareSpec
from tipmi_cli.evaluation.evaluate import evaluate
from tipmi_cli.parallel import cpu_count

RUNS = {
    "l2": "baseline l2",
    "gdro": "baseline gdro",
    "dfr": "baseline dfr",
    "jtt": "baseline jtt",
    "tipmi": "distill",
    "tipmi-plus": "distill --plus",
    "within-class": "distill --gamma 0",
    "context-swap": "distill --context-swap",
    "suspect-swap": "distill --suspect-swap",
    "plus-no-context": "distill --plus --no-context-swap",
    "swap-no-teacher": "distill --context-swap --soft-labels {work}/labels.csv",
    "shuffled-teacher": "distill --plus --soft-labels {work}/shuffled.csv",
}
WITH_MASKS = ("digits", "animals")


@dataclass(frozen=True)
class Setting:
    runs: str
    correlation: float = 0.9
    shortcuts: slice | list[str] = field(default_factory=lambda: slice(None))
    datasets: tuple[str, ...] = DATASETS
    teach: str = "teach"
    scanners: bool = False


SETTINGS = {
    "two": Setting("l2 gdro dfr jtt tipmi tipmi-plus"),
    "none": Setting("l2 tipmi tipmi-plus", correlation=0.5),
    "no-overlap": Setting("l2 tipmi tipmi-plus", correlation=1.0, datasets=("digits",)),
    "one": Setting("l2 gdro dfr tipmi-plus", shortcuts=slice(1)),
    "ablation": Setting(
        "within-class context-swap suspect-swap plus-no-context swap-no-teacher shuffled-teacher", datasets=WITH_MASKS
    ),
    # A real shortcut on the object would reach a teacher that saw the object, so this one sees the silhouette.
    "on-object": Setting(
        "l2 tipmi context-swap tipmi-plus",
        shortcuts=["tint"],
        datasets=WITH_MASKS,
        teach="teach --view silhouette --folds 2",
    ),
    "scanner": Setting("l2 tipmi within-class tipmi-plus", shortcuts=[], datasets=("ultrasound",), scanners=True),
}


def tipmi(command: str, work: Path, seed: int, *more: str) -> None:
    if run([*(word.format(work=work) for word in command.split()), "--work", str(work), "--seed", str(seed), *more]):
        raise RuntimeError(f"`tipmi {command}` failed: see {work}.log")


def write_false_teachers(source: Source, dataset: Dataset, work: Path, seed: int) -> None:
    """Soft labels that are just the labels, and those of teachers whose mediators were shuffled against the labels."""
    rows = dataset.rows[dataset.rows["split"] != "test"]
    rows[["id"]].assign(logit_0=0, logit_1=8 * rows["label"] - 4).to_csv(work / "labels.csv", index=False)

    def shuffle(folder: Path, scratch: Path) -> Examples:
        examples = source.decode(folder, scratch)
        labels = np.random.default_rng(seed).permutation(examples.table["label"])
        return replace(examples, table=examples.table.assign(label=labels))

    spec = PrepareSpec(work=work / "shuffled", seed=seed, shortcuts=["none"])
    prepare(spec, replace(source, name="shuffled", decode=shuffle))
    tipmi("teach --folds 2", work / "shuffled", seed)
    pd.read_parquet(work / "shuffled/soft-labels/default.parquet").to_csv(work / "shuffled.csv", index=False)


def measure(data: Path, root: Path, tuning: bool, name: str, setting_name: str, seed: int) -> pd.DataFrame:
    """A row per run and bootstrap resample, with the CPU seconds of the command that trained the run."""
    setting, work = SETTINGS[setting_name], root / f"{name}-{setting_name}-{seed}"
    with work.with_suffix(".log").open("a") as log, contextlib.redirect_stderr(log):
        source = benchmark_source(name, data, tuning)
        shortcuts = source.shortcuts[setting.shortcuts] if isinstance(setting.shortcuts, slice) else setting.shortcuts
        source = with_scanners(source, setting.correlation, seed) if setting.scanners else source
        drawn = {"shortcuts": list(shortcuts) or ["none"], "correlation": [setting.correlation] * len(shortcuts)}
        dataset = prepare(PrepareSpec(work=work, seed=seed, shared=root / "shared", **drawn), source)
        tipmi(setting.teach, work, seed)
        if setting_name == "ablation":
            write_false_teachers(source, dataset, work, seed)
        for method in setting.runs.split():
            started, timing = time.process_time(), work / f"{method}.seconds"
            tipmi(RUNS[method], work, seed, "--name", method)
            if not timing.exists():
                timing.write_text(str(time.process_time() - started))
        draws = pd.concat(evaluate(work).draws, names=["run", "resample"]).reset_index()
    print(f"{work.name} is done", flush=True)
    seconds = draws["run"].map({run: float((work / f"{run}.seconds").read_text()) for run in setting.runs.split()})
    return draws.assign(dataset=name, setting=setting_name, seed=seed, seconds=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=cpu_count(), help="workspaces at a time, with one thread each")
    parser.add_argument("--tuning", action="store_true", help="score development rows, never the quarter set aside")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.environ |= {"OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        jobs = [
            pool.submit(measure, arguments.data, arguments.work, arguments.tuning, name, setting, seed)
            for setting in arguments.settings
            for name in arguments.datasets
            if name in SETTINGS[setting].datasets
            for seed in range(arguments.seeds)
        ]
        print_tables(pd.concat(job.result() for job in jobs))


if __name__ == "__main__":
    main()
