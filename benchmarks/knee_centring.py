"""How often the joint lands within 10% of the crop's centre, on films composed from real knee crops.

    python benchmarks/knee_centring.py KNEES_FOLDER [--part tuning] [--sheet sheet.png]

KNEES_FOLDER holds square JPEGs that are centred on the joint. In name order, the even ones are for tuning and the
odd ones for reporting, each part with a seed of its own. The true joint is the centre of the pasted crop.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from tipmi_cli.modalities.contact_sheet import write_contact_sheet
from tipmi_cli.modalities.dicom import Film
from tipmi_cli.modalities.shades import PERCENTILES
from tipmi_cli.sources.koa.films import CROP_MM, SIDES, USUAL_X, USUAL_Y, cut_knees

# Rows, columns and millimetres per pixel, from OAI's smallest film to its largest.
SHAPES = [(1596, 1680, 0.2), (1760, 2140, 0.2), (2048, 2494, 0.17), (2320, 2828, 0.15), (3560, 4864, 0.1)]
TALL_SHAPE, TALL_SHARE = (2494, 2048, 0.17), 0.04
GRID_MM = 0.5
TOLERANCE = 0.1


def load_crops(folder, part):
    paths = sorted(folder.glob("*.jpg"))[part == "report" :: 2]
    if not paths:
        raise SystemExit(f"{folder} holds too few .jpg files.")
    return [Image.open(path).convert("L") for path in paths]


def draw_position(usual, rng):
    """From two half-normals with the given 1st, 50th and 99th percentiles."""
    low, median, high = usual
    score = rng.normal() / 2.326
    return median + score * (high - median if score > 0 else median - low)


def add_leg(film, crop, centre, rng):
    """A tilted leg with a shaft, and the knee faded into it at a random scale and contrast."""
    y = (np.arange(film.shape[0], dtype=np.float32)[:, None] * GRID_MM) - centre[1]
    x = (np.arange(film.shape[1], dtype=np.float32)[None] * GRID_MM) - centre[0]
    tilt, side_mm = rng.uniform(-6, 6), rng.uniform(90, 130)
    across = x - y * np.tan(np.radians(tilt), dtype=np.float32)
    radius = side_mm * rng.uniform(0.58, 0.7) - 0.06 * y
    flesh = np.sqrt(np.clip(1 - ((across - rng.uniform(-8, 8)) / radius) ** 2, 0, 1)) * (0.4 - 0.0005 * y)
    shaft = 16 + 0.26 * side_mm * np.exp(-((y / (0.55 * side_mm)) ** 2))
    leg = flesh + 0.3 * np.clip((shaft - np.abs(across)) / 3, 0, 1) * (0.7 + 0.3 * (across / shaft) ** 2)

    pixels = round(side_mm / GRID_MM)
    crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else crop
    knee = np.asarray(crop.resize((pixels, pixels)), dtype=np.float32) / 255
    # The crops were contrast-enhanced, so most are flattened again.
    knee = 0.55 + (knee - knee.mean()) * rng.uniform(0.3, 0.9)
    edge = np.clip(np.minimum(np.arange(pixels), np.arange(pixels)[::-1]) * GRID_MM / 6, 0, 1)
    corner = tuple(round(value / GRID_MM - pixels / 2) for value in centre)
    layers = []
    for layer in (knee, np.outer(edge, edge)):
        canvas = Image.new("F", film.shape[::-1])
        canvas.paste(Image.fromarray(layer.astype(np.float32)).rotate(tilt, Image.Resampling.BILINEAR), corner)
        layers.append(np.asarray(canvas))
    np.maximum(film, leg * (1 - layers[1]) + layers[0] * layers[1], out=film)


def add_clutter(film, rng):
    """The positioning frame's beads and bar, a lead marker, uneven exposure, and white collimator edges."""
    rows, columns = film.shape
    for row in range(rows // 5, 4 * rows // 5, 24):
        for column in (columns // 2 - 12, columns // 2 + 12):
            film[row : row + 5, column : column + 5] = 1
    row = int(rng.uniform(0.1, 0.9) * rows)
    film[row : row + int(rng.integers(8, 30))] += rng.uniform(0, 0.06)
    row, column = int(rng.uniform(0.05, 0.9) * rows), int(rng.choice([0.04, 0.92]) * columns)
    for stroke in (0, 12, 24):
        film[row + stroke : row + stroke + 5, column : column + 22] = 1
    film *= np.linspace(*rng.uniform(0.75, 1.1, 2), columns, dtype=np.float32)
    if rng.random() < 0.4:
        film[: int(rng.uniform(0.02, 0.18) * rows)] = film[int(rng.uniform(0.88, 0.98) * rows) :] = 1
    film += rng.normal(0, rng.uniform(0.003, 0.02), film.shape)


def compose(crops, shape, rng):
    """A 12-bit film, and each joint's centre as fractions of its width and height."""
    rows, columns, spacing = shape
    film = np.full((round(rows * spacing / GRID_MM), round(columns * spacing / GRID_MM)), 0.05, np.float32)
    level, joints = draw_position(USUAL_Y, rng), {}
    for side in SIDES:
        joints[side] = x, y = draw_position(USUAL_X[side], rng), level + rng.normal(0, 0.01)
        add_leg(film, crops[rng.integers(len(crops))], (x * columns * spacing, y * rows * spacing), rng)
    add_clutter(film, rng)
    film = Image.fromarray(np.clip(film, 0, 1) * 4095).resize((columns, rows), Image.Resampling.BILINEAR)
    return np.asarray(film).astype(np.uint16), joints


def composed_films(crops, count, rng):
    """Films as the DICOM reader returns them, each with its joints."""
    for _ in range(count):
        shape = TALL_SHAPE if rng.random() < TALL_SHARE else SHAPES[rng.integers(len(SHAPES))]
        values, joints = compose(crops, shape, rng)
        grey = np.interp(np.arange(4096), np.percentile(values[::8, ::8], PERCENTILES), (0, 255)).astype(np.uint8)
        yield Film(grey[values], (shape[2], shape[2])), joints


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("knees", type=Path)
    parser.add_argument("--part", choices=["tuning", "report"], default="report")
    parser.add_argument("--films", type=int, default=200)
    parser.add_argument("--sheet", type=Path, help="write the 32 worst crops here")
    options = parser.parse_args()
    crops, rng = load_crops(options.knees, options.part), np.random.default_rng(int(options.part == "report"))

    errors, unsearched, images = [], [], []
    for film, joints in composed_films(crops, options.films, rng):
        scale = np.array(film.pixels.shape[::-1]) * film.spacing[0] / CROP_MM
        for side, knee in cut_knees(film, 160).items():
            errors.append(np.hypot(*(np.subtract((knee.joint.x, knee.joint.y), joints[side]) * scale)))
            unsearched.append(np.hypot(*(np.subtract((USUAL_X[side][1], USUAL_Y[1]), joints[side]) * scale)))
            images.append(knee.pixels)
    print(f"{len(errors)} knees from {len(crops)} crops ({options.part}); distances as shares of the crop's side")
    for name, values in (("centring", errors), ("median position", unsearched)):
        within = np.mean(np.array(values) <= TOLERANCE)
        print(f"{name}: {within:.1%} within {TOLERANCE:.0%}, median distance {np.median(values):.1%}")
    if options.sheet:
        worst = np.argsort(errors)[::-1][:32]
        write_contact_sheet([images[i] for i in worst], [f"{errors[i]:.1%}" for i in worst], options.sheet)


if __name__ == "__main__":
    main()
