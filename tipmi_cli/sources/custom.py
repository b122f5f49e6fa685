"""A user's own table as a source: an input, a label and perhaps a mediator in each row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data.examples import PROPERTY_PREFIX, Examples, Source, TestRows
from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Column, Kind
from tipmi_cli.modalities.kinds import MODALITIES, decide_kind
from tipmi_cli.modalities.pictures import PictureColumn, Pictures
from tipmi_cli.modalities.squares import Fit, fit_of
from tipmi_cli.progress import say
from tipmi_cli.sources.folders import folder_table
from tipmi_cli.sources.groups import check_patients, given_splits, held_out_splits
from tipmi_cli.sources.images import find_backgrounds, store_backgrounds
from tipmi_cli.sources.specs import CustomSpec
from tipmi_cli.spec import flag
from tipmi_cli.store.fingerprints import bytes_digest
from tipmi_cli.store.manifest import has_manifest, read_manifest
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.tables.cells import Reading, blanked, is_gap, plain, report_errors, report_totals, unified
from tipmi_cli.tables.files import read_table
from tipmi_cli.tables.problems import Problems
from tipmi_cli.tables.records import find_columns
from tipmi_cli.targets.classes import target_of
from tipmi_cli.targets.labels import code_labels

DEFAULT_SIZE = 224
# A spare column with more values than this is free text, whose spelling is left alone.
MAX_SPARE_VALUES = 1000
ROUNDED_ID = r"[0-9](?:[.,][0-9]+)?E\+[0-9]+"
PARTS = ("input", "label", "mediator", "id", "group", "split", "shortcut_column", "hold_out")
"""The options that name columns."""


@dataclass(frozen=True)
class OpenTable:
    cells: pd.DataFrame
    columns: dict[str, Any]
    """The column or columns of each of `PARTS`, as the table spells them."""
    reading: Reading
    kinds: dict[str, Kind]
    """Of the input and, if there is one, the mediator."""


def with_table(spec: CustomSpec) -> CustomSpec:
    """The same request, with a table in place of any --folder."""
    if spec.folder is None:
        return spec
    table = folder_table(spec.folder, spec.masks)
    if "split" in table and spec.test_fold:
        raise UserError(f"{spec.folder} has its own splits, so it cannot take --test-fold.")
    columns = {
        "input": "image",
        "input_kind": "image",
        "label": "label",
        "split": "split" if "split" in table else None,
    }
    columns |= {"mediator": "mask", "mediator_kind": "mask"} if spec.masks else {}
    return spec.changed(folder=None, masks=None, table=table, **columns)


def open_table(spec: CustomSpec) -> OpenTable:
    spec = with_table(spec)
    assert spec.table is not None
    columns = {part: getattr(spec, part) for part in PARTS}
    columns["hold_out"] = spec.hold_out and spec.hold_out.partition("=")[0]
    columns["group"] = None if plain(spec.group or "") == "none" else spec.group
    listed = {part: [it] if isinstance(it, str) else it for part, it in columns.items() if it is not None}
    cells = read_table(spec.table, [name for names in listed.values() for name in names], spec.encoding.lower())
    for part, names in listed.items():
        found = find_columns(cells, names)
        columns[part] = found[0] if isinstance(columns[part], str) else found
        if len(set(found)) < len(found):
            raise UserError(f"{flag(part)} names a column twice: {some(found, 20)}.")
    for part in ("input", "mediator", "shortcut_column"):
        if columns["label"] in columns[part]:
            raise UserError(f"{columns['label']!r} is the label, so it cannot also be in {flag(part)}.")
    decimal = {"point": ".", "comma": ","}.get(spec.decimal or "")
    reading = Reading(decimal, spec.match_case, find_columns(cells, spec.numbers), find_columns(cells, spec.categories))
    stated = {"input": spec.input_kind, "mediator": spec.mediator_kind or ("mask" if spec.mask_values else None)}
    kinds = {role: decide_kind(cells, columns[role], role, stated[role], reading) for role in stated if columns[role]}
    return OpenTable(cells, columns, reading, kinds)


def custom_source(spec: CustomSpec) -> Source:
    folder_of_classes, spec = spec.folder, with_table(spec)
    table = open_table(spec)
    _check_options(spec, table)
    cells, columns, problems = table.cells, table.columns, Problems(table.cells.attrs["file"])
    report_totals(cells, [*columns["input"], *columns["mediator"], columns["label"]], problems)
    held_out = (spec.hold_out or "").partition("=")[2].strip() or None
    rows, classes = _rows(table, spec.positive, held_out, problems)
    read: dict[str, Column] = {}
    for role, kind in table.kinds.items():
        say(f"{role.capitalize()}: {kind}, from {some(columns[role])} (--{role}-kind overrules)")
        read[role], present = MODALITIES[kind].read(cells, columns[role], table.reading, problems)
        if role == "input":
            problems.add_rows(cells.index[~present], f"there is no input in {some(map(repr, columns[role]))}.")
        else:
            rows["has_mediator"] = present
    say(f"{target_of(classes)} (--positive overrules)")
    if "id" not in rows:
        rows.insert(0, "id", _default_ids(cells[columns["input"][0]], read["input"]))
    observed = {name: _values(cells[name], table.reading, problems).tolist() for name in columns["shortcut_column"]}
    in_files = [PictureColumn(role, it.kind == "mask", it.files) for role, it in read.items() if it.files]
    size, fit = spec.size or DEFAULT_SIZE, spec.fit or _default_fit(spec)
    pictures = Pictures(in_files, cells.index.tolist(), size, spec.mask_values, spec.mask_orientation, spec.scale, fit)
    backgrounds = find_backgrounds(spec.backgrounds) if spec.backgrounds else []

    def refuse_problems() -> None:
        pictures.check(problems)
        problems.refuse()

    def check_splits() -> None:
        if not problems and (spec.group is None or columns["group"]):
            check_patients(cells, [name for name in _spare_names(table) if name != columns["group"]], rows)

    def decode(folder: Path, _scratch: Path) -> Examples:
        # Checked only when there is something to build, so that a finished dataset stays up to date.
        if problems:
            refuse_problems()
        spare = _spare(table)
        stored = pictures.store(folder, problems)
        done = read | {role: replace(read[role], preprocessing=it) for role, it in stored.preprocessing.items()}
        values = store_backgrounds(backgrounds, folder, size) if backgrounds else []
        found = rows.drop(columns="split") if held_out else rows
        if stored.originals:
            found = found.join(pd.DataFrame(stored.originals, rows.index).add_prefix(PROPERTY_PREFIX))
            found["input_file"] = [str(file.absolute()) for file in read["input"].files or () if file]
        return Examples(found, classes, done["input"], done.get("mediator"), observed, spare, values, stored.notes)

    if not pictures.all_exist():
        refuse_problems()
    settings = columns | {f"{role}_kind": kind for role, kind in table.kinds.items()}
    settings |= {
        "classes": classes,
        "held_out": held_out,
        "mask_values": sorted(set(spec.mask_values)) if spec.mask_values else None,
        "size": size if in_files else None,
        "backgrounds": np.bincount([value for _, value in backgrounds]).tolist() if backgrounds else None,
    }
    settings |= {"fit": fit} if in_files and fit != "stretch" else {}
    files = [*pictures.files(), *(file for file, _ in backgrounds)]
    testing = TestRows(check_splits, spec.fold, rows["split"].to_numpy() if held_out else None)
    if isinstance(spec.table, Path):
        return Source("custom", settings, [spec.table, *files], decode, "standard", testing=testing)
    # A folder is the same source wherever it lies.
    content = (rows if folder_of_classes else cells).to_csv()
    return Source(
        "custom", settings, files, decode, "standard", contents=bytes_digest(content.encode()), testing=testing
    )


def _default_fit(spec: CustomSpec) -> Fit:
    """A dataset that is there keeps its own, so that its runs stay current."""
    if spec.force or not has_manifest(earlier := Workspace(spec.work).dataset):
        return "pad"
    return fit_of(read_manifest(earlier, "dataset").settings)


def _check_options(spec: CustomSpec, table: OpenTable) -> None:
    """An option that these kinds of value have no use for is refused."""
    kinds, reading = table.kinds, table.reading
    masks = kinds.get("mediator") == "mask"
    of_images = ("images as --input and masks as --mediator", masks and kinds["input"] == "image")
    needs = {
        "mediator_kind": ("--mediator", "mediator" in kinds),
        "mask_values": ("a --mediator of masks", masks),
        "mask_orientation": of_images,
        "backgrounds": of_images,
        "scale": ("images as --input", kinds["input"] == "image"),
        "size": ("images", masks or "image" in kinds.values()),
        "fit": ("images", masks or "image" in kinds.values()),
        "decimal": ("an --input or --mediator of numbers", "numbers" in kinds.values()),
    }
    for name, (needed, met) in needs.items():
        if getattr(spec, name) is not None and not met:
            found = f"the input is {kinds['input']} and the mediator is {kinds.get('mediator', 'not given')}"
            raise UserError(f"{flag(name)} needs {needed}, but {found}.")
    numeric = {name for role, kind in kinds.items() if kind == "numbers" for name in table.columns[role]}
    if both := set(reading.numbers) & set(reading.categories):
        raise UserError(f"--numbers and --categories both name {some(sorted(both))}. Choose one.")
    if idle := {*reading.numbers, *reading.categories} - numeric:
        raise UserError(
            f"--numbers and --categories are for the columns of an --input or --mediator of numbers, which "
            f"{some(sorted(idle))} is not."
        )


def _rows(
    table: OpenTable, positive: str | None, held_out: str | None, problems: Problems
) -> tuple[pd.DataFrame, list[str]]:
    """`Examples.table` and the names of the classes."""
    cells, columns, reading = table.cells, table.columns, table.reading
    labels, classes = code_labels(_values(cells[columns["label"]], reading, problems), positive)
    rows = pd.DataFrame({"label": labels})
    if columns["id"]:
        rows.insert(0, "id", ids := _unrounded(_filled(cells[columns["id"]], problems), problems))
        for row, repeated in ids[ids.duplicated(keep=False) & (ids != "")].items():
            problems.add(row, f"the id {repeated!r} repeats. For rows that belong together, use --group.")
    if columns["group"]:
        rows["group"] = _unrounded(_values(cells[columns["group"]], reading, problems), problems)
    if columns["split"]:
        rows["split"] = given_splits(cells[columns["split"]], problems)
    if held_out:
        rows["split"] = held_out_splits(_values(cells[columns["hold_out"]], reading, problems), held_out)
    return rows, classes


def _spare_names(table: OpenTable) -> list[str]:
    used = {*table.columns["input"], *table.columns["mediator"], table.columns["label"], table.columns["id"]}
    return [name for name in table.cells if name not in used]


def sites_of(spec: CustomSpec) -> list[str]:
    """The values that `spec.hold_out`'s column can take."""
    table = open_table(spec)
    problems = Problems(table.cells.attrs["file"])
    values = _values(table.cells[table.columns["hold_out"]], table.reading, problems)
    problems.refuse()
    return sorted(set(values))


def _spare(table: OpenTable) -> dict[str, Sequence[str]]:
    spare = {}
    for name, cells in table.cells[_spare_names(table)].items():
        is_text = cells.nunique() > MAX_SPARE_VALUES
        spare[name] = (blanked(cells) if is_text else unified(cells, table.reading.match_case, quiet=True)).tolist()
    return spare


def _filled(cells: pd.Series, problems: Problems) -> pd.Series:
    """A column that every row needs, with "" in the rows that are reported to lack it."""
    gaps, spoiled = is_gap(cells), report_errors(cells, problems)
    for row, cell in cells[gaps].items():
        state = f"is {cell!r}, which marks a missing value. If it is a real one, rename it" if cell else "is empty"
        problems.add(row, f"{cells.name!r} {state}.")
    return cells.mask(gaps | spoiled, "")


def _values(cells: pd.Series, reading: Reading, problems: Problems) -> pd.Series:
    return unified(_filled(cells, problems), reading.match_case)


def _unrounded(ids: pd.Series, problems: Problems) -> pd.Series:
    rounded = ids.str.fullmatch(ROUNDED_ID)
    if rounded.any():
        problems.add_rows(
            ids.index[rounded],
            f"a spreadsheet has rounded the ids in {ids.name!r}, as in {ids[rounded].iloc[0]}, and their last digits "
            "are lost. Export the table again, with that column as text.",
        )
    return ids.mask(rounded, "")


def _default_ids(inputs: pd.Series, column: Column) -> pd.Series:
    """File names where they tell the rows apart, or else a count of the filled rows, which no title can shift."""
    if column.files:
        stems = inputs.map(lambda cell: PureWindowsPath(cell).stem)
        if stems.is_unique:
            return stems
    return pd.Series(range(1, len(inputs) + 1), inputs.index).astype(str)
