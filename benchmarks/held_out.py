"""The four benchmark datasets, each with a fixed quarter of its groups set aside for reporting."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tipmi_cli.data.examples import Examples, Source
from tipmi_cli.data.splits import divide_groups
from tipmi_cli.sources.specs import CustomSpec, DigitsSpec, FoodSpec

DATASETS = ("digits", "animals", "food", "ultrasound")
SIZES = {"animals": 64, "ultrasound": 96}
MEASUREMENTS = "area_px perimeter_px width_px height_px circularity solidity convexity extent eccentricity radius_cv"
SET_ASIDE_SEED = 2027
EXPOSURE_CURVE = (255 * np.linspace(0, 1, 256) ** 0.6).round().astype(np.uint8)


def whole_source(name: str, data: Path) -> Source:
    if name == "digits":
        return DigitsSpec().source()
    if name == "food":
        return FoodSpec(reviews=str(data / "food" / "Reviews.csv.gz")).source()
    common = {"table": data / name / f"{name}.csv", "input": "image", "size": SIZES[name], "fit": "stretch"}
    if name == "animals":
        spec = CustomSpec(**common, label="habitat", mediator="mask", backgrounds=data / "backgrounds")
        return replace(spec.source(), shortcuts=("background", "squares"))
    spec = CustomSpec(**common, label="diagnosis", mediator=MEASUREMENTS.split(), group="lesion")
    return replace(spec.source(), shortcuts=("black-box", "white-box"))


def benchmark_source(name: str, data: Path, tuning: bool) -> Source:
    """The test rows are the quarter set aside. For `tuning` that quarter is never scored, and other rows stand in."""
    source = whole_source(name, data)

    def decode(folder: Path, scratch: Path) -> Examples:
        examples = source.decode(folder, scratch)
        table = examples.table
        groups = table["group" if "group" in table else "id"].to_numpy()
        part = divide_groups(
            groups, table["label"].to_numpy(), [0.25, 0.15, 0.6], np.random.default_rng(SET_ASIDE_SEED)
        )
        test = part <= (1 if tuning else 0)
        return replace(examples, table=table.assign(split=np.where(test, "test", "train"), scored=part == int(tuning)))

    return replace(source, decode=decode, settings=source.settings | {"tuning": tuning}, recipe="quick")


def with_scanners(source: Source, correlation: float, seed: int) -> Source:
    """Adds an observed shortcut: a second scanner with a brighter curve, which takes most of the positive class."""

    def decode(folder: Path, scratch: Path) -> Examples:
        examples = source.decode(folder, scratch)
        labels, test = examples.table["label"].to_numpy(), examples.table["split"] == "test"
        agrees = np.random.default_rng(seed).random(len(labels)) < np.where(test, 0.5, correlation)
        bright = agrees == (labels == 1)
        images = np.load(folder / "input.npy", "r+")
        images[bright] = EXPOSURE_CURVE[images[bright]]
        return replace(examples, observed={"scanner": list(np.where(bright, "second", "first"))})

    return replace(source, decode=decode, settings=source.settings | {"scanners": [correlation, seed]})
