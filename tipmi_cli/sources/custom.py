"""A user's own table as a source: an input, a label and perhaps a mediator in each row."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from tipmi_cli.data.examples import MEDIATOR_ROLES, PROPERTY_PREFIX, Examples, Source, TestRows
from tipmi_cli.modalities.base import Column
from tipmi_cli.modalities.pictures import PictureColumn, Pictures
from tipmi_cli.modalities.squares import Fit, fit_of
from tipmi_cli.progress import say
from tipmi_cli.sources.groups import check_patients, given_splits, held_out_splits
from tipmi_cli.sources.images import find_backgrounds, store_backgrounds
from tipmi_cli.sources.open_table import OpenTable, check_options, open_table, with_table
from tipmi_cli.sources.specs import CustomSpec
from tipmi_cli.sources.values import read_values
from tipmi_cli.store.fingerprints import bytes_digest
from tipmi_cli.store.manifest import has_manifest, read_manifest
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.tables.cells import Reading, blanked, is_gap, report_errors, report_totals, unified
from tipmi_cli.tables.columnar import Packed, files_of
from tipmi_cli.tables.problems import Problems
from tipmi_cli.targets.coding import Coded, as_classes, as_grades, as_labels, as_number

DEFAULT_SIZE = 224
# A spare column with more values than this is free text, whose spelling is left alone.
MAX_SPARE_VALUES = 1000
ROUNDED_ID = r"[0-9](?:[.,][0-9]+)?E\+[0-9]+"


def custom_source(spec: CustomSpec) -> Source:
    folder_of_classes, spec = spec.folder, with_table(spec)
    table = open_table(spec)
    check_options(spec, table)
    cells, columns, problems = table.cells, table.columns, Problems(table.cells.attrs["file"])
    report_totals(cells, [*columns["input"], *columns["mediator"], *columns["label"]], problems)
    held_out = (spec.hold_out or "").partition("=")[2].strip() or None
    target, rows = _target(table, spec, problems)
    values = read_values(table, spec, folder_of_classes is not None, problems)
    rows, read = _with_places(rows, table, held_out, problems).assign(**values.facts), values.columns
    say(f"{target}{' (--positive overrules)' * (spec.target == 'classes')}")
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
        sides = store_backgrounds(backgrounds, folder, size) if backgrounds else []
        more = {role: done[role] for role in MEDIATOR_ROLES[1:] if role in done}
        found = rows.drop(columns="split") if held_out else rows
        if stored.originals:
            found = found.join(pd.DataFrame(stored.originals, rows.index).add_prefix(PROPERTY_PREFIX))
            found["input_file"] = [str(file.absolute()) for file in read["input"].files or () if file]
        return Examples(found, target, done["input"], done.get("mediator"), observed, spare, sides, stored.notes, more)

    if not pictures.all_exist():
        refuse_problems()
    settings = columns | {f"{role}_kind": kind for role, kind in table.kinds.items()}
    settings |= {
        "label": columns["label"] if len(columns["label"]) > 1 else columns["label"][0],
        "mediator": ["mask"] * bool(spec.masks) + columns["mediator"],
        "classes": target.names,
        "held_out": held_out,
        "mask_values": sorted(set(spec.mask_values)) if spec.mask_values else None,
        "size": size if in_files else None,
        "backgrounds": np.bincount([value for _, value in backgrounds]).tolist() if backgrounds else None,
    }
    settings |= {"fit": fit} if in_files and fit != "stretch" else {}
    settings |= {"spans": True} if table.has_spans else {}
    files = [file for file in pictures.files() if not isinstance(file, Packed)]
    files += [*values.annotations, *(file for file, _ in backgrounds)]
    testing = TestRows(check_splits, spec.fold, rows["split"].to_numpy() if held_out else None)
    if isinstance(spec.table, Path):
        tables = files_of(spec.table) if spec.table.is_dir() else [spec.table]
        return Source("custom", settings, [*tables, *files], decode, "standard", testing=testing)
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


def _target(table: OpenTable, spec: CustomSpec, problems: Problems) -> Coded:
    cells, names, reading = table.cells, table.columns["label"], table.reading
    if len(names) > 1:
        own = cells[names].apply(lambda it: unified(it.mask(report_errors(it, problems), ""), reading.match_case))
        return as_labels(own, spec.positive)
    if spec.target == "number":
        cells = cells.assign(**{names[0]: _filled(cells[names[0]], problems)})
        return as_number(cells, names[0], reading.decimal, problems)
    labels = _values(cells[names[0]], reading, problems)
    if spec.target == "ordinal":
        return as_grades(labels, spec.grades or [], problems)
    return as_classes(labels, spec.positive)


def _with_places(rows: pd.DataFrame, table: OpenTable, held_out: str | None, problems: Problems) -> pd.DataFrame:
    """With the id, the group and the split, where the table gives them."""
    cells, columns, reading = table.cells, table.columns, table.reading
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
    return rows


def _spare_names(table: OpenTable) -> list[str]:
    used = {*table.columns["input"], *table.columns["mediator"], *table.columns["label"], table.columns["id"]}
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
