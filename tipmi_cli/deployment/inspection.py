"""`inspect`: what a workspace holds, to check before training."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from tipmi_cli.artifacts.manifest import Damaged, has_manifest
from tipmi_cli.artifacts.workspace import Workspace
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.splits import SPLITS
from tipmi_cli.deployment.samples import choose_samples, write_samples, write_sheet
from tipmi_cli.deployment.status import Status, statuses
from tipmi_cli.errors import UserError, some
from tipmi_cli.progress import say

DEFAULT_COUNT = 16
SHEET_FILE = "contact-sheet.png"
SITE_NAMES = ("site", "hospital", "centre", "center", "clinic", "scanner")
MAX_PRINTED_ROWS = 60


def inspect(
    work: Path, by: Sequence[str] = (), samples: Path | None = None, count: int | None = None
) -> dict[str, Any]:
    """Write the samples and the contact sheet, and return the facts in a form that JSON can hold."""
    workspace = Workspace(work)
    try:
        dataset = Dataset(workspace.dataset) if has_manifest(workspace.dataset) else None
        found = statuses(workspace, dataset)
    except Damaged as error:
        dataset, found = None, [Status("dataset", "dataset", "damaged", str(error))]
    artifacts = [asdict(status) for status in found]
    report: dict[str, Any] = {"artifacts": artifacts, "dataset": None, "contact_sheet": None}
    if dataset is None:
        if not artifacts or by or samples or count:
            raise UserError(f"There is no dataset in {work}. Run `tipmi prepare` first, or pass another --work.")
        return report
    if count and samples is None and dataset.input["kind"] != "image":
        raise UserError("--count says how many examples --samples DIR gets. Pass both.")
    report["dataset"] = _facts(dataset, by)
    positions = choose_samples(dataset, count or DEFAULT_COUNT)
    if samples is not None:
        write_samples(dataset, positions, samples)
        say(f"Wrote {len(positions):,} examples to {samples}.")
    if dataset.input["kind"] == "image":
        try:
            write_sheet(dataset, positions, work / SHEET_FILE)
            report["contact_sheet"] = str(work / SHEET_FILE)
        except OSError as error:  # A colleague's workspace can be inspected without the right to write there.
            say(f"No contact sheet was written in {work}: {error.strerror}.")
    return report


def print_report(report: dict[str, Any]) -> None:
    _print_table("Artifacts", report["artifacts"])
    if facts := report["dataset"]:
        print(f"\nInput: {facts['input']}. Mediator: {facts['mediator'] or 'none'}.", end=" ")
        print(f"Positive class: {facts['classes'][1]}." if len(facts["classes"]) == 2 else "")
        _print_table("\nRows by class", facts["class_counts"])
        _print_table("\nGroups, which are never split", facts["group_counts"])
        names = some(f"{slot} is {shortcut['name']}" for slot, shortcut in facts["shortcuts"].items())
        _print_table(f"\nRows by class and shortcut ({names})", facts["shortcut_counts"])
        for column, records in facts["mediator_coverage"].items():
            _print_table(f"\nMediator coverage by {column}", records)
    if report["contact_sheet"]:
        print(f"\nContact sheet: {report['contact_sheet']}")


def _facts(dataset: Dataset, by: Sequence[str]) -> dict[str, Any]:
    rows = dataset.rows.assign(**{"class": pd.Categorical.from_codes(dataset.rows["label"], dataset.classes)})
    for slot, shortcut in dataset.slots.items():
        rows[slot] = pd.Categorical.from_codes(rows[slot], shortcut.values)
    sizes = rows.groupby(["split", "group"]).size().groupby("split")
    groups = sizes.agg(groups="size", rows="sum", largest="max").reindex(list(SPLITS), fill_value=0)
    if by and dataset.mediator is None:
        raise UserError("--by breaks down the mediator's coverage, and this dataset has no mediator.")
    coverage = {}
    if dataset.mediator is not None:
        coverage["class"] = _coverage(rows, ["class"])
        for name in _sites(dataset, by):
            coverage[f"{name} and class"] = _coverage(rows.assign(value=dataset.column(name)), ["value", "class"])
    return {
        "rows": len(rows),
        "classes": dataset.classes,
        "input": dataset.input["kind"],
        "mediator": dataset.mediator and dataset.mediator["kind"],
        "shortcuts": {slot: asdict(shortcut) for slot, shortcut in dataset.slots.items()},
        "class_counts": _by_split(rows, ["class"]),
        "group_counts": groups.reset_index().to_dict("records"),
        "shortcut_counts": _by_split(rows, ["class", *dataset.slots]) if dataset.slots else [],
        "mediator_coverage": coverage,
    }


def _sites(dataset: Dataset, by: Sequence[str]) -> list[str]:
    """The observed shortcuts, the column that was held out, those named like a site, and those asked for."""
    observed = [shortcut.name for shortcut in dataset.shortcuts if not shortcut.injected]
    held_out = dataset.manifest.settings.get("hold_out")
    named = [name for name in dataset.columns if name.casefold() in SITE_NAMES or name == held_out]
    return list({name.casefold(): name for name in (*by, *observed, *named)}.values())


def _by_split(rows: pd.DataFrame, keys: list[str]) -> list[dict[str, Any]]:
    """Empty cells are kept: they are what there is to find."""
    counts = pd.DataFrame({split: rows["split"] == split for split in SPLITS})
    return counts.groupby([rows[key] for key in keys], observed=False).sum().reset_index().to_dict("records")


def _coverage(rows: pd.DataFrame, keys: list[str]) -> list[dict[str, Any]]:
    train, has = rows["split"] == "train", rows["has_mediator"]
    counts = pd.DataFrame({"rows": 1, "with_mediator": has, "train": train, "train_with_mediator": train & has})
    return counts.groupby([rows[key] for key in keys], observed=True).sum().reset_index().to_dict("records")


def _print_table(title: str, records: list[dict[str, Any]]) -> None:
    if not records:
        return
    print(title)
    lines = [list(records[0]), *(list(record.values()) for record in records[:MAX_PRINTED_ROWS])]
    cells = [[f"{cell:,}" if isinstance(cell, int) else " ".join(cell.split()) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [">" if isinstance(cell, int) else "<" for cell in lines[1]]
    for line in cells:
        padded = (f"{cell:{align}{width}}" for cell, align, width in zip(line, aligns, widths, strict=True))
        print("  " + "  ".join(padded).rstrip())
    if len(records) > MAX_PRINTED_ROWS:
        print(f"  and {len(records) - MAX_PRINTED_ROWS:,} more, which --json shows")
