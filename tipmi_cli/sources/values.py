"""Reads a table's input and the parts of its mediator, each as its kind of value."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Column
from tipmi_cli.modalities.kinds import MODALITIES
from tipmi_cli.modalities.outlines import Outline
from tipmi_cli.modalities.rationales import marked
from tipmi_cli.progress import say
from tipmi_cli.sources.masks import Images, masks_in, masks_under, only
from tipmi_cli.sources.open_table import OpenTable
from tipmi_cli.sources.specs import CustomSpec
from tipmi_cli.tables.cells import blanked
from tipmi_cli.tables.files import read_table
from tipmi_cli.tables.problems import Problems, attempt


@dataclass
class Read:
    columns: dict[str, Column] = field(default_factory=dict)
    """By role."""
    facts: dict[str, np.ndarray | list[str]] = field(default_factory=dict)
    """For `Examples.table`: which rows have a mediator, and any marks."""
    annotations: list[Path] = field(default_factory=list)
    """The files that outlines came from."""


def read_values(table: OpenTable, spec: CustomSpec, is_folder: bool, problems: Problems) -> Read:
    read, present = Read(), {}
    for role, kind in table.kinds.items():
        cells, names, part = table.cells, table.roles[role], role.partition("_")[0]
        is_spans = role == "mediator" and table.has_spans
        origin = f"{some(names)} (--{part}-kind overrules)" if names else spec.masks
        say(f"{part.capitalize()}: {'spans' if is_spans else kind}, from {origin}")
        if is_spans:
            quotes, read.facts["marks"] = _rationales(table, spec, problems)
            cells = pd.DataFrame({names[0]: quotes}, cells.index)
        if names:
            read.columns[role], present[role] = MODALITIES[kind].read(cells, names, table.reading, problems)
        if kind == "mask":
            read.columns[role], read.annotations = _masks(read.columns, spec, is_folder)
            present[role] = np.array([mask is not None for mask in read.columns[role].files or ()])
    lacking = table.cells.index[~present.pop("input")]
    problems.add_rows(lacking, f"there is no input in {some(map(repr, table.roles['input']))}.")
    if present:
        read.facts["has_mediator"] = np.any(list(present.values()), axis=0)
    if len(present) > 1:
        read.facts |= {f"has:{role}": own for role, own in present.items()}
    return read


def _masks(columns: dict[str, Column], spec: CustomSpec, is_folder: bool) -> tuple[Column, list[Path]]:
    images = Images(columns["input"].files or ())
    if spec.masks:
        masks, annotations = masks_under(spec.masks, images, all_used=is_folder)
    elif images.paths:
        masks, annotations = masks_in(columns["mediator"].files or (), images)
    else:
        masks, annotations = list(columns["mediator"].files or ()), []
    outlines = [mask for mask in masks if isinstance(mask, Outline)]
    if outlines and not images.paths:
        raise UserError("Run lengths need images as --input.")
    if spec.mask_values and not any(isinstance(mask, Path) for mask in masks):
        raise UserError("--mask-values is for mask files, and there are none. Among outlines, --objects chooses.")
    if spec.run_order and not any(shape.kind == spec.run_order for it in outlines for shape in it.shapes):
        raise UserError("--run-order is for cells of starts and lengths, and there are none. Leave it out.")
    return Column("mask", files=only(spec.objects or (), masks)), annotations


def _rationales(table: OpenTable, spec: CustomSpec, problems: Problems) -> tuple[list[str], list[str]]:
    """Each row's quotation and marks. Spans count from the start of a cell, with any spaces that lie there."""
    assert spec.table is not None
    (name,), spans = table.roles["input"], blanked(table.cells[table.roles["mediator"][0]])
    texts = read_table(spec.table, [name], spec.encoding.lower(), indented=name)[name][spans.index]
    found = [attempt(marked, text, cell) for text, cell in zip(texts.tolist(), spans.tolist(), strict=True)]
    for row, error in zip(spans.index, found, strict=True):
        if isinstance(error, UserError):
            problems.add(row, str(error))
    pairs = [("", "") if isinstance(it, UserError) else it for it in found]
    return [quote for quote, _ in pairs], [marks for _, marks in pairs]
