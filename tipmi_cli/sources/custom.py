"""A user's own table as a source: an input, a label and perhaps a mediator in each row."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data.examples import Examples, Kind, Modality, Source
from tipmi_cli.errors import UserError, some
from tipmi_cli.progress import say
from tipmi_cli.sources.backgrounds import find_backgrounds, store_backgrounds
from tipmi_cli.sources.cells import Reading, blanked, is_gap, report_errors, report_totals, unified
from tipmi_cli.sources.kinds import decide_kind, read_text
from tipmi_cli.sources.labels import code_labels, given_splits, held_out_splits
from tipmi_cli.sources.numbers import describe_numbers, read_numbers
from tipmi_cli.sources.paths import locate
from tipmi_cli.sources.patients import check_patients
from tipmi_cli.sources.pictures import MaskOrientation, PictureColumn, Pictures
from tipmi_cli.sources.problems import Problems
from tipmi_cli.sources.tables import find_column, find_columns, read_table

DEFAULT_SIZE = 224
# A spare column with more values than this is free text, whose spelling is left alone.
MAX_SPARE_VALUES = 1000
ROUNDED_ID = r"[0-9](?:[.,][0-9]+)?E\+[0-9]+"


@dataclass(frozen=True)
class Columns:
    """The part that each of a table's columns plays."""

    input: Sequence[str]
    label: str
    mediator: Sequence[str] = ()
    id: str | None = None
    group: str | None = None
    split: str | None = None
    shortcut_column: Sequence[str] = ()
    hold_out: str | None = None

    def names(self) -> list[str]:
        single = (self.label, self.id, self.group, self.split, self.hold_out)
        return [*self.input, *self.mediator, *self.shortcut_column, *(name for name in single if name is not None)]

    def spelled_as_in(self, table: pd.DataFrame) -> Columns:
        def spell(given: Any) -> Any:
            return find_column(table, given) if isinstance(given, str) else find_columns(table, given)

        return replace(self, **{part: spell(given) for part, given in asdict(self).items() if given is not None})


def custom_source(
    path: Path,
    columns: Columns,
    *,
    positive: str | None = None,
    held_out: str | None = None,
    input_kind: Kind | None = None,
    mediator_kind: Kind | None = None,
    mask_values: Sequence[int] | None = None,
    mask_orientation: MaskOrientation | None = None,
    backgrounds: Path | None = None,
    size: int | None = None,
    reading: Reading | None = None,
    independent: bool = False,
) -> Source:
    """`held_out` is the value of `columns.hold_out` that marks the test rows. `independent` is `--group none`."""
    reading = reading or Reading()
    table = read_table(path, columns.names(), reading.encoding)
    columns, reading = columns.spelled_as_in(table), spelled_reading(reading, table)
    _check_columns(columns)
    kinds = {"input": decide_kind(table, columns.input, path.parent, "input", input_kind, reading)}
    if columns.mediator:
        given = mediator_kind or ("mask" if mask_values else None)
        kinds["mediator"] = decide_kind(table, columns.mediator, path.parent, "mediator", given, reading)
    _check_options(kinds, mediator_kind, mask_values, backgrounds, size)
    _check_reading(reading, columns, kinds)
    if mask_orientation and (kinds["input"], kinds.get("mediator")) != ("image", "mask"):
        raise UserError("--mask-orientation needs images as --input and masks as --mediator.")

    problems = Problems(path)
    report_totals(table, [*columns.input, *columns.mediator, columns.label], problems)
    size = size or DEFAULT_SIZE
    rows, classes = _rows(table, columns, kinds["input"], positive, held_out, reading, problems)
    modalities, picture_columns = {}, []
    for role, kind in kinds.items():
        names = getattr(columns, role)
        modalities[role], present = _modality(table, names, kind, reading, problems)
        if kind in ("image", "mask"):
            files = iter(locate(table[names[0]][present], path.parent))
            picture_columns.append(PictureColumn(role, kind == "mask", [next(files) if it else None for it in present]))
        if role == "input":
            problems.add_rows(table.index[~present], f"there is no input in {some(map(repr, names))}.")
        else:
            rows["has_mediator"] = present
    observed = {name: _values(table[name], reading, problems).tolist() for name in columns.shortcut_column}
    examples = Examples(
        rows, classes, modalities["input"], modalities.get("mediator"), observed, _spare(table, columns, reading)
    )
    pictures = Pictures(picture_columns, table.index.tolist(), size, mask_values, mask_orientation)
    _announce(examples, columns)
    found = find_backgrounds(backgrounds) if backgrounds else []

    def refuse_problems() -> None:
        pictures.check(problems)
        problems.refuse()

    if not pictures.all_exist():
        refuse_problems()

    def decode(folder: Path, _scratch: Path) -> Examples:
        # Checked only when there is something to build, so that a finished dataset stays up to date.
        if problems:
            refuse_problems()
        if not independent:
            check_patients(table, [name for name in examples.spare if name != columns.group], rows)
        stored = pictures.store(folder, problems)
        read = {
            role: replace(it, preprocessing=stored.preprocessing.get(role, it.preprocessing))
            for role, it in modalities.items()
        }
        values = store_backgrounds(found, folder, pictures.size) if found else []
        return replace(
            examples, input=read["input"], mediator=read.get("mediator"), backgrounds=values, notes=stored.notes
        )

    settings = {
        **asdict(columns),
        **{name: value for name, value in asdict(reading).items() if value and value != getattr(Reading, name)},
        **{f"{role}_kind": kind for role, kind in kinds.items()},
        "classes": examples.classes,
        "held_out": held_out,
        "mask_values": sorted(set(mask_values)) if mask_values else None,
        **({"mask_orientation": mask_orientation} if mask_orientation else {}),
        "size": pictures.size if pictures.columns else None,
        "backgrounds": np.bincount([value for _, value in found]).tolist() if found else None,
    }
    return Source("custom", settings, [path, *pictures.files(), *(file for file, _ in found)], decode)


def spelled_reading(reading: Reading, table: pd.DataFrame) -> Reading:
    numbers, categories = (sorted(set(find_columns(table, names))) for names in (reading.numbers, reading.categories))
    return replace(reading, numbers=numbers, categories=categories)


def _check_reading(reading: Reading, columns: Columns, kinds: dict[str, Kind]) -> None:
    numeric = {name for role, kind in kinds.items() if kind == "numbers" for name in getattr(columns, role)}
    if both := set(reading.numbers) & set(reading.categories):
        raise UserError(f"--numbers and --categories both name {some(sorted(both))}. Choose one.")
    if idle := {*reading.numbers, *reading.categories} - numeric:
        raise UserError(
            f"--numbers and --categories are for the columns of an --input or --mediator of numbers, which "
            f"{some(sorted(idle))} is not."
        )
    if reading.decimal and not numeric:
        raise UserError("--decimal is for an --input or --mediator of numbers. Leave it out.")


def _check_columns(columns: Columns) -> None:
    if not columns.input:
        raise UserError("--input needs the name of a column.")
    if columns.split and columns.hold_out:
        raise UserError("--split and --hold-out both choose the test rows. Pass one of them.")
    for option in ("input", "mediator", "shortcut_column"):
        names, flag = getattr(columns, option), "--" + option.replace("_", "-")
        if columns.label in names:
            raise UserError(f"{columns.label!r} is the label, so it cannot also be in {flag}.")
        if len(set(names)) < len(names):
            raise UserError(f"{flag} names a column twice: {some(names, 20)}.")


def _check_options(
    kinds: dict[str, Kind],
    mediator_kind: Kind | None,
    mask_values: Sequence[int] | None,
    backgrounds: Path | None,
    size: int | None,
) -> None:
    found = f"the input is {kinds['input']} and the mediator is {kinds.get('mediator', 'not given')}"
    if mediator_kind and "mediator" not in kinds:
        raise UserError("--mediator-kind needs --mediator.")
    if mask_values and kinds.get("mediator") != "mask":
        raise UserError(f"--mask-values needs a --mediator of masks, but {found}.")
    if backgrounds and (kinds["input"], kinds.get("mediator")) != ("image", "mask"):
        raise UserError(f"--backgrounds needs images as --input and masks as --mediator, but {found}.")
    if size is not None and not {"image", "mask"} & set(kinds.values()):
        raise UserError(f"--size is for images, but {found}. Leave it out.")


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


def _rows(
    table: pd.DataFrame,
    columns: Columns,
    kind: Kind,
    positive: str | None,
    held_out: str | None,
    reading: Reading,
    problems: Problems,
) -> tuple[pd.DataFrame, list[str]]:
    """`Examples.table` and the names of the classes."""
    labels, classes = code_labels(_values(table[columns.label], reading, problems), positive)
    if columns.id:
        ids = _unrounded(_filled(table[columns.id], problems), problems)
    else:
        ids = _default_ids(table[columns.input[0]], kind)
    for row, repeated in ids[ids.duplicated(keep=False) & (ids != "")].items():
        problems.add(row, f"the id {repeated!r} repeats. For rows that belong together, use --group.")
    rows = pd.DataFrame({"id": ids, "label": labels})
    if columns.group:
        rows["group"] = _unrounded(_values(table[columns.group], reading, problems), problems)
    if columns.split:
        rows["split"] = given_splits(table[columns.split], problems)
    if columns.hold_out:
        rows["split"] = held_out_splits(_values(table[columns.hold_out], reading, problems), held_out or "")
    return rows, classes


def _modality(
    table: pd.DataFrame, names: Sequence[str], kind: Kind, reading: Reading, problems: Problems
) -> tuple[Modality, np.ndarray]:
    """The input or the mediator, and which rows have one. Pixels wait until the dataset has to be built."""
    if kind == "text":
        for name in names:
            report_errors(table[name], problems)
        texts = read_text(table, names)
        return Modality(kind, texts, {"reader": kind}), np.array([bool(text) for text in texts])
    if kind == "numbers":
        preprocessing = describe_numbers(table, names, reading)
        values = read_numbers(table, preprocessing, problems, training=True)
        return Modality(kind, values, preprocessing), ~np.isnan(values).all(axis=1)
    return Modality(kind), ~is_gap(table[names[0]]).to_numpy()


def _spare(table: pd.DataFrame, columns: Columns, reading: Reading) -> dict[str, Sequence[str]]:
    used = {*columns.input, *columns.mediator, columns.label, columns.id}
    return {
        name: (
            unified(cells, reading.match_case, quiet=True) if cells.nunique() <= MAX_SPARE_VALUES else blanked(cells)
        ).tolist()
        for name, cells in table.items()
        if name not in used
    }


def _default_ids(inputs: pd.Series, kind: Kind) -> pd.Series:
    """File names where they tell the rows apart, or else a count of the filled rows, which no title can shift."""
    if kind == "image":
        stems = inputs.map(lambda cell: PureWindowsPath(cell).stem)
        if stems.is_unique:
            return stems
    return pd.Series(range(1, len(inputs) + 1), inputs.index).astype(str)


def _announce(examples: Examples, columns: Columns) -> None:
    for role, modality in (("input", examples.input), ("mediator", examples.mediator)):
        if modality is None:
            continue
        say(f"{role.capitalize()}: {modality.kind}, from {some(getattr(columns, role))} (--{role}-kind overrules)")
        for column, categories in modality.preprocessing.get("categories", {}).items():
            say(f"  {column} holds categories: {some(categories, 8)}")
        for column, unit in modality.preprocessing.get("units", {}).items():
            say(f"  {column} holds numbers in {unit}")
    if len(examples.classes) == 2:
        say(f"Positive class: {examples.classes[1]}, against {examples.classes[0]} (--positive overrules)")
    else:
        say(f"{len(examples.classes)} classes: {some(examples.classes, 12)}")
