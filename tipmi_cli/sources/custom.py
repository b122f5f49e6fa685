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
from tipmi_cli.sources.kinds import decide_kind, read_text
from tipmi_cli.sources.labels import code_labels, given_splits, held_out_splits, unified
from tipmi_cli.sources.numbers import describe_numbers, is_gap, read_numbers
from tipmi_cli.sources.paths import locate
from tipmi_cli.sources.pictures import PictureColumn, Pictures
from tipmi_cli.sources.problems import Problems
from tipmi_cli.sources.tables import find_column, read_numbered_table

DEFAULT_SIZE = 224
# A spare column with more values than this is free text, whose spelling is left alone.
MAX_SPARE_VALUES = 1000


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
            return find_column(table, given) if isinstance(given, str) else [find_column(table, it) for it in given]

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
    backgrounds: Path | None = None,
    size: int | None = None,
) -> Source:
    """`held_out` is the value of `columns.hold_out` that marks the test rows."""
    table = read_numbered_table(path, columns.names())
    columns = columns.spelled_as_in(table)
    _check_columns(columns)
    kinds = {"input": decide_kind(table, columns.input, path.parent, "input", input_kind)}
    if columns.mediator:
        given = mediator_kind or ("mask" if mask_values else None)
        kinds["mediator"] = decide_kind(table, columns.mediator, path.parent, "mediator", given)
    _check_options(kinds, mediator_kind, mask_values, backgrounds, size)

    problems = Problems(path)
    size = size or DEFAULT_SIZE
    rows, classes = _rows(table, columns, kinds["input"], positive, held_out, problems)
    modalities, picture_columns = {}, []
    for role, kind in kinds.items():
        names = getattr(columns, role)
        modalities[role], present = _modality(table, names, kind, problems)
        if kind in ("image", "mask"):
            files = iter(locate(table[names[0]][present], path.parent))
            picture_columns.append(PictureColumn(role, kind == "mask", [next(files) if it else None for it in present]))
        if role == "input":
            problems.add_rows(table.index[~present], f"there is no input in {some(map(repr, names))}.")
        else:
            rows["has_mediator"] = present
    observed = {name: unified(_filled(table[name], problems)).tolist() for name in columns.shortcut_column}
    examples = Examples(
        rows, classes, modalities["input"], modalities.get("mediator"), observed, _spare(table, columns)
    )
    pictures = Pictures(picture_columns, table.index.tolist(), size, mask_values)
    _announce(examples, columns)
    found = find_backgrounds(backgrounds) if backgrounds else []
    if problems or not pictures.all_exist():
        pictures.check(problems)
        problems.refuse()

    def decode(folder: Path, _scratch: Path) -> Examples:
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
        **{f"{role}_kind": kind for role, kind in kinds.items()},
        "classes": examples.classes,
        "held_out": held_out,
        "mask_values": sorted(set(mask_values)) if mask_values else None,
        "size": pictures.size if pictures.columns else None,
        "backgrounds": np.bincount([value for _, value in found]).tolist() if found else None,
    }
    return Source("custom", settings, [path, *pictures.files(), *(file for file, _ in found)], decode)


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
    problems.add_rows(cells.index[cells == ""], f"{cells.name!r} is empty.")
    return cells


def _rows(
    table: pd.DataFrame, columns: Columns, kind: Kind, positive: str | None, held_out: str | None, problems: Problems
) -> tuple[pd.DataFrame, list[str]]:
    """`Examples.table` and the names of the classes."""
    labels, classes = code_labels(_filled(table[columns.label], problems), positive)
    ids = _filled(table[columns.id], problems) if columns.id else _default_ids(table[columns.input[0]], kind)
    for row, repeated in ids[ids.duplicated(keep=False) & (ids != "")].items():
        problems.add(row, f"the id {repeated!r} repeats. For rows that belong together, use --group.")
    rows = pd.DataFrame({"id": ids, "label": labels})
    if columns.group:
        rows["group"] = unified(_filled(table[columns.group], problems))
    if columns.split:
        rows["split"] = given_splits(table[columns.split], problems)
    if columns.hold_out:
        rows["split"] = held_out_splits(_filled(table[columns.hold_out], problems), held_out or "")
    return rows, classes


def _modality(table: pd.DataFrame, names: Sequence[str], kind: Kind, problems: Problems) -> tuple[Modality, np.ndarray]:
    """The input or the mediator, and which rows have one. Pixels wait until the dataset has to be built."""
    if kind == "text":
        texts = read_text(table, names)
        return Modality(kind, texts, {"reader": kind}), np.array([bool(text) for text in texts])
    if kind == "numbers":
        preprocessing = describe_numbers(table, names)
        values = read_numbers(table, preprocessing, problems)
        return Modality(kind, values, preprocessing), ~np.isnan(values).all(axis=1)
    return Modality(kind), ~is_gap(table[names[0]]).to_numpy()


def _spare(table: pd.DataFrame, columns: Columns) -> dict[str, Sequence[str]]:
    used = {*columns.input, *columns.mediator, columns.label, columns.id}
    return {
        name: (unified(cells) if cells.nunique() <= MAX_SPARE_VALUES else cells).tolist()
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
    if len(examples.classes) == 2:
        say(f"Positive class: {examples.classes[1]}, against {examples.classes[0]} (--positive overrules)")
    else:
        say(f"{len(examples.classes)} classes: {some(examples.classes, 12)}")
