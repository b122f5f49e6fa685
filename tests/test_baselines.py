"""What each baseline achieves with its defaults, on a table whose last column gives away a shortcut."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score
from toy import baseline_spec, prepare_toy, site, training_data

from tipmi_cli.methods.baselines import dfr, scpm
from tipmi_cli.methods.baselines.afr import hardness
from tipmi_cli.methods.method import find_method
from tipmi_cli.methods.runs import read_run
from tipmi_cli.modalities.values import Numbers
from tipmi_cli.models.compute import choose_compute
from tipmi_cli.targets.classes import choose_offsets
from tipmi_cli.training.trainer import Trainer

TRAIN, SEEN, FRESH = 1000, 1300, 2000


def problem(seed, columns=2):
    """Training data with the tie at 0.9, and the inputs, labels and shortcut of fresh rows with none."""
    random, count, seen = np.random.default_rng(seed), SEEN + FRESH, np.arange(SEEN)
    y = random.integers(2, size=count)
    v = np.where(random.random(count) < np.repeat([0.9, 0.5], [SEEN, FRESH]), y, 1 - y)
    m = 1.1 * y[:, None] + random.normal(size=(count, 2))
    x = np.column_stack([m + random.normal(0, 0.3, (count, 2)), v + random.normal(0, 0.2, count)]).astype(np.float32)
    if columns > 2:
        m = m @ random.normal(size=(2, columns)) + random.normal(0, 0.7, (count, columns))
    mediators = Numbers(m[seen].astype(np.float32))
    data = training_data(x[seen], y[seen], v[seen], TRAIN, mediators)
    return data, (x[SEEN:], y[SEEN:], v[SEEN:])


@pytest.fixture
def train(tmp_path):
    def run(name, data, seed=0, recipe="quick", **settings):
        method, spec = find_method(name), baseline_spec(name, recipe, seed=seed, **settings)
        return method.train(data, Trainer(spec, choose_compute("cpu"), tmp_path / name), spec).model

    return run


def judge(model, x, y, v):
    """The worst AUROC, and the score's correlation with the shortcut within a class."""
    score = model.logits(Numbers(x), choose_compute("cpu")) @ [-1, 1]
    worst = min(roc_auc_score(y, score, sample_weight=np.where(v == y, tie, 1 - tie)) for tie in (0.1, 0.9))
    return worst, np.mean([np.corrcoef(score[y == label], v[y == label])[0, 1] for label in (0, 1)])


@pytest.mark.parametrize(("seed", "columns"), list(enumerate([2, 2, 2, 16, 256, 2048])))
def test_mcpm_drops_the_shortcut_at_any_width_of_mediator(train, seed, columns):
    data, fresh = problem(seed, columns)
    worst, dependence = judge(train("mcpm", data, seed), *fresh)
    assert worst > 0.75 and abs(dependence) < 0.15


@pytest.mark.parametrize(("seed", "features"), list(enumerate([128, 256, 512, 1024, 1024, 2048])))
def test_scpm_drops_the_shortcut_at_any_width_of_features(train, monkeypatch, seed, features):
    monkeypatch.setattr("tipmi_cli.models.tabular.HIDDEN_UNITS", features)
    data, fresh = problem(seed)
    worst, dependence = judge(train("scpm", data, seed), *fresh)
    assert worst > 0.65 and abs(dependence) < 0.25


def test_the_papers_recipe_has_the_papers_scpm(train, monkeypatch):
    monkeypatch.delattr(scpm, "ScaledScpm")
    train("scpm", problem(0)[0], recipe="paper", epochs=1)


@pytest.mark.parametrize("name", ["gdro", "irm", "jtt", "dfr"])
def test_a_baseline_resists_the_shortcut_that_l2_follows(train, name):
    data, fresh = problem(0)
    plain, robust = (judge(train(method, data), *fresh) for method in ("l2", name))
    assert plain[0] < 0.5 < plain[1]
    assert robust[0] > plain[0] + 0.15 and robust[1] < plain[1] - 0.15


def test_dfr_scores_no_row_with_a_layer_that_saw_its_group(monkeypatch):
    monkeypatch.setattr(dfr, "SUBSETS", 2)
    groups = np.arange(120) // 2
    features, labels = np.random.default_rng(0).normal(size=(60, 200))[groups], groups % 2
    logits = dfr.out_of_fold(features, labels, labels, groups, 10, 0)
    assert 0.3 < roc_auc_score(labels, logits[:, 1]) < 0.7 and logits[:, 1].all()


def test_dfr_finds_nothing_in_noise(tipmi, tmp_path, monkeypatch):
    def noise(examples):
        values = np.random.default_rng(0).normal(size=examples.input.values.shape).astype(np.float32)
        return replace(examples, input=replace(examples.input, values=values))

    monkeypatch.setattr(dfr, "SUBSETS", 4)
    prepare_toy(tmp_path / "tipmi-work", rows=1600, sites={"site": site(0.5)}, edit=noise)
    tipmi("baseline", "dfr", "--epochs", 1, "--inverse-penalty", 10)
    figures = read_run(tmp_path / "tipmi-work/runs/dfr").manifest.details["validation"]
    assert max(figures.values()) < 0.65


@pytest.mark.parametrize("learnt", [0, 1])
def test_offsets_undo_as_much_of_the_classes_shares_as_the_model_learnt(learnt):
    random, shares = np.random.default_rng(0), np.array([0.9, 0.07, 0.03])
    labels = random.choice(3, 20_000, p=shares)
    logits = log_softmax(np.eye(3)[labels] + random.normal(size=(20_000, 3)) + learnt * np.log(shares), axis=1)
    assert choose_offsets(logits, labels, labels) == pytest.approx(learnt * np.log(0.9 / shares), abs=0.15)


def test_rare_classes_are_predicted(tipmi, tmp_path):
    def rare(examples):
        rows = np.arange(len(examples.table))
        examples.table["label"] = np.where(rows // 2 % 30 < 2, 1 + rows // 2 % 30, 0)
        signal = np.eye(3, dtype=np.float32)[examples.table["label"]] * [0, 1, 1]
        examples.input.values[:] = signal + np.random.default_rng(0).normal(size=signal.shape)
        return examples

    dataset = prepare_toy(tmp_path / "tipmi-work", rows=3000, classes=3, edit=rare)
    tipmi("baseline", "l2")
    run, test = read_run(tmp_path / "tipmi-work/runs/l2"), dataset.select("test")
    probabilities, labels = run.probabilities(dataset.inputs(test), choose_compute()), dataset.rows["label"][test]
    assert (run.decide(probabilities) == labels).groupby(labels).mean().min() > 0.3
    assert run.manifest.details["validation"]["worst_group_accuracy"] > 0.3
    assert (run.target.decide(probabilities, {}) == probabilities.argmax(1)).all()


def test_the_stored_figures_are_those_of_the_validation_rows(tipmi, tmp_path):
    dataset = prepare_toy(tmp_path / "tipmi-work", rows=600, sites={"site": site(0.7)})
    tipmi("baseline", "gdro", "--epochs", 1, "--sensitivity", 1)
    run, val = read_run(tmp_path / "tipmi-work/runs/gdro"), dataset.select("val")
    rows, scores = dataset.rows.iloc[val], run.probabilities(dataset.inputs(val), choose_compute())[:, 1]
    cells = ((scores >= run.threshold) == rows["label"]).groupby([rows["label"], rows["v1"]])
    assert cells.mean()[1].min() == 1
    assert run.manifest.details["validation"] == pytest.approx(
        {
            "auroc": roc_auc_score(rows["label"], scores),
            "worst_group_accuracy": cells.mean().min(),
            "balanced_auroc": roc_auc_score(rows["label"], scores, sample_weight=1 / cells.transform("size")),
        }
    )


def test_afr_weighs_hard_rows_most_and_classes_alike():
    logits, labels = torch.tensor([[2.0, 0], [2, 0], [0, 2], [0, 2]]), torch.tensor([0, 0, 0, 1])
    right, wrong = np.exp(-3 * np.array([1, np.exp(-2)]) / (1 + np.exp(-2)))
    expected = np.array([right / 3, right / 3, wrong / 3, right])
    assert hardness(logits, labels, 3).numpy() == pytest.approx(expected / expected.sum(), rel=1e-5)


def test_rrr_ignores_what_lies_outside_the_mask(tipmi, tmp_path):
    prepare_toy(tmp_path / "tipmi-work", "image", "mask", ["white-box"], [0.95], rows=800)
    for alpha in (0, 10):
        tipmi("baseline", "rrr", "--alpha", alpha, "--epochs", 6, "--name", alpha)
    tipmi("evaluate", "--resamples", 0)
    worst = pd.read_csv(tmp_path / "tipmi-work/evaluation/summary.csv", index_col="run")["auroc_worst"]
    assert worst[10] > worst[0] + 0.15
    assert "whole network" in tipmi("baseline", "rrr", "--tune", "head", status=2).err
    prepare_toy(tmp_path / "numbers")
    assert "needs images with masks" in tipmi("baseline", "rrr", "--work", "numbers", status=2).err
