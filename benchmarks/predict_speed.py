"""`tipmi predict` against a plain DataLoader loop, with the same weights on the same JPEGs.

    python benchmarks/predict_speed.py JPEG_FOLDER [--count 5000] [--size 224] [--model timm/resnet18.a1_in1k]

The folder's JPEGs are copied as they are, in a cycle, until there are enough. Each side is timed as a whole process,
start-up included, on the same device. The reference has a worker for each CPU and works in float32; tipmi is timed
with its default precision and in float32, so that the share of bf16 shows.
"""

import argparse
import itertools
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tipmi_cli.parallel import cpu_count

TIPMI = (sys.executable, "-m", "tipmi_cli")
TRAINING_ROWS = 100

REFERENCE = """
import sys
from pathlib import Path
import numpy as np, timm, torch
from safetensors.torch import load_file
from torchvision import datasets, transforms

run, folder, out, size, workers = sys.argv[1:]
device = "cuda" if torch.cuda.is_available() else "cpu"
weights = load_file(Path(run) / "model.safetensors")
body = timm.create_model(f"local-dir:{run}", pretrained=False, num_classes=0)
body.load_state_dict({name[11:]: value for name, value in weights.items() if name.startswith("body.model.")})
head = torch.nn.Linear(body.head_hidden_size, 2)
head.load_state_dict({"weight": weights["head.weight"], "bias": weights["head.bias"]})
model = torch.nn.Sequential(body, head).to(device).eval()
normalize = transforms.Normalize(weights["body.mean"].flatten() / 255, weights["body.std"].flatten() / 255)
transform = transforms.Compose([transforms.Resize((int(size), int(size))), transforms.ToTensor(), normalize])
loader = torch.utils.data.DataLoader(datasets.ImageFolder(folder, transform), batch_size=64, num_workers=int(workers))
with torch.no_grad():
    np.savetxt(out, torch.cat([model(images.to(device)).softmax(1)[:, 1].cpu() for images, _ in loader]))
"""


def timed(*command):
    """Wall and CPU seconds."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise SystemExit(done.stderr)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def set_up(root, options):
    """The copies, and a briefly trained run; its labels are arbitrary, since only speed is measured."""
    originals = sorted(path for path in options.folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if len(originals) < TRAINING_ROWS or options.count < TRAINING_ROWS:
        raise SystemExit(f"The folder and --count need at least {TRAINING_ROWS} JPEGs.")
    (root / "images/all").mkdir(parents=True)
    for number, path in enumerate(itertools.islice(itertools.cycle(originals), options.count)):
        shutil.copy(path, root / f"images/all/{number:06}.jpg")
    rows = "".join(f"images/all/{number:06}.jpg,{number % 2}\n" for number in range(TRAINING_ROWS))
    (root / "table.csv").write_text("image,label\n" + rows)
    table = ("--table", root / "table.csv", "--input", "image", "--label", "label")
    timed(*TIPMI, "prepare", "custom", *table, "--size", options.size, "--work", root)
    timed(*TIPMI, "baseline", "l2", "--recipe", "quick", "--model", options.model, "--epochs", 1, "--work", root)
    return root / "runs/l2"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="A timm model.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        run, images, out = set_up(root, options), root / "images", root / "out.csv"
        print(f"{options.count:,} JPEGs at {options.size} px, {options.model}, {cpu_count()} CPUs")
        slow, cpu = timed(sys.executable, "-c", REFERENCE, run, images, out, options.size, cpu_count())
        expected = np.loadtxt(out)
        out.unlink()
        print(f"{'DataLoader loop':<22}{slow:7.1f} s wall {cpu:7.1f} s CPU")
        for precision in ("auto", "fp32"):
            wall, cpu = timed(*TIPMI, "predict", run, images, "--out", out, "--precision", precision)
            gaps = np.abs(np.loadtxt(out, delimiter=",", skiprows=1, usecols=3) - expected)
            print(
                f"{'tipmi predict, ' + precision:<22}{wall:7.1f} s wall {cpu:7.1f} s CPU  {slow / wall:.2f}x  "
                f"scores differ by {gaps.mean():.1e} on average, {gaps.max():.1e} at most"
            )


if __name__ == "__main__":
    main()
