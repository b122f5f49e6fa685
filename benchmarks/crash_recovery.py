"""Kill a small study at random moments, rerun it each time, and compare the end with an undisturbed run.

    python benchmarks/crash_recovery.py [--kills 20] [--seed 0]

Each kill is SIGKILL, a random moment after a randomly chosen stage has begun. It hits the study with its worker, or
the study alone. Exits with 1 if a finished file was lost or changed, or if the results differ.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

STUDY = """
seeds: 2
sources:
  digits: {prepare: {size: 16}}
settings:
  two-shortcuts: {shortcuts: [background, squares]}
  one-shortcut: {shortcuts: background}
train: {epochs: 3}
teach: {folds: 2, epochs: 3}
methods:
  tipmi:
  mbm:
  l2: {lr: [1e-3, 1e-2]}
  sd: {lr: 1e-3}
  gdro:
"""
ENVIRONMENT = os.environ | {"TIPMI_CHECKPOINT_SECONDS": "0.05"}


def start(study: Path, work: Path) -> subprocess.Popen:
    command = [sys.executable, "-m", "tipmi_cli", "study", str(study), "--work", str(work), "--jobs", "1"]
    with work.with_suffix(".log").open("a") as log:
        return subprocess.Popen(command, env=ENVIRONMENT, stdout=log, stderr=log, start_new_session=True)


def finished_files(work: Path) -> dict[Path, tuple[int, int]]:
    """Every file of a finished artifact, by its inode and time, which any rewriting would change."""
    folders = [path.parent for path in work.rglob("manifest.json") if "/." not in str(path.relative_to(work))]
    files = [file for folder in folders for file in folder.iterdir() if file.is_file()]
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}


def results(work: Path) -> dict[Path, bytes]:
    files = [*work.glob("studies/*/*.csv"), *work.glob("workspaces/*/*/*/runs/[!.]*/**/*.safetensors")]
    return {file.relative_to(work): file.read_bytes() for file in files}


def starts(log: Path) -> int:
    return log.read_text().count("$ tipmi ") if log.is_file() else 0


def durations(work: Path) -> dict[Path, float]:
    """Each stage's log, in the order of running, with the time since the stage before it ended."""
    ends = sorted((done.stat().st_mtime, done.with_suffix(".log").relative_to(work)) for done in work.rglob("*.done"))
    return {log: end - before for (end, log), (before, _) in zip(ends, [(ends[0][0] - 1.5, None), *ends], strict=False)}


def kill_during(study: Path, work: Path, log: Path, delay: float, whole_group: bool) -> None:
    before, process = starts(log), start(study, work)
    try:
        while process.poll() is None and starts(log) == before and not log.with_suffix(".done").exists():
            time.sleep(0.005)
        time.sleep(delay)
        if not whole_group:
            process.kill()
            time.sleep(0.5)  # its worker notices and leaves
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    if process.wait() > 0:
        sys.exit(f"A rerun failed:\n{work.with_suffix('.log').read_text()[-2000:]}")


def main(folder: Path, text: str, kills: int, seed: int) -> None:
    study, calm, work = folder / "study.yaml", folder / "calm", folder / "killed"
    study.write_text(text)
    if start(study, calm).wait():
        sys.exit(calm.with_suffix(".log").read_text())
    chance, seconds = random.Random(seed), durations(calm)
    logs = list(seconds)
    finished: dict[Path, tuple[int, int]] = {}
    lost = set()
    for index in sorted(chance.sample(range(len(logs)), kills)):
        kill_during(study, work, work / logs[index], chance.uniform(0, seconds[logs[index]]), chance.random() < 0.7)
        now = finished_files(work)
        lost |= {file for file in finished if now.get(file) != finished[file]}
        finished = now
    status = start(study, work).wait()
    lost |= {file for file, _ in finished.items() - finished_files(work).items()}
    expected, found = results(calm), results(work)
    different = [file for file in expected | found if expected.get(file) != found.get(file)]
    interrupted = Counter(log.stem.split("-")[0] for log in logs for _ in range(starts(work / log) - 1))
    resumed = sum((work / log).read_text().count("Resuming the") for log in logs)
    print(f"{kills} kills over {len(logs)} stages. Interrupted: {dict(interrupted)}. Resumed: {resumed}.")
    print(f"Finished files lost or rewritten: {len(lost)} of {len(finished)}.")
    print(f"Weights and result tables that differ from the undisturbed run: {len(different)} of {len(expected)}.")
    if status or lost or different:
        sys.exit(f"The last rerun's status was {status}. Lost: {sorted(lost)}. Different: {different}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20, help="At most one for each stage.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--study", type=Path, help="Another study file, without relative paths.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), given.study.read_text() if given.study else STUDY, given.kills, given.seed)
