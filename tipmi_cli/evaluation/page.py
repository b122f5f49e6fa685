"""Tables for the terminal, spreadsheets and papers, and report.html. Users' text stays text in each."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tipmi_cli import __version__
from tipmi_cli.store.writing import replacing, write_csv

MAX_ROWS = 300


@dataclass(frozen=True)
class Sample:
    caption: str
    content: bytes | str
    """A PNG, or text."""
    heading: str = ""
    """Starts a new row."""


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    table: pd.DataFrame | None = None
    figure: bytes | None = None
    samples: list[Sample] = field(default_factory=list)


def write_page(path: Path, title: str, notes: list[str], sections: list[Section], lead: Sequence[str] = ()) -> None:
    """`lead` has the sentences that it opens with."""
    environment = Environment(
        loader=PackageLoader("tipmi_cli.evaluation", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["png"] = lambda content: "data:image/png;base64," + base64.b64encode(content).decode()
    environment.filters["as_text"] = as_text
    page = environment.get_template("page.html").render(
        title=title, lead=lead, notes=notes, sections=sections, version=__version__, max_rows=MAX_ROWS
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


COUNTS = ("parameters", "train_rows", "examples", "smallest_cell", "seeds")
LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
} | {character: "\\" + character for character in "&%$#_{}"}


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Three decimals, whole counts, and nothing where a figure is undefined."""
    rows = [list(map(_cell, row, table.columns, strict=False)) for row in table.itertuples(index=False)]
    return pd.DataFrame(rows, columns=table.columns, dtype=object)


def with_spread(table: pd.DataFrame, column: str, *spread: str) -> list[str]:
    """`0.912 (0.004)` from a standard error's column, or `0.912 (0.880 to 0.941)` from an interval's two."""
    rows = as_text(table[[column, *spread]]).itertuples(index=False)
    return [f"{value} ({' to '.join(rest)})" if all(rest) else value for value, *rest in rows]


def terminal(table: pd.DataFrame) -> str:
    text = as_text(table)
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, column in enumerate(text):
        shown.add_column(Text(column.replace("_", "\n")), justify="right" if number else "left")
    for row in text.itertuples(index=False):
        shown.add_row(*map(Text, row))
    # Wide enough that no figure is cut short; a narrow terminal wraps the lines instead.
    with (console := Console(width=1000)).capture() as captured:
        console.print(shown)
    return captured.get().rstrip("\n")


def write_tables(exact: pd.DataFrame, short: pd.DataFrame, stem: Path) -> None:
    """Write `exact` as STEM.csv, and `short` as STEM.md and STEM.tex."""
    for suffix, text in ((".md", markdown(short)), (".tex", latex(short))):
        with replacing(stem.with_name(stem.name + suffix)) as draft:
            draft.write_text(text, encoding="utf-8")
    write_csv(exact, stem.with_name(stem.name + ".csv"))


def markdown(table: pd.DataFrame) -> str:
    rows = [[re.sub(r"[\\`*\[\]<>|&~$]|\b_+|_+\b", _backslashed, cell) for cell in row] for row in _rows(table)]
    rows.insert(1, ["---"] * len(table.columns))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def latex(table: pd.DataFrame) -> str:
    """A `tabular` with booktabs rules."""
    head, *body = [
        " & ".join(cell.translate(str.maketrans(LATEX_WORDS)) for cell in row) + r" \\" for row in _rows(table)
    ]
    opening = r"\begin{tabular}{l" + "r" * (len(table.columns) - 1) + "}"
    return "\n".join([opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _rows(table: pd.DataFrame) -> list[list[str]]:
    rows = [table.columns, *as_text(table).itertuples(index=False)]
    return [[" ".join(cell.split()) for cell in row] for row in rows]


def _backslashed(match: re.Match[str]) -> str:
    return "".join("\\" + character for character in match[0])


def _cell(value: object, column: str) -> str:
    if pd.isna(value):
        return ""
    if column in COUNTS and not isinstance(value, str):
        return f"{value:,.0f}"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
