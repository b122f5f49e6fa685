"""What became of every knee: counts on the terminal, a row for each in `ledger.csv`, and a sheet of crops."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data.contact_sheet import write_contact_sheet
from tipmi_cli.progress import say

SHEET_KNEES, SHEET_UNCENTRED = 48, 16


def say_ledger(knees: pd.DataFrame) -> dict[str, Any]:
    """Print the counts, and return them for the manifest."""
    kept = knees[knees["dropped"] == ""]
    dropped = {reason: int(count) for reason, count in knees["dropped"].value_counts().items() if reason}
    grades = [int((kept["XRKL"] == grade).sum()) for grade in range(5)]
    without_widths, uncentred = int((~kept["has_mediator"]).sum()), int((~kept["centred"]).sum())
    lines = [
        (len(knees), "knees found in the table of KL grades"),
        *((count, f"dropped: {reason}") for reason, count in dropped.items()),
        (len(kept), f"kept; KL 0 to 4: {', '.join(map(str, grades))}"),
        (grades[2], "of those have KL 2, and are left out of the evaluation"),
        (without_widths, "of those have no joint space widths, and so no mediator"),
        (uncentred, "of those show no clear joint, and are cropped at its usual position"),
    ]
    say("\n".join(f"{count:>7,} {text}" for count, text in lines))
    return {
        "found": len(knees),
        "kept": len(kept),
        "dropped": dropped,
        "kl_grades": grades,
        "without_widths": without_widths,
        "uncentred": uncentred,
    }


def write_ledger(knees: pd.DataFrame, folder: Path) -> None:
    """`folder` already holds `input.npy`, with an image for each kept knee."""
    ledger = knees.assign(kl=knees["XRKL"].round().astype("Int64"))
    ledger[["id", "series", "kl", "has_mediator", "centred", "dropped"]].to_csv(folder / "ledger.csv", index=False)

    kept = ledger[ledger["dropped"] == ""].reset_index(drop=True).sample(frac=1, random_state=0)
    doubtful = kept[~kept["centred"]].head(SHEET_UNCENTRED)
    shown = pd.concat([doubtful, kept[kept["centred"]].head(SHEET_KNEES - len(doubtful)).sort_index()])
    captions = [f"{knee.id} KL {knee.kl}{'' if knee.centred else ' (?)'}" for knee in shown.itertuples()]
    write_contact_sheet(np.load(folder / "input.npy", "r")[shown.index], captions, folder / "contact-sheet.png")
    say("Check the crops in the workspace's dataset/source/contact-sheet.png; ledger.csv beside it lists every knee.")
