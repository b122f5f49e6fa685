"""Shifts by weighting, on scores made up for the purpose."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from tipmi_cli.data.shortcuts import Shortcut, by_column
from tipmi_cli.evaluation import measures
from tipmi_cli.evaluation.figures import slices
from tipmi_cli.evaluation.notes import notes_on
from tipmi_cli.evaluation.shifts import scored_rows, shifts_of
from tipmi_cli.targets.classes import classes_of

SQUARES, BOX = Shortcut("squares", True, 0.95, ["0", "1"]), Shortcut("black-box", True, 0.8, ["0", "1"])
SITE = Shortcut("site", False, None, ["north", "south"])
SITES = Shortcut("site", False, None, ["north", "south", "west"])


def bootstrap(probabilities, units, shifts, resamples):
    found = measures.bootstrap(probabilities, probabilities.argmax(1), units, shifts, resamples)
    return SimpleNamespace(draws=found.headlines, grid=found.grid(shifts, "auroc"))


def scored(*shortcuts, count=600, lean=1.0, keep=None, hold_out=None):
    """Units, shifts and probabilities of a model that leans on each shortcut."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(count), "group": np.arange(count) // 2, "label": random.random(count) < 0.4})
    rows = rows.astype(int)
    named = by_column(shortcuts)
    for column, shortcut in named.items():
        rows[column] = np.where(
            random.random(count) < 0.5, rows["label"], random.integers(len(shortcut.values), size=count)
        )
    positions = np.arange(count) if keep is None else np.flatnonzero(keep(rows))
    manifest = SimpleNamespace(settings={"hold_out": hold_out})
    dataset = SimpleNamespace(
        rows=rows, shortcuts=named, target=classes_of(["no", "yes"]), manifest=manifest, outcome_columns=[]
    )
    units = scored_rows(dataset, positions)
    logits = random.normal(size=count)[units.table["position"]] + 1.5 * units.labels - 1
    logits = logits + lean * units.table[list(named)].to_numpy() @ np.array([1, 0.6, 0.8])[: len(named)]
    positive = 1 / (1 + np.exp(-logits))
    return units, shifts_of(units, rows), np.stack([1 - positive, positive], axis=1)


def draw(units, point, random, size=60_000):
    """Units of a test set drawn at random from a shift: a label, then its shortcuts, then an example of that cell."""
    labels = random.choice(units.labels, size)
    values = [np.where(random.random(size) < p, labels, 1 - labels) for p in point]
    wanted = pd.DataFrame({"label": labels} | dict(zip(units.shortcuts, values, strict=True))).value_counts()
    members = units.table.groupby(["label", *units.shortcuts]).indices
    return np.concatenate([random.choice(members[cell], count) for cell, count in wanted.items()])


@pytest.mark.parametrize(
    "shortcuts", [(SQUARES, SITE, SITE), (SQUARES,), (SQUARES, BOX), (SITE,), (SQUARES, SITE), (SITE, SITE)]
)
def test_weighted_shifts_agree_with_shifts_drawn_at_random(shortcuts):
    units, shifts, probabilities = scored(*shortcuts)
    grid = bootstrap(probabilities, units, shifts, 0).grid.dropna(axis=1)
    random = np.random.default_rng(1)
    assert grid["auroc"].max() - grid["auroc"].min() > 0.1
    for *point, auroc in grid.iloc[[0, 3, len(grid) // 2, -3, -1]].itertuples(index=False):
        drawn = draw(units, point, random)
        assert auroc == pytest.approx(roc_auc_score(units.labels[drawn], probabilities[drawn, 1]), abs=0.008)


def test_headlines_are_points_of_the_grid():
    units, shifts, probabilities = scored(SQUARES, BOX)
    found = bootstrap(probabilities, units, shifts, 100)
    grid = found.grid.set_index(["p_v1", "p_v2"])
    assert len(grid) == 10 * 9 and len(found.draws) == 101
    expected = [grid["auroc"][0.95, 0.8], grid["auroc"][0.5, 0.5], grid["auroc"][0.1, 0.1], grid["auroc"][0.95, 0.8]]
    assert found.draws.iloc[0].tolist() == pytest.approx(expected)
    assert (grid["auroc_low"] < grid["auroc"]).all() and (grid["auroc"] < grid["auroc_high"]).all()


def test_an_observed_source_is_the_training_rows_own_distribution():
    units, shifts, probabilities = scored(SITE, SITE)
    source = bootstrap(probabilities, units, shifts, 0).draws["auroc_source"].item()
    assert source == pytest.approx(roc_auc_score(units.labels, probabilities[:, 1]))


def test_three_sites_have_no_grid_and_a_balanced_auroc():
    units, shifts, probabilities = scored(SITES)
    found = bootstrap(probabilities, units, shifts, 0)
    weights = 1 / units.table.groupby(["label", "v1"])["id"].transform("size")
    assert found.draws["auroc_independent"].item() == pytest.approx(
        roc_auc_score(units.labels, probabilities[:, 1], sample_weight=weights)
    )
    assert found.grid.empty and found.draws["auroc_worst"].isna().all() and "no grid" in " ".join(notes_on(units))


def test_an_empty_cell_leaves_the_shifts_empty_and_is_named():
    units, shifts, probabilities = scored(SITE, keep=lambda rows: (rows["label"] == 0) | (rows["v1"] == 1))
    draws = bootstrap(probabilities, units, shifts, 20).draws
    assert draws.pop("auroc_test").notna().all() and draws.isna().all().all()
    assert "no test rows with (label yes, site north)" in " ".join(notes_on(units))


def test_a_model_that_ignores_the_shortcuts_has_no_gap():
    units, shifts, probabilities = scored(SQUARES, BOX, lean=0)
    assert np.ptp(bootstrap(probabilities, units, shifts, 0).grid["auroc"]) < 1e-12
    assert measures.flip_rate(probabilities.argmax(1), units) == 0
    assert measures.risk_gap(probabilities, units, shifts) < 1e-12
    assert measures.conditional_mmd(probabilities, units) < 1e-6


def test_proposition_2_against_naive_versions():
    units, shifts, probabilities = scored(SQUARES, count=200)
    labels, values, scores = units.labels, units.table["v1"].to_numpy(), probabilities[:, 1]

    def risk(p):
        return brier_score_loss(labels, scores, sample_weight=np.where(values == labels, p, 1 - p))

    def kernel(first, second):
        return np.exp(-2 * (first[:, None] - second) ** 2 / (2 * measures.MMD_BANDWIDTH**2)).mean()

    assert measures.risk_gap(probabilities, units, shifts) == pytest.approx(risk(0.1) - risk(0.95))
    mmd = 0
    for label in (0, 1):
        off, on = (scores[(labels == label) & (values == value)] for value in (0, 1))
        mmd += (labels == label).mean() * np.sqrt(kernel(off, off) + kernel(on, on) - 2 * kernel(off, on))
    assert measures.conditional_mmd(probabilities, units) == pytest.approx(mmd)

    teacher = probabilities[:200].copy()
    teacher[::3] = np.nan  # rows without a mediator
    distances = pd.Series(np.abs(np.tile(teacher[:, 1], 2) - scores)).groupby([labels, values]).mean()
    run = SimpleNamespace(teacher=teacher, probabilities=probabilities)
    assert measures.teacher_gap(run, units) == pytest.approx(distances.max())
    flips = ((scores[:200] > 0.5) != (scores[200:] > 0.5)).mean()
    assert measures.flip_rate(probabilities.argmax(1), units) == flips > 0


def test_pairing_finds_a_difference_that_separate_intervals_miss():
    units, shifts, leaning = scored(SQUARES, lean=0.1)
    runs = {"leaning": leaning, "blind": scored(SQUARES, lean=0)[2]}
    draws = {name: bootstrap(found, units, shifts, 200).draws for name, found in runs.items()}
    table = measures.paired_differences(draws).set_index(["run", "against", "metric"])
    gain, loss = table.loc["blind", "leaning", "auroc_worst"], table.loc["leaning", "blind", "auroc_worst"]
    assert 0 < gain["low"] < gain["difference"] < gain["high"] == -loss["low"]
    assert draws["blind"]["auroc_worst"].quantile(0.025) < draws["leaning"]["auroc_worst"].quantile(0.975)


@pytest.mark.parametrize("shortcuts", [(), (SITE,), (SQUARES,)])
def test_a_held_out_site_is_never_the_source(shortcuts):
    units, shifts, probabilities = scored(*shortcuts, hold_out="hospital")
    draws = bootstrap(probabilities, units, shifts, 20).draws
    assert draws["auroc_source"].isna().all() and draws["auroc_test"].std() > 0
    assert draws["auroc_test"][0] == pytest.approx(
        roc_auc_score(units.labels, probabilities[:, 1], sample_weight=units.weights)
    )
    notes = " ".join(notes_on(units))
    assert "Read auroc_test" in notes and "--hold-out" not in notes


@pytest.mark.parametrize(
    ("negatives", "marks"), [(90, {"training": 0.9}), (40, {"training, class no": 0.4, "training, class yes": 0.9})]
)
def test_training_is_marked_at_each_classs_own_tie(negatives, marks):
    units, _, probabilities = scored(SITE)
    training = pd.DataFrame(
        {"label": np.repeat([0, 1], 100), "v1": np.r_[np.arange(100) >= negatives, [0] * 10, [1] * 90]}
    )
    shifts = shifts_of(units, training)
    grid = bootstrap(probabilities, units, shifts, 0).grid
    (panel,) = slices(grid.assign(run="l2"), "run", shifts.trained_at, "auroc")
    assert panel.marks == pytest.approx(marks)


@pytest.mark.parametrize(("groups", "has_interval"), [(1, False), (2, False), (4, False), (5, True)])
def test_a_cell_of_a_few_groups_gives_no_interval(groups, has_interval):
    def keep(rows):
        rare = (rows["label"] == 1) & (rows["v1"] == 0)
        pairs = rare & (rare.groupby(rows["group"]).transform("sum") == 2)
        return ~rare | (pairs & (pairs.cumsum() <= 2 * groups))

    units, shifts, probabilities = scored(SITE, count=2000, keep=keep)
    found = bootstrap(probabilities, units, shifts, 100)
    assert found.grid["auroc"].notna().all() and (found.grid["auroc_low"].notna() == has_interval).all()
    assert found.draws[1:].notna().any().tolist() == [has_interval] * 3 + [True]
    assert ("have no interval" in " ".join(notes_on(units))) != has_interval


def test_the_brier_score_of_each_class_counts_by_its_share():
    units, shifts, probabilities = scored(SITE)
    errors = pd.Series((probabilities[:, 1] - units.labels) ** 2)
    cells = errors.groupby([units.labels, units.table["v1"] == units.labels]).mean()
    reversed_risk = sum((units.labels == y).mean() * (0.1 * cells[y, True] + 0.9 * cells[y, False]) for y in (0, 1))
    assert measures.risk_gap(probabilities, units, shifts) == pytest.approx(reversed_risk - errors.mean())


def test_a_panel_varies_one_shortcut_with_the_other_at_a_half():
    units, shifts, probabilities = scored(SQUARES, BOX)
    grid = bootstrap(probabilities, units, shifts, 0).grid
    first, second = slices(grid.assign(run="l2"), "run", shifts.trained_at, "auroc")
    assert first.curves["auroc"].tolist() == grid.query("p_v2 == 0.5")["auroc"].tolist()
    assert (first.marks, second.marks) == ({"training": 0.95}, {"training": 0.8})


def test_tables_by_value_and_of_confusion_weigh_paintings_as_in_training():
    units, _, probabilities = scored(SQUARES)
    run = SimpleNamespace(probabilities=probabilities, predicted=probabilities.argmax(1))
    weights, odd = np.where(units.table["v1"] == units.labels, 0.95, 0.05), units.table["id"].to_numpy() % 2 == 1
    by = measures.figures_by(run, units, {"odd": odd}).iloc[1]
    assert by["examples"] == 300
    assert by["accuracy"] == pytest.approx(np.average((run.predicted == units.labels)[odd], weights=weights[odd]))
    missed = measures.confusion_table(run, units).query("label == 'yes' and prediction == 'no'")["examples"].item()
    assert missed == pytest.approx(weights[(units.labels == 1) & (run.predicted == 0)].sum())
