"""Times `tipmi prepare food` on 568,454 reviews, the size of the full download, in Kaggle's and SNAP's layouts.

Usage: python benchmarks/food_speed.py FOLDER

FOLDER holds Reviews.csv or Reviews.csv.gz, of any length. Its reviews are repeated to the full length, and numbered
so that 31% of the rows repeat an earlier text, as in the download.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

ROWS = 568_454
REPEATED_SHARE = 0.31
SNAP_RECORD = (
    "product/productId: {0.ProductId}\nreview/userId: {0.UserId}\nreview/profileName: {0.ProfileName}\n"
    "review/helpfulness: {0.HelpfulnessNumerator}/{0.HelpfulnessDenominator}\nreview/score: {0.Score}.0\n"
    "review/time: {0.Time}\nreview/summary: {0.Summary}\nreview/text: {0.Text}\n\n"
)


def write_downloads(sample, folder):
    import numpy as np
    import pandas as pd

    reviews = pd.read_csv(sample, dtype=str, keep_default_na=False)
    numbers = np.arange(ROWS) % round(ROWS * (1 - REPEATED_SHARE))
    full = reviews.iloc[numbers % len(reviews)].reset_index(drop=True)
    full = full.assign(Id=full.index + 1, Text=full["Text"] + " #" + pd.Series(numbers).astype(str))
    full.to_csv(folder / "Reviews.csv", index=False)
    with (folder / "finefoods.txt").open("w", encoding="latin-1", errors="replace") as file:
        file.writelines(map(SNAP_RECORD.format, full.itertuples()))


def measure(path):
    started = time.perf_counter()
    command = [sys.executable, "-m", "tipmi_cli", "prepare", "food", "--reviews", path, "--work", f"{path}-work"]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit(f"Preparing {path.name} failed.")
    print(
        f"{path.name}, {path.stat().st_size / 1e6:.0f} MB: {time.perf_counter() - started:.1f} s, "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 2**20:.2f} GB at most"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    sample = min(parser.parse_args().folder.glob("Reviews.csv*"))
    with TemporaryDirectory() as scratch:
        # In a process of its own, because a child's peak memory starts from its parent's.
        writer = multiprocessing.Process(target=write_downloads, args=(sample, Path(scratch)))
        writer.start()
        writer.join()
        for name in ("Reviews.csv", "finefoods.txt"):
            measure(Path(scratch) / name)
