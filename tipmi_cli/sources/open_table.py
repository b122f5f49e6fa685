"""A user's table, with the part that each column plays and the kind of value that it holds."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd

from tipmi_cli.data.examples import MEDIATOR_ROLES
from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Kind
from tipmi_cli.modalities.kinds import decide_kind, first_filled, mediator_parts
from tipmi_cli.modalities.rationales import holds_spans
from tipmi_cli.progress import say
from tipmi_cli.sources.folders import folder_table
from tipmi_cli.sources.specs import CustomSpec
from tipmi_cli.spec import flag
from tipmi_cli.tables.cells import Reading, plain, value_key
from tipmi_cli.tables.files import read_table
from tipmi_cli.tables.records import find_columns

PARTS = ("input", "label", "mediator", "id", "group", "split", "shortcut_column", "hold_out")
"""The options that name columns."""


@dataclass(frozen=True)
class OpenTable:
    cells: pd.DataFrame
    columns: dict[str, Any]
    """The column or columns of each of `PARTS`, as the table spells them."""
    reading: Reading
    kinds: dict[str, Kind]
    """By role: of the input, and of each part of the mediator."""
    roles: dict[str, list[str]]
    """The columns of each. Those of --masks are none."""
    has_spans: bool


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
    return spec.changed(folder=None, table=table, **columns)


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
        if both := [name for name in columns["label"] if name in columns[part]]:
            raise UserError(f"{both[0]!r} is the label, so it cannot also be in {flag(part)}.")
    cells = _with_gaps(cells, columns["label"], spec.gaps) if spec.gaps else cells
    decimal = {"point": ".", "comma": ","}.get(spec.decimal or "")
    numbers, categories = find_columns(cells, spec.numbers), find_columns(cells, spec.categories)
    reading = Reading(decimal, spec.match_case, numbers, categories, spec.run_order)
    if cells.attrs.get("is_split") and not (spec.split or spec.hold_out or spec.test_fold):
        columns["split"] = "split"
    roles = {"input": columns["input"]}
    kinds = {"input": decide_kind(cells, columns["input"], "input", spec.input_kind, reading)}
    spans = _spans_column(spec, cells, columns, kinds["input"])
    stated: Any = None if spans else spec.mediator_kind or ("mask" if spec.mask_values or spec.run_order else None)
    rest = [name for name in columns["mediator"] if name != spans]
    parts = mediator_parts(cells, rest, None if spec.masks and stated == "mask" else stated, reading)
    if spec.masks and (kinds["input"] != "image" or any(kind in ("image", "mask") for _, kind in parts)):
        raise UserError("--masks needs images as --input, and no other pictures in --mediator.")
    if spans and any(kind in ("image", "mask") for _, kind in parts):
        raise UserError("Spans go with text and numbers in --mediator, and not with pictures.")
    marks: list[tuple[list[str], Kind]] = [([], "mask")] if spec.masks else [([spans], "text")] if spans else []
    for role, (own, kind) in zip(MEDIATOR_ROLES, [*marks, *parts], strict=False):
        roles[role], kinds[role] = own, kind
    return OpenTable(cells, columns, reading, kinds, roles, bool(spans))


def _spans_column(spec: CustomSpec, cells: pd.DataFrame, columns: dict[str, Any], input_kind: Kind) -> str | None:
    fits = input_kind == "text" and len(columns["input"]) == 1
    if spec.mediator_kind == "spans":
        if not (fits and columns["mediator"]):
            raise UserError(
                "--mediator-kind spans needs one column of text as --input, and its spans first in --mediator."
            )
        return columns["mediator"][0]
    for name in columns["mediator"] if fits and not spec.mediator_kind else ():
        sample = first_filled(cells[name])
        if sum(map(holds_spans, sample)) > len(sample) / 2:
            return name
    return None


def _with_gaps(cells: pd.DataFrame, labels: list[str], gaps: list[str]) -> pd.DataFrame:
    """Where one of these stands for a row's only label, the row is left out."""
    keys, wanted = cells[labels].map(cache(value_key)), list(map(value_key, gaps))
    if idle := [gap for gap, key in zip(gaps, wanted, strict=True) if not (keys == key).any(axis=None)]:
        raise UserError(f"--gaps names {some(map(repr, idle))}, which no row has in {some(labels)}.")
    unknown = keys.isin(wanted)
    if len(labels) > 1:
        return cells.assign(**{name: cells[name].mask(unknown[name], "") for name in labels})
    say(f"Leaving out {unknown[labels[0]].sum():,} of {len(cells):,} rows, whose label is among --gaps.")
    return cells[~unknown[labels[0]]]


def check_options(spec: CustomSpec, table: OpenTable) -> None:
    """An option that these kinds of value have no use for is refused."""
    kinds, reading = table.kinds, table.reading
    masks = kinds.get("mediator") == "mask"
    of_images = ("images as --input and masks as --mediator", masks and kinds["input"] == "image")
    needs = {
        "mediator_kind": ("--mediator", "mediator" in kinds),
        "mask_values": ("a --mediator of masks", masks),
        "mask_orientation": of_images,
        "backgrounds": of_images,
        "objects": of_images,
        "run_order": of_images,
        "scale": ("images as --input", kinds["input"] == "image"),
        "size": ("images", masks or "image" in kinds.values()),
        "fit": ("images", masks or "image" in kinds.values()),
        "decimal": ("an --input or --mediator of numbers", "numbers" in kinds.values() or spec.target == "number"),
    }
    for name, (needed, met) in needs.items():
        if getattr(spec, name) is not None and not met:
            found = f"the input is {kinds['input']} and the mediator is {kinds.get('mediator', 'not given')}"
            raise UserError(f"{flag(name)} needs {needed}, but {found}.")
    numeric = {name for role, kind in kinds.items() if kind == "numbers" for name in table.roles[role]}
    if both := set(reading.numbers) & set(reading.categories):
        raise UserError(f"--numbers and --categories both name {some(sorted(both))}. Choose one.")
    if idle := {*reading.numbers, *reading.categories} - numeric:
        raise UserError(
            f"--numbers and --categories are for the columns of an --input or --mediator of numbers, which "
            f"{some(sorted(idle))} is not."
        )
