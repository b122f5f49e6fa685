"""How results show themselves in a notebook."""

from collections.abc import Iterable
from html import escape

import pandas as pd


def html_view(title: str, table: pd.DataFrame, notes: Iterable[str] = ()) -> str:
    shown = table.to_html(index=False, max_rows=60, na_rep="", float_format="{:.3f}".format)
    return f"<b>{escape(title)}</b>{shown}" + "".join(f"<p>{escape(note)}</p>" for note in notes)
