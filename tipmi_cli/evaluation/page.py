"""report.html: one page that needs no other file, no network and no script."""

import base64
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from tipmi_cli import __version__
from tipmi_cli.artifacts.atomic import replacing
from tipmi_cli.evaluation.tables import as_text

MAX_ROWS = 300


@dataclass(frozen=True)
class Sample:
    caption: str
    content: bytes | str
    """A PNG, or text."""


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    table: pd.DataFrame | None = None
    figure: bytes | None = None
    samples: list[Sample] = field(default_factory=list)


def write_page(path: Path, title: str, notes: list[str], sections: list[Section]) -> None:
    environment = Environment(
        loader=PackageLoader("tipmi_cli.evaluation", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["png"] = lambda content: "data:image/png;base64," + base64.b64encode(content).decode()
    environment.filters["as_text"] = as_text
    page = environment.get_template("page.html").render(
        title=title, notes=notes, sections=sections, version=__version__, max_rows=MAX_ROWS
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
