"""`inspect`: what a workspace holds, to check before training."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.graph import Graph, Status
from tipmi_cli.data.splits import SPLITS
from tipmi_cli.deployment.specs import InspectSpec
from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.contact_sheet import write_contact_sheet
from tipmi_cli.modalities.kinds import MODALITIES
from tipmi_cli.notebook import html_view
from tipmi_cli.progress import say
from tipmi_cli.store.fingerprints import bytes_digest
from tipmi_cli.store.manifest import has_manifest
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.store.writing import refuse_to_overwrite

DEFAULT_COUNT = 16
SHEET_FILE = "contact-sheet.png"
SITE_NAMES = ("site", "hospital", "centre", "center", "clinic", "scanner")
MAX_PRINTED_ROWS = 60


@dataclass(frozen=True, repr=False)
class Inspection:
    facts: dict[str, Any]
    """In a form that JSON can hold."""
    as_json: bool = False

    @property
    def artifacts(self) -> pd.DataFrame:
        return pd.DataFrame(self.facts["artifacts"])

    def _repr_html_(self) -> str:
        return html_view("Artifacts", self.artifacts.drop(columns="warnings"), self._warnings())

    def __str__(self) -> str:
        if self.as_json:
            return json.dumps(self.facts, indent=2)
        parts = [_table("Artifacts", self.artifacts.drop(columns="warnings").to_dict("records"))]
        parts.append("\n".join(self._warnings()))
        if facts := self.facts["dataset"]:
            names = some((f"{column} is {it['name']}" for column, it in facts["shortcuts"].items()), 20)
            parts += [
                f"Input: {facts['input']}. Mediator: {facts['mediator'] or 'none'}. {facts['target']}.",
                _table("Rows by class", facts["class_counts"]),
                _table("Groups, which are never split", facts["group_counts"]),
                _table(f"Rows by class and shortcut ({names})", facts["shortcut_counts"]),
                *(_table(f"Mediator coverage by {by}", it) for by, it in facts["mediator_coverage"].items()),
            ]
        parts.append(self.facts["contact_sheet"] and f"Contact sheet: {self.facts['contact_sheet']}")
        return "\n\n".join(filter(None, parts))

    def _warnings(self) -> list[str]:
        found = (Status(**record | {"status": "ok"}) for record in self.facts["artifacts"])
        return [f"Warning: {finding}" for status in found for finding in status.findings()]


def inspect(spec: InspectSpec) -> Inspection:
    """Also writes the samples and the contact sheet."""
    graph = Graph(Workspace(spec.work))
    report: dict[str, Any] = {"artifacts": list(map(asdict, graph.walk())), "dataset": None, "contact_sheet": None}
    whole = has_manifest(graph.workspace.dataset) and graph.dataset_status.status != "damaged"
    if not whole and report["artifacts"] and not (spec.by or spec.samples or spec.count):
        return Inspection(report, spec.json_)
    dataset = graph.dataset
    report["dataset"] = _facts(dataset, spec.by)
    positions, in_pictures = choose_samples(dataset, spec.count or DEFAULT_COUNT), dataset.modality.read_as == "image"
    if spec.samples is not None:
        write_samples(dataset, positions, spec.samples)
        say(f"Wrote {len(positions):,} examples to {spec.samples}.")
    elif spec.count and not in_pictures:
        raise UserError("--count says how many examples --samples DIR gets. Pass both.")
    if in_pictures:
        try:
            _write_sheet(dataset, positions[:SHEET_EXAMPLES], spec.work / SHEET_FILE)
            report["contact_sheet"] = str(spec.work / SHEET_FILE)
        except OSError as error:  # A colleague's workspace can be inspected without the right to write there.
            say(f"No contact sheet was written in {spec.work}: {error.strerror}.")
    return Inspection(report, spec.json_)


def _facts(dataset: Dataset, by: Sequence[str]) -> dict[str, Any]:
    rows = dataset.rows.assign(**{"class": pd.Categorical.from_codes(dataset.rows["label"], dataset.classes)})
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
        "target": str(dataset.target),
        "classes": dataset.classes,
        "input": dataset.input["kind"],
        "mediator": " and ".join(dataset.mediator_kinds.values()) or None,
        "shortcuts": {column: asdict(shortcut) for column, shortcut in dataset.shortcuts.items()},
        "class_counts": dataset.counts().to_dict("records"),
        "group_counts": groups.reset_index().to_dict("records"),
        "shortcut_counts": dataset.counts(*dataset.shortcuts).to_dict("records") if dataset.shortcuts else [],
        "mediator_coverage": coverage,
    }


def _sites(dataset: Dataset, by: Sequence[str]) -> list[str]:
    """The observed shortcuts, the column that was held out, those named like a site, and those asked for."""
    observed = [shortcut.name for shortcut in dataset.shortcuts.values() if not shortcut.injected]
    held_out = dataset.manifest.settings.get("hold_out")
    named = [name for name in dataset.columns if name.casefold() in SITE_NAMES or name == held_out]
    return list({name.casefold(): name for name in (*by, *observed, *named)}.values())


def _coverage(rows: pd.DataFrame, keys: list[str]) -> list[dict[str, Any]]:
    train, has = rows["split"] == "train", rows["has_mediator"]
    counts = pd.DataFrame({"rows": 1, "with_mediator": has, "train": train, "train_with_mediator": train & has})
    return counts.groupby([rows[key] for key in keys], observed=True).sum().reset_index().to_dict("records")


SHEET_EXAMPLES = 32
SAMPLE_SIGNATURE = "tipmi inspect --samples"
MAX_NAME_BYTES = 200


def choose_samples(dataset: Dataset, count: int) -> np.ndarray:
    """The positions of random rows, taken from the classes in turn."""
    labels = dataset.rows["label"].sample(frac=1, random_state=0)
    return labels.groupby(labels).cumcount().sort_values(kind="stable").index.to_numpy()[:count]


def write_samples(dataset: Dataset, positions: np.ndarray, folder: Path) -> None:
    """A sample replaces an earlier one, but no file of the user's with the same name."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, (suffix, content) in zip(dataset.rows["id"].iloc[positions], _samples(dataset, positions), strict=True):
        path = folder / f"{_file_stem(name)}{suffix}"
        if not path.is_file() or path.read_bytes() != content:
            refuse_to_overwrite(path, lambda it: SAMPLE_SIGNATURE.encode() in it.read_bytes(), "pass another --samples")
            path.write_bytes(content)


def _samples(dataset: Dataset, positions: np.ndarray) -> Iterator[tuple[str, bytes]]:
    signed = PngInfo()
    signed.add_text("Software", SAMPLE_SIGNATURE)
    for batch in np.array_split(positions, len(positions) // SHEET_EXAMPLES + 1):
        for sample in dataset.modality.show(dataset.inputs(batch), dataset.input["preprocessing"]):
            if isinstance(sample, str):
                yield ".txt", sample.encode()
            else:
                Image.fromarray(sample).save(file := BytesIO(), "png", compress_level=1, pnginfo=signed)
                yield ".png", file.getvalue()


def _write_sheet(dataset: Dataset, positions: np.ndarray, path: Path) -> None:
    """Each input is followed by its mediator, if that is a picture, as the teachers see it."""
    rows = dataset.rows.iloc[positions]
    tiles: list[Any] = [dataset.modality.show(dataset.inputs(positions), {})]
    captions = [[f"{dataset.classes[label]}, {name}" for label, name in zip(rows["label"], rows["id"], strict=True)]]
    if dataset.mediator and MODALITIES[dataset.mediator_kind].read_as == dataset.modality.read_as:
        tiles.append(dataset.modality.show(dataset.mediators(positions), {}))
        captions.append(["its mediator" if present else "no mediator" for present in dataset.has_part()[positions]])
    write_contact_sheet(list(chain(*zip(*tiles, strict=True))), list(chain(*zip(*captions, strict=True))), path)


def _table(title: str, records: list[dict[str, Any]]) -> str:
    if not records:
        return ""
    lines = [list(records[0]), *(list(record.values()) for record in records[:MAX_PRINTED_ROWS])]
    cells = [[f"{cell:,}" if isinstance(cell, int) else " ".join(cell.split()) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{'>' if isinstance(cell, int) else '<'}{width}" for cell, width in zip(lines[1], widths, strict=True)]
    shown = ["  " + "  ".join(map(format, line, formats, strict=True)).rstrip() for line in cells]
    rest = len(records) - MAX_PRINTED_ROWS
    return "\n".join([title, *shown, *[f"  and {rest:,} more, which --json shows"] * (rest > 0)])


def _file_stem(name: str) -> str:
    """An id is the user's text, so what would make it a path or a hidden file is percent-encoded."""
    stem = re.sub(r'^\.|[\x00-\x1f/\\:*?"<>|%]', lambda found: quote(found[0], safe="").replace(".", "%2E"), name)
    return stem if len(stem.encode()) <= MAX_NAME_BYTES else f"{stem[:40]}-{bytes_digest(name.encode())}"
