"""The real datasets as tables for `prepare custom`. A fixed quarter of each one's groups is set aside for reporting."""

from pathlib import Path

import numpy as np
import pandas as pd

from tipmi_cli.data.splits import sample_groups
from tipmi_cli.sources.food.text import clean_review

MEASUREMENTS = "area_px,perimeter_px,width_px,height_px,circularity,solidity,convexity,extent,eccentricity,radius_cv"
MEDIATORS = {"skin": "mask", "ultrasound": MEASUREMENTS, "animals": "mask", "reviews": "summary"}
SET_ASIDE_SEED = 2027


def whole_table(name: str, data: Path) -> pd.DataFrame:
    """`input`, `label` (0 or 1), `group`, the mediator, and the dataset's other columns."""
    if name == "reviews":
        rows = pd.read_csv(data / "food/Reviews.csv.gz").dropna(subset=["Text", "Summary"])
        table = pd.DataFrame({"input": rows["Text"].map(clean_review), "summary": rows["Summary"]})
        table = table.assign(label=(rows["Score"] >= 4).astype(int), group=rows.index)
        return table[~table["input"].str.casefold().duplicated()].reset_index(drop=True)
    table = pd.read_csv(data / name / f"{name}.csv")
    for column in ("image", "mask"):
        table[column] = [str((data / name / path).resolve()) for path in table[column]]
    labels = table.pop("habitat" if name == "animals" else "diagnosis")
    groups = table.pop("lesion") if "lesion" in table else table.index
    positive = labels.isin(["water", "malignant", "melanoma"])
    return table.rename(columns={"image": "input"}).assign(label=positive.astype(int), group=groups)


def real_table(name: str, data: Path, seed: int, rows: int | None = None, tuning: bool = False) -> pd.DataFrame:
    """With `split`. The seed draws about `rows` rows and the validation rows. `tuning` tests on development rows."""
    table, random = whole_table(name, data), np.random.default_rng(seed)

    def take(share: float, random: np.random.Generator) -> np.ndarray:
        return sample_groups(table["group"].to_numpy(), table["label"].to_numpy(), share, random)

    table["split"] = np.where(take(0.25, np.random.default_rng(SET_ASIDE_SEED)), "test", "train")
    if tuning:
        table = table[table["split"] == "train"]
        table["split"] = np.where(take(0.25, random), "test", "train")
    if rows and rows < len(table):
        groups = table["group"].drop_duplicates().sample(frac=rows / len(table), random_state=seed)
        table = table[table["group"].isin(groups)]
    test, table = table[table["split"] == "test"], table[table["split"] == "train"]
    table["split"] = np.where(take(0.15, random), "val", "train")
    return pd.concat([table, test], ignore_index=True)
