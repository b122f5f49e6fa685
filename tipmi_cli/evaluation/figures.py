"""The paper's figure: a target's metric against the shortcut's correlation with the label at test time."""

import io
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from tipmi_cli.evaluation.shifts import Ties
from tipmi_cli.targets.base import METRICS

# Okabe and Ito's palette, which colour-blind readers can tell apart; markers and dashes carry on past its end.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "osD^vP"
DASHES = ["-", "--", ":"]
PANELS_PER_ROW, MOST_LABELS = 3, 15
SAME_TIE = 0.02
# A user's label such as $x$ is text, not mathematics.
STYLE: Any = {"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9}


@dataclass(frozen=True)
class Panel:
    title: str
    axis: str
    marks: dict[str, float]
    """Where training lies on the axis, by caption."""
    curves: pd.DataFrame
    """`name`, `p`, and the metric with its `_low` and `_high`."""
    metric: str


def slices(shifts: pd.DataFrame, name: str, trained_at: Ties, metric: str, title: str = "") -> list[Panel]:
    """A panel for each shortcut, varied with the others at 0.5, with a curve for each value of the column `name`."""
    if "label" in shifts and shifts["label"].notna().any():
        # Labels may lean opposite ways, so their mean curve would hide it. Only the first has its tie recorded.
        unmarked: Ties = {column: (shortcut, {}) for column, (shortcut, _) in trained_at.items()}
        return [
            panel
            for at, (label, rows) in enumerate(islice(shifts.groupby("label", sort=False), MOST_LABELS))
            for panel in slices(
                rows.drop(columns="label"), name, unmarked if at else trained_at, metric, f"{title} {label}".strip()
            )
        ]
    panels = []
    for column, (shortcut, ties) in trained_at.items():
        rows = shifts.dropna(subset=metric)
        heading = [title] if title else []
        others = [other for other in trained_at if other != column]
        rows = rows[(rows[[f"p_{other}" for other in others]] == 0.5).all(axis=1)]
        heading += [f"{trained_at[others[0]][0] if len(others) == 1 else 'the others'} at 0.5"] if others else []
        if len(rows):
            curves = rows.assign(name=rows[name], p=rows[f"p_{column}"])
            axis = f"{shortcut}: P({column} = Y) in each class at test"
            panels.append(Panel(", ".join(heading), axis, _marks(ties), curves, metric))
    if len(trained_at) > 2:
        rows = shifts[shifts[[f"p_{column}" for column in trained_at]].nunique(axis=1) == 1].dropna(subset=metric)
        curves = rows.assign(name=rows[name], p=rows["p_v1"])
        panels += [Panel(title, "All together: P(V = Y) in each class at test", {}, curves, metric)] * bool(len(rows))
    return panels


def _marks(ties: dict[str, float]) -> dict[str, float]:
    """The curve gives both classes one tie. Where theirs differ, training is no point of it, and each is marked."""
    if ties and max(ties.values()) - min(ties.values()) <= SAME_TIE:
        return {"training": sum(ties.values()) / len(ties)}
    return {f"training, class {label}": tie for label, tie in ties.items()}


def write_figure(panels: list[Panel], stem: Path) -> bytes | None:
    """Write STEM.png and STEM.pdf and return the PNG, if there are panels."""
    if not panels:
        return None
    with matplotlib.rc_context(STYLE):
        figure = _draw(panels)
        for suffix in (".pdf", ".png"):
            figure.savefig(stem.with_suffix(suffix), dpi=150)
    return stem.with_suffix(".png").read_bytes()


def calibration_figure(curves: dict[str, pd.DataFrame]) -> bytes:
    """A PNG of what each run said, in its first column, against what was seen."""
    with matplotlib.rc_context(STYLE):
        figure, styles = Figure(figsize=(4.8, 3.3), layout="constrained"), _styles(list(curves))
        said, seen = (every := pd.concat(curves.values())).columns
        axes = figure.add_subplot(xlabel=said, ylabel=seen)
        axes.plot(*[[every.min(axis=None), every.max(axis=None)]] * 2, color="grey", linewidth=1)
        lines = [axes.plot(it[said], it[seen], markersize=3.5, **styles[run])[0] for run, it in curves.items()]
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(lines, list(curves), loc="outside right upper", frameon=False)
        figure.savefig(content := io.BytesIO(), format="png", dpi=150)
    return content.getvalue()


def _styles(names: list[str]) -> dict[str, dict[str, Any]]:
    return {
        name: {"color": colour, "marker": marker, "linestyle": DASHES[number // len(COLOURS) % len(DASHES)]}
        for number, (name, colour, marker) in enumerate(zip(names, cycle(COLOURS), cycle(MARKERS)))
    }


def _draw(panels: list[Panel]) -> Figure:
    columns = min(len(panels), PANELS_PER_ROW)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(3.9 * columns + 1.4, 3.3 * rows), layout="constrained")
    names = list(dict.fromkeys(name for panel in panels for name in panel.curves["name"]))
    styles, lines = _styles(names), {}
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(
            rows, columns, number, title=panel.title, xlabel=panel.axis, ylabel=METRICS[panel.metric]
        )
        for name, curve in panel.curves.sort_values("p").groupby("name"):
            style = styles[name]
            (lines[name],) = axes.plot(curve["p"], curve[panel.metric], markersize=3.5, linewidth=1.3, **style)
            band = (curve[f"{panel.metric}_{end}"] for end in ("low", "high"))
            axes.fill_between(curve["p"], *band, color=style["color"], alpha=0.1, lw=0)
        for caption, tie in panel.marks.items():
            axes.axvline(tie, color="grey", linestyle="--", linewidth=1)
            place = axes.get_xaxis_transform()
            axes.text(tie, 0.02, caption, transform=place, rotation=90, ha="right", color="grey", size=7, clip_on=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.legend([lines[name] for name in names], names, loc="outside right upper", frameon=False)
    return figure
