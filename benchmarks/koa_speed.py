"""Films a second and peak memory of `tipmi prepare koa`, start-up included.

    python benchmarks/koa_speed.py KNEES_FOLDER [--layout zipped] [--keep FOLDER]

Composes 200 films of 2,500 x 2,000 (2 GB) from the crops in KNEES_FOLDER, with invented readings. They have just been
written, so they are probably read from the page cache and the disk's speed is left out.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from knee_centring import compose, load_crops

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oai_files import Participant, dicom, write_images, write_tables

SHAPE = (2000, 2500, 0.17)


def participants(crops, count):
    """One at a time, so that only one film is in memory."""
    rng = np.random.default_rng(0)
    for number in range(count):
        person = Participant(number, {"right": number % 5, "left": (number + 3) % 5})
        person.films = {person.series: dicom(compose(crops, SHAPE, rng)[0], PixelSpacing=[SHAPE[2]] * 2)}
        yield person


def write_download(root, crops, count, layout):
    people = []
    for person in participants(crops, count):
        write_images(root, [person], layout)
        person.films = {}
        people.append(person)
    write_tables(root, people)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("knees", type=Path)
    parser.add_argument("--films", type=int, default=200)
    parser.add_argument("--layout", choices=["unpacked", "zipped", "nda"], default="unpacked")
    parser.add_argument("--keep", type=Path, help="a new folder for the download and the workspace")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = options.keep or Path(temporary)
        (root / "oai").mkdir(parents=True)
        write_download(root / "oai", load_crops(options.knees, "report"), options.films, options.layout)
        os.sync()
        command = [sys.executable, "-m", "tipmi_cli", "prepare", "koa", "--oai-dir", root / "oai"]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen([*command, "--work", root / "work"]).pid, 0)
        seconds = time.perf_counter() - started
    if status:
        raise SystemExit("`prepare koa` failed.")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        f"{options.films} films, {options.layout}: {seconds:.1f} s, {options.films / seconds:.1f} films a second, "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, peak memory {peak:.0f} MB"
    )


if __name__ == "__main__":
    main()
