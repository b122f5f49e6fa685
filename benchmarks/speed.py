"""Runs tipmi and a reference in turn, on the same model, data and number of steps, and prints the ratios.

    python benchmarks/speed.py DATA --peers PYTHON

DATA holds animals/, backgrounds/ and food/. PYTHON is that of an environment with `spuco==2.0.3` and `accelerate`.
Training is timed from the first step to the last, and again as a whole process, start-up and saving included.
The references run in float32, and tipmi in float32 and, where the hardware has it, in bf16.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tipmi_cli.models.compute import choose_compute
from tipmi_cli.parallel import cpu_count

HERE = Path(__file__).parent
PRECISIONS = ["fp32", *["bf16"] * choose_compute().bf16]
BATCH = 32
HELD_OUT = 4
TIMED_TIPMI = """
import time
from tipmi_cli.commands.app import main
from tipmi_cli.training.loop import Loop
run = Loop.run
def timed(*arguments):
    started = time.perf_counter()
    run(*arguments)
    print(time.perf_counter() - started)
Loop.run = timed
main()
"""


def timed(*command: object, **environment: str) -> tuple[float, str]:
    """The wall time of a process, and the last line that it printed."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - started, done.stdout.strip().rpartition("\n")[2]


def tipmi(*arguments: object) -> tuple[float, str]:
    return timed(sys.executable, "-m", "tipmi_cli", *arguments)


def report(work: str, theirs: float, ours: float, more: str = "") -> None:
    print(f"{work:<44} reference {theirs:6.1f} s   tipmi {ours:6.1f} s   {theirs / ours:5.2f}x  {more}", flush=True)


def write_table(inputs: pd.Series, steps: int, path: Path) -> Path:
    """Labels and sites are arbitrary, since only speed is measured."""
    count = steps * BATCH + 2 * HELD_OUT
    table = pd.DataFrame({"input": inputs.sample(count, random_state=0).to_numpy()})
    splits = np.repeat(["train", "val", "test"], [steps * BATCH, HELD_OUT, HELD_OUT])
    table.assign(label=table.index % 2, site=table.index // 2 % 2, split=splits).to_csv(path, index=False)
    return path


def compare_training(work: str, table: Path, peer: list[object], prepare: list[object], train: list[object]) -> None:
    columns = ["--input", "input", "--label", "label", "--split", "split", "--shortcut-column", "site"]
    tipmi("prepare", "custom", "--table", table, *columns, *prepare, "--work", table.with_suffix(""))
    theirs = timed(peer[0], HERE / "speed_peers.py", peer[1], table, peer[2])
    for precision in PRECISIONS:
        settings = ["--recipe", "paper", "--epochs", 1, "--precision", precision, "--work", table.with_suffix("")]
        name = f"{train[0]}-{precision}"
        ours = timed(sys.executable, "-c", TIMED_TIPMI, "baseline", *train, *settings, "--name", name)
        report(f"{work}, {precision}", float(theirs[1]), float(ours[1]), f"whole process {theirs[0] / ours[0]:.2f}x")


def images(options: argparse.Namespace, scratch: Path) -> None:
    files = pd.Series(sorted(str(path.resolve()) for path in (options.data / "animals/images").glob("*.jpg")))
    for size, steps in ((128, 2 * options.steps), (256, options.steps)):
        table = write_table(files, steps, scratch / f"images-{size}.csv")
        for method in ("l2", "gdro"):
            name, peer = f"ResNet-50, {size} px, {method}, {steps} steps", [options.peers, method, size]
            compare_training(name, table, peer, ["--size", size], [method, "--no-pretrained", "--keep", "last"])


def text(options: argparse.Namespace, scratch: Path) -> None:
    reviews = pd.read_csv(options.data / "food/Reviews.csv.gz")["Text"]
    reviews = reviews[~reviews.str.casefold().str.split().str.join(" ").duplicated()]
    for length, steps in ((128, 20 * options.steps), (512, 5 * options.steps)):
        table = write_table(reviews, steps, scratch / f"text-{length}.csv")
        name = f"BERT-tiny, {length} tokens, {steps} steps"
        compare_training(name, table, [options.peers, "text", length], [], ["l2", "--max-length", length])


def shifts(options: argparse.Namespace, scratch: Path) -> None:
    """Both sides run in this process, after a first pass that warms the kernels up."""
    from sklearn.metrics import roc_auc_score

    from tipmi_cli.data.dataset import Dataset
    from tipmi_cli.evaluation.evaluate import evaluate
    from tipmi_cli.methods.runs import read_run

    source = ["--table", options.data / "animals/animals.csv", "--input", "image", "--label", "habitat", "--size", 128]
    for names in ("squares", "squares,white-box"):
        work = scratch / names
        tipmi("prepare", "custom", *source, "--shortcuts", names, "--work", work)
        tipmi("baseline", "l2", "--recipe", "quick", "--epochs", 1, "--work", work)
        dataset, run, exact = Dataset(work / "dataset"), read_run(work / "runs/l2"), choose_compute("auto", "fp32")
        test, random = dataset.select("test"), np.random.default_rng(0)
        labels = dataset.rows["label"].to_numpy()[test]
        evaluate(work, name="auto")
        started = time.perf_counter()
        for p in np.linspace(0.1, 0.9, 9):
            drawn = {slot: np.where(random.random(len(test)) < p, labels, 1 - labels) for slot in dataset.shortcuts}
            roc_auc_score(labels, run.probabilities(dataset.inputs(test, drawn), exact)[:, 1])
        between = time.perf_counter()
        grid = evaluate(work, precision="fp32").shifts
        ours = time.perf_counter() - between
        gap = (grid["auroc"] - pd.read_csv(work / "evaluation/auto/shifts.csv")["auroc"]).abs().max()
        more = f"tipmi gives {len(grid)} shifts; {PRECISIONS[-1]} moves an AUROC by {gap:.4f} at most"
        report(f"Nine shifts, {len(dataset.shortcuts)} shortcuts, fp32", between - started, ours, more)


def predict(options: argparse.Namespace, scratch: Path) -> None:
    subprocess.run([sys.executable, HERE / "predict_speed.py", options.data / "animals/images"], check=True)


def start_up(options: argparse.Namespace, scratch: Path) -> None:
    program = Path(sys.executable).with_name("tipmi")
    completing = {"_TIPMI_COMPLETE": "complete_bash", "COMP_WORDS": "tipmi distill --", "COMP_CWORD": "2"}
    for name, arguments, environment in (("--help", ["--help"], {}), ("completion", [], completing)):
        median = statistics.median(timed(program, *arguments, **environment)[0] for _ in range(9))
        print(f"{name:<34} {median:.2f} s, the median of 9")


def main() -> None:
    rows = {row.__name__: row for row in (images, text, shifts, predict, start_up)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", choices=rows, default=list(rows))
    parser.add_argument("--steps", type=int, default=10, help="at 256 px; the lighter rows take multiples of it")
    options = parser.parse_args()
    print(f"{cpu_count()} CPUs")
    for name in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            rows[name](options, Path(scratch))


if __name__ == "__main__":
    main()
