"""A small study as a user would keep it: a table with images, masks, notes and measurements beside it."""

import numpy as np
import pandas as pd
from PIL import Image

COLUMNS = {"image": "image", "mask": "mask", "text": "note", "numbers": "width,smoker"}


def write_study(folder, rows=40, visits=1):
    """Writes `study.csv` and its files, and returns the table. Each patient has `visits` rows."""
    random = np.random.default_rng(0)
    (folder / "scans").mkdir(parents=True)
    records = []
    for row in range(rows):
        sick = row % 2
        mask = np.zeros((24, 32), np.uint8)
        mask[4 : 10 + 10 * sick, row % 9 : row % 9 + 12] = 1
        image = random.integers(0, 120, (24, 32, 3), np.uint8) + 120 * mask[..., None]
        Image.fromarray(image).save(folder / f"scans/{row:03}.jpg")
        Image.fromarray(mask).save(folder / f"scans/{row:03}_mask.png")
        records.append(
            {
                "id": f"{row:03}",
                "image": f"scans/{row:03}.jpg",
                "mask": f"scans/{row:03}_mask.png",
                "note": f"the {'large' if sick else 'small'} spot, seen on day {row}",
                "width": f"{sick + random.random():.2f}",
                "smoker": ["no", "yes", "former"][row % 3],
                "finding": "Mass" if sick else "None",
                "patient": f"p{row // visits}",
                "site": "north" if row < 0.7 * rows else "south",
            }
        )
    table = pd.DataFrame(records)
    table.to_csv(folder / "study.csv", index=False)
    return table
