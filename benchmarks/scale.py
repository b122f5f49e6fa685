"""Time and memory of prepare, one epoch of small-cnn and predict, as the number of images grows. Linux only.

    python benchmarks/scale.py [--counts 10000,100000] [--size 128] [--scratch FOLDER] [--coco]

The images are distinct, made-up JPEGs of 160 x 160 pixels. 100,000 need about 6 GB in the scratch folder. Memory is
the peak of a process's anonymous pages, sampled every 20 ms, so the page cache and mapped files do not count.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from tipmi_cli.parallel import in_threads

SIDE = 160


def write_images(root, count):
    def write(number):
        coarse = np.random.default_rng(number).integers(0, 200, (10, 10, 3), np.uint8) + 50 * (number % 2)
        name = f"images/{number // 1000:03}/{number:06}.jpg"
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(coarse).resize((SIDE, SIDE), Image.Resampling.BILINEAR).save(root / name)
        return f"{name},{number % 2}\n"

    (root / "table.csv").write_text("image,label\n" + "".join(in_threads(write, range(count))))


def write_outlines(root, count):
    """A COCO file with a polygon of 40 corners in each image."""
    random, turns = np.random.default_rng(0), np.exp(2j * np.pi * np.arange(40) / 40)
    rims = ((1 + 1j) * SIDE / 2 + random.uniform(30, 60, (count, len(turns))) * turns).view(float).round(2).tolist()
    images = [{"id": at, "file_name": f"{at:06}.jpg", "width": SIDE, "height": SIDE} for at in range(count)]
    annotations = [{"image_id": at, "category_id": 1, "segmentation": [rim]} for at, rim in enumerate(rims)]
    (root / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations}))


def measure(root, *arguments):
    """Wall seconds and peak anonymous megabytes of one command."""
    started, peak = time.perf_counter(), 0
    with (root / "log").open("w") as log:
        process = subprocess.Popen([sys.executable, "-m", "tipmi_cli", *arguments], cwd=root, stdout=log, stderr=log)
    while process.poll() is None:
        if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = max(peak, int(found[1]))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit((root / "log").read_text())
    return time.perf_counter() - started, peak / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--counts", default="10000,100000")
    parser.add_argument("--size", default="128")
    parser.add_argument("--scratch", type=Path)
    parser.add_argument("--coco", action="store_true", help="only prepare, with an outline for each image")
    options = parser.parse_args()
    stages = {
        "prepare": f"prepare custom --table table.csv --input image --label label --size {options.size}",
        "epoch": "baseline l2 --model small-cnn --epochs 1",
        "predict": "predict l2 images --out predictions.csv",
    }
    if options.coco:
        stages = {"prepare": f"{stages['prepare']} --masks coco.json"}
    print(f"{'stage':<8}{'images':>9}{'seconds':>9}{'ms/image':>10}{'peak MB':>9}")
    for count in map(int, options.counts.split(",")):
        with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
            write_images(Path(scratch), count)
            if options.coco:
                write_outlines(Path(scratch), count)
            for stage, command in stages.items():
                seconds, peak = measure(Path(scratch), *command.split(), "--work", "work")
                print(f"{stage:<8}{count:>9,}{seconds:>9.1f}{1000 * seconds / count:>10.2f}{peak:>9.0f}", flush=True)


if __name__ == "__main__":
    main()
