"""A study's results: each seed's selected runs, as means with standard errors, in tables, a figure and a report."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.graph import Status, run_status
from tipmi_cli.data.shortcuts import MOST_SETTINGS
from tipmi_cli.errors import some
from tipmi_cli.evaluation.figures import Panel, slices, write_figure
from tipmi_cli.evaluation.measures import smallest_cell
from tipmi_cli.evaluation.notes import notes_on
from tipmi_cli.evaluation.page import Section, with_spread, write_page, write_tables
from tipmi_cli.evaluation.report import (
    AS_THEY_COME,
    LEGEND,
    ROBUSTNESS,
    TEACHER,
    group_table,
    headlines,
    sample_section,
    settings_table,
    sizes,
)
from tipmi_cli.evaluation.shifts import scored_rows, shifts_of
from tipmi_cli.modalities.squares import fit_of
from tipmi_cli.progress import say
from tipmi_cli.store.manifest import read_manifest
from tipmi_cli.store.writing import write_csv
from tipmi_cli.studies.file import Study
from tipmi_cli.studies.job import selected, validation_figures
from tipmi_cli.studies.plan import Trial
from tipmi_cli.studies.pooled import pooled_table, short_table
from tipmi_cli.targets.base import METRICS

KEYS = ["source", "setting", "method"]
OF_TEACHERS = [*TEACHER, "teacher_gap"]
FIGURES = [*ROBUSTNESS, *AS_THEY_COME, "mae", "rmse", "risk_gap", "conditional_mmd", *OF_TEACHERS]
ENDS = ("low", -1), ("high", 1)
POOLING = (
    "The test rows of all the folds or sites, and of each, with the difference from a reference. Brackets "
    "hold 95% intervals from one bootstrap over groups, which every method meets."
)


def summarise(
    study: Study, trials: list[Trial], folder: Path, notes: list[str], samples: bool | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Write the results of these evaluated trials, and return the summary in full and in short."""
    for warning in (warnings := [*_mixed_settings(trials), *_warnings(trials)]):
        say(f"Warning: {warning}")
    notes = [*notes, *warnings]
    selection = pd.DataFrame([record for trial in trials for record in _selection(trial)])
    runs, shifts, groups = (_of_selected(trials, selection, name) for name in ("summary", "shifts", "groups"))
    summary = _means(runs, KEYS, FIGURES).assign(
        parameters=runs.groupby(KEYS, sort=False)["parameters"].max().to_numpy(),
        smallest_cell=groups.groupby(KEYS, sort=False)["examples"].agg(smallest_cell).to_numpy(),
    )
    curves = _means(shifts, [*KEYS, *shifts.filter(regex=r"^(label|p_v\d+)$")], list(METRICS))
    # An observed shortcut's training value differs by seed, and a mean over some seeds would not lie on the curve.
    curves = curves.merge(summary[[*KEYS, "seeds"]])
    datasets = {(trial.source, trial.setting): trial.prepare.output for trial in reversed(trials)}
    panels: list[Panel] = []
    shown: dict[str, Dataset] = {}
    by_group = []
    for (source, setting), rows in groups.groupby(["source", "setting"], sort=False):
        dataset = Dataset(datasets[source, setting])
        shown.setdefault(source, dataset)
        tested, title = scored_rows(dataset, dataset.select("test")), f"{source}, {setting}"
        metric = dataset.target.metric
        trained_at = shifts_of(tested.parts[0][1], dataset.rows.iloc[dataset.select("train")]).trained_at
        own = curves[(curves["source"] == source) & (curves["setting"] == setting)]
        own = own.assign(**{f"{metric}_{end}": own[metric] + sign * own[f"{metric}_se"] for end, sign in ENDS})
        panels += slices(own, "method", trained_at, metric, title)
        notes = [*notes, *(f"{title}: {note}" for note in notes_on(tested))]
        by_group.append(Section(f"By group: {title}", table=_group_means(rows, dataset)))

    short = _short(summary, headlines(summary)).join(summary[sizes(summary)])
    figure = write_figure(panels, folder / "shifts")
    pooled = pooled_table(trials)
    shortened = short_table(pooled) if len(pooled) else pooled
    chosen = selection[selection["selected"]].groupby([*KEYS, "rule", "run"], sort=False).size()
    sections = [
        *[Section("Every row tested once", POOLING, shortened)] * bool(len(pooled)),
        Section("Summary", f"Means over seeds, with standard errors. {LEGEND}", short),
        *[Section("Under shift", "Bands are standard errors; dashes mark training.", figure=figure)] * bool(figure),
        *by_group,
        Section(
            "Teachers",
            "How well the mediator predicts the label.",
            _short(summary[summary.filter(TEACHER).notna().any(axis=1)], OF_TEACHERS),
        ),
        Section(
            "Selected runs",
            "Chosen within each seed, on validation rows.",
            chosen.reset_index(name="workspaces" if "part" in selection else "seeds"),
        ),
        *(sample_section(dataset, samples, f"Sample inputs: {source}") for source, dataset in shown.items()),
        Section("Settings", table=settings_table(_settings(study))),
    ]
    write_page(folder / "report.html", study.title, notes, sections)
    for name, table in (("selection", selection), ("runs", runs), ("shifts", curves), ("groups", groups)):
        write_csv(table, folder / f"{name}.csv")
    write_tables(summary, short, folder / "summary")
    if len(pooled):
        write_tables(pooled, shortened, folder / "pooled")
    return summary, shortened if len(pooled) else short


def _mixed_settings(trials: list[Trial]) -> list[str]:
    """A default can differ between seeds that were prepared by other releases or trained on other machines."""
    ways: dict[str, set[str]] = {}
    for trial in trials:
        for method, grid in trial.runs.items():
            if run := selected(grid):
                own = {"tune": "all", "resolution": None} | read_manifest(run.output, "run").settings
                way = ", ".join(
                    f"{it} {own[it]}" for it in ("recipe", "tune", "resolution") if it not in run.spec.given
                )
                way += f", fit {fit_of(read_manifest(trial.prepare.output, 'dataset').settings)}"
                ways.setdefault(f"{trial.source}, {trial.setting}, {method}", set()).add(way)
    remedy = "Give these under `train:`, or the fit under `prepare:`, and rerun with --force."
    return [f"{key}: the seeds differ ({'; '.join(sorted(it))}). {remedy}" for key, it in ways.items() if len(it) > 1]


def _warnings(trials: list[Trial]) -> list[str]:
    """Those stored with the datasets and the selected runs. Seeds differ in the figures, so the first one's stands."""
    found: dict[tuple[str, ...], tuple[str, set[int]]] = {}
    for trial in trials:
        statuses = [Status("dataset", "dataset", "ok", "", read_manifest(trial.prepare.output, "dataset").warnings)]
        statuses += [run_status(run.output, method) for method, grid in trial.runs.items() if (run := selected(grid))]
        for finding in (finding for status in statuses for finding in status.findings()):
            key = trial.source, trial.setting, re.sub(r"[-\d.,]", "", finding)
            found.setdefault(key, (finding, set()))[1].add(trial.seed)
    return [f"{key[0]}, {key[1]}, seed {some(sorted(seeds), 10)}: {text}" for key, (text, seeds) in found.items()]


def _selection(trial: Trial) -> Iterator[dict[str, Any]]:
    for method, grid in trial.runs.items():
        best, figures = selected(grid), validation_figures(grid)
        for run in grid:
            rule, value = figures.get(run, ("failed" if run.log.exists() else "not run", None))
            yield {
                **dict(zip([*KEYS, "seed"], (trial.source, trial.setting, method, trial.seed), strict=True)),
                **({"part": trial.part} if trial.part else {}),
                "run": run.output.name,
                "rule": rule,
                "validation": value,
                "selected": run is best,
            }


def _of_selected(trials: list[Trial], selection: pd.DataFrame, name: str) -> pd.DataFrame:
    """One of the evaluations' tables, for the selected runs."""
    words = dict.fromkeys(["run", "label", *(f"v{number}" for number in range(1, MOST_SETTINGS.bit_length()))], str)
    tables = [
        pd.read_csv(trial.prepare.workspace.evaluation / f"{name}.csv", converters=words)
        .drop(columns="method")
        .assign(source=trial.source, setting=trial.setting, seed=trial.seed, part=trial.part)
        for trial in trials
    ]
    chosen = selection.assign(part=selection.get("part", pd.Series("", selection.index)).fillna(""))
    merged = chosen.loc[chosen["selected"], [*KEYS, "seed", "part", "run"]].merge(pd.concat(tables))
    return merged if "part" in selection else merged.drop(columns="part")


def _means(table: pd.DataFrame, keys: list[str], figures: list[str]) -> pd.DataFrame:
    figures = [name for name in figures if name in table]
    by_seed = table.astype(dict.fromkeys(figures, float)).groupby([*keys, "seed"], sort=False, dropna=False)
    # Folds share their training rows, so they are averaged first and do not count as seeds.
    grouped = by_seed[figures].mean(skipna=False).reset_index().groupby(keys, sort=False, dropna=False)
    columns = {"seeds": grouped.size()}
    for name in figures:
        # A figure that some seed leaves undefined has no mean over the seeds that are counted.
        whole = grouped[name].count() == grouped.size()
        columns |= {name: grouped[name].mean().where(whole), f"{name}_se": grouped[name].sem().where(whole)}
    return pd.DataFrame(columns).reset_index()


def _short(summary: pd.DataFrame, figures: list[str]) -> pd.DataFrame:
    filled = {
        name: with_spread(summary, name, f"{name}_se") for name in summary.filter(figures).dropna(axis=1, how="all")
    }
    return summary[[*KEYS, "seeds"]].assign(**filled)


def _group_means(rows: pd.DataFrame, dataset: Dataset) -> pd.DataFrame:
    cell = ["label", *dataset.shortcuts]
    # Undo the apostrophe that guarded a label such as "=A" in the CSV files.
    words = [
        *dataset.counts()["class"],
        *(value for shortcut in dataset.shortcuts.values() for value in shortcut.values),
    ]
    rows = rows.replace({f"'{word}": word for word in words if f"'{word}" not in words})
    by_cell = rows.groupby(cell, sort=False)
    pooled = rows.assign(examples=by_cell["examples"].transform("mean"), small=by_cell["small"].transform("any"))
    return group_table(pooled, "method", dataset)


def _settings(study: Study) -> dict[str, dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {"study": study.model_dump(include={"seeds", "keep", "threads"})}
    for name, source in study.experiments().items():
        settings[name] = source.model_dump(include={"source", "prepare", "train", "teach"})
        settings |= {f"{name}, setting {own}": options for own, options in source.settings.items()}
        settings |= {f"{name}, method {own}": options for own, options in source.methods.items()}
    return settings
