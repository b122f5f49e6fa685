"""The cases of `unseen_shortcuts.py`, divided once into those to develop a method on and those to report.

Development cases never score the quarter of a dataset that is set aside. The report set has other painted kinds and
other datasets, except for the skin sources and the reviews' drinks, which earlier trials have met on other rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from zlib import crc32

import numpy as np
import painted_kinds as kinds
import pandas as pd
from PIL import Image
from real_tables import MEDIATORS, real_table

from tipmi_cli.data.shortcuts import draw_values
from tipmi_cli.data.splits import sample_groups

SIDE = 112
ROWS = {"skin": 1500, "animals": 1500, "ultrasound": None, "reviews": 3000}
TOPICS = {"drinks": r"\b(?:coffee|teas?|drinks?|soda|juice)\b", "pets": r"\b(?:dogs?|cats?|puppy|kitten|pets?)\b"}
HEART_INPUT = "age,sex,cp,trestbps,chol,fbs,restecg,thalch,exang,oldpeak,slope,ca,thal"


@dataclass(frozen=True)
class Draw:
    data: Path
    scratch: Path
    seed: int
    tie: float
    tuning: bool


type Case = Callable[[Draw], dict[str, object]]
"""Gives the options of `prepare custom`."""


def _options(table: pd.DataFrame, mediator: str, shortcuts: list[str], **more: object) -> dict[str, object]:
    columns = {"input": "input", "label": "label", "group": "group", "split": "split"}
    return columns | {"table": table, "mediator": mediator, "shortcut_column": shortcuts} | more


def painted(dataset: str, *changes: Callable) -> Case:
    """Each change agrees with the label in the tie's share of the training rows. A test row comes in every version."""

    def case(draw: Draw) -> dict[str, object]:
        table = real_table(dataset, draw.data, draw.seed, ROWS[dataset], draw.tuning)
        names, test = [change.__name__ for change in changes], table["split"] == "test"
        random = np.random.default_rng(draw.seed)
        tied = table[~test].assign(**{name: draw_values(table[~test], draw.tie, random) for name in names})
        versions = [
            table[test].assign(**dict(zip(names, on, strict=True))) for on in product((0, 1), repeat=len(names))
        ]
        table = pd.concat([tied, *versions], ignore_index=True)
        rows, folder = table.to_dict("records"), None if dataset == "reviews" else draw.scratch
        for column in ["input", *["mask"] * (MEDIATORS[dataset] == "mask")]:
            own = [it for it in changes if column == "input" or it in kinds.MOVE_THE_MASK]
            table[column] = [_changed(row, column, [it for it in own if row[it.__name__]], folder) for row in rows]
        # A change can make two nearly equal inputs equal, and those may not lie in two splits.
        content = table["input"].map(lambda it: crc32(Path(it).read_bytes())) if folder else table["input"]
        table = table[
            ~table["group"].isin(table["group"][table["split"] != table.groupby(content)["split"].transform("first")])
        ]
        return _options(table, MEDIATORS[dataset], names, size=None if dataset == "reviews" else SIDE)

    return case


def _changed(row: dict, column: str, changes: list[Callable], folder: Path | None) -> str:
    """A text, or the path of an image. The row alone seeds a change, so a mask moves with its image."""
    value, name = row[column], Path(row["input"]).name if folder else row["input"]
    if folder:
        path = folder / f"{'-'.join([Path(value).stem, column, *(it.__name__ for it in changes)])}.png"
        if path.exists():
            return str(path)
        value = Image.open(value).convert("RGB" if column == "input" else "L")
        value = value.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    for change in changes:
        value = change(value, np.random.default_rng(crc32(f"{name}{change.__name__}".encode())))
    if folder:
        value.save(path, compress_level=1)
    return str(path) if folder else value


def skin_sources(draw: Draw) -> dict[str, object]:
    table = real_table("skin", draw.data, draw.seed, tuning=draw.tuning)
    table = table[table["source"].isin(["rosendahl", "vidir_modern"])]
    return _options(table, "mask", ["source"], size=SIDE, fit="stretch", correlation=draw.tie)


def topic(name: str) -> Case:
    def case(draw: Draw) -> dict[str, object]:
        table = real_table("reviews", draw.data, draw.seed, tuning=draw.tuning)
        table["topic"] = np.where(table["input"].str.contains(TOPICS[name], case=False), name, "other")
        even = table.sample(frac=1, random_state=draw.seed).groupby(["label", "topic"]).head(ROWS["reviews"] // 3)
        return _options(even.sort_index(), "summary", ["topic"], correlation=draw.tie)

    return case


def heart_hospitals(draw: Draw) -> dict[str, object]:
    """The mediator is what every hospital recorded."""
    table = pd.read_csv(draw.data / "heart/heart.csv").rename(columns={"disease": "label"})
    table["group"] = table.groupby(HEART_INPUT.split(","), dropna=False).ngroup()
    cells = table.groupby(["label", "hospital_risk"]).ngroup().to_numpy()
    test = sample_groups(table["group"].to_numpy(), cells, 0.4, np.random.default_rng(draw.seed))
    table["split"] = np.where(test, "test", "train")
    return _options(table, "age,sex,cp,thalch,exang", ["hospital_risk"], input=HEART_INPUT, correlation=draw.tie)


def skin_devices(draw: Draw) -> dict[str, object]:
    table = real_table("skin", draw.data, draw.seed, tuning=draw.tuning)
    return _options(table.assign(molemax=table["device"] == "molemax"), "mask", ["molemax"], size=SIDE, fit="stretch")


def restaurants(draw: Draw) -> dict[str, object]:
    table = pd.read_csv(draw.data / "restaurants/restaurants.csv")
    return _options(table, "food_words", ["others"], input="text", label="food", group="review")


def movies(file: str) -> Case:
    """Only people's rewrites, which turn the sentiment round, are tested."""

    def case(draw: Draw) -> dict[str, object]:
        table = pd.read_csv(draw.data / "movies" / file).query("split != 'test' or version == 'revised'")
        return _options(table, "edited_phrases", [], input="text", label="sentiment", group="review")

    return case


# A case's tie, or None for data as it comes.
DEVELOPMENT: dict[str, tuple[Case, float | None]] = {
    "ultrasound-noise": (painted("ultrasound", kinds.noise), 0.9),
    "ultrasound-caption": (painted("ultrasound", kinds.caption), 0.75),
    "skin-vignette": (painted("skin", kinds.vignette), 0.9),
    "skin-tilt": (painted("skin", kinds.tilt), 0.75),
    "skin-jpeg-and-caption": (painted("skin", kinds.jpeg, kinds.caption), 0.9),
    "reviews-opener": (painted("reviews", kinds.opener), 0.9),
    "reviews-drinks": (topic("drinks"), 0.9),
    "skin-sources": (skin_sources, 0.9),
}
REPORT: dict[str, tuple[Case, float | None]] = {
    "ultrasound-blur": (painted("ultrasound", kinds.blur), 0.9),
    "ultrasound-banding": (painted("ultrasound", kinds.banding), 0.75),
    "animals-posterised": (painted("animals", kinds.posterised), 0.9),
    "animals-zoom": (painted("animals", kinds.zoom), 0.9),
    "skin-ruler": (painted("skin", kinds.ruler), 0.9),
    "skin-colour-cast": (painted("skin", kinds.colour_cast), 0.75),
    "animals-sharpened-and-ruler": (painted("animals", kinds.sharpened, kinds.ruler), 0.9),
    "reviews-typos": (painted("reviews", kinds.typos), 0.9),
    "reviews-unpunctuated": (painted("reviews", kinds.unpunctuated), 0.75),
    "reviews-drinks": (topic("drinks"), 0.9),
    "reviews-pets": (topic("pets"), 0.9),
    "skin-sources": (skin_sources, 0.9),
    "heart-hospitals": (heart_hospitals, 0.9),
    "skin-devices": (skin_devices, None),
    "restaurants": (restaurants, None),
    "movies": (movies("movies.csv.gz"), None),
    "movies-with-rewrites": (movies("with-rewrites.csv.gz"), None),
}
