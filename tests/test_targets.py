"""Several labels, grades and numbers, from the table to ONNX."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import tipmi_cli
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError
from tipmi_cli.methods.losses import LabelLoss
from tipmi_cli.methods.plus.within_class import WithinClass
from tipmi_cli.targets.base import Cells
from tipmi_cli.targets.grades import Grades
from tipmi_cli.targets.labels import Labels
from tipmi_cli.targets.numbers import Number

GRADES = ["none", "mild", "moderate", "severe"]
FINDINGS = ["effusion", "mass", "scar"]
TARGETS = {
    "labels": {"label": FINDINGS},
    "ordinal": {"label": "grade", "target": "ordinal", "grades": GRADES},
    "number": {"label": "age", "target": "number"},
}
METRIC = {"labels": "auroc", "ordinal": "kappa", "number": "r2"}
ROLES = {"input": "x1,x2,x3,stamp", "mediator": "m1,m2,m3", "id": "id", "split": "split"}
each_target = pytest.mark.parametrize("kind", TARGETS)


def patients(rows=1200, tie=0.9):
    """Three causes that the input shows dimly, and a stamp of the site, which goes with the first but not in test."""
    random = np.random.default_rng(0)
    causes = random.normal(size=(rows, 3))
    noisy = causes + random.normal(0, 0.4, causes.shape)
    split = random.choice(["train", "val", "test"], rows, p=[0.55, 0.15, 0.3])
    site = (noisy[:, 0] > 0) == (random.random(rows) < np.where(split == "test", 0.5, tie))
    findings = np.where(random.random((rows, 3)) < 0.2, "", np.where(noisy > [0, 0.5, 1], "yes", "no"))
    table = pd.DataFrame(findings, columns=FINDINGS).assign(id=range(rows), split=split, site=np.where(site, "a", "b"))
    table[["m1", "m2", "m3"]], table[["x1", "x2", "x3"]] = causes, causes + random.normal(0, 0.8, causes.shape)
    grades = np.take(GRADES, np.searchsorted([-0.8, 0, 1.3], noisy[:, 0]))
    return table.assign(stamp=site + random.normal(0, 0.1, rows), grade=grades, age=(5000 + 300 * noisy[:, 0]).round(1))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    made = {}

    def workspace(kind):
        if kind not in made:
            made[kind] = work = tmp_path_factory.mktemp(kind)
            tipmi_cli.prepare("custom", table=patients(), shortcut_column="site", work=work, **ROLES, **TARGETS[kind])
            tipmi_cli.teach(folds=2, work=work)
            for stage, options in (("distill", {}), ("distill", {"plus": True, "known": "site"}), ("mbm", {})):
                getattr(tipmi_cli, stage)(work=work, **options)
            tipmi_cli.distill(plus=True, name="untold", work=work)
            tipmi_cli.baseline("l2", work=work)
        return made[kind]

    return workspace


@each_target
def test_plus_gives_up_the_shortcut_that_l2_learns(trained, kind):
    summary = tipmi_cli.evaluate(work=trained(kind)).summary.set_index("run")
    worst, source = (summary[f"{METRIC[kind]}_{it}"] for it in ("worst", "source"))
    assert (source > 0.35).all()
    for run in ("tipmi-plus", "untold"):
        assert worst[run] > worst["l2"] + 0.05
        assert source[run] - worst[run] < 0.6 * (source["l2"] - worst["l2"])


@each_target
def test_figures_agree_with_scikit_learn(trained, kind):
    test = patients().query("split == 'test'")
    said = tipmi_cli.load_run(trained(kind) / "runs/l2").predict(test)
    evaluation = tipmi_cli.evaluate(runs="l2", name="one", work=trained(kind))
    if kind == "number":
        pair = test["age"], said["prediction"]
        expected = {"r2_test": metrics.r2_score(*pair), "mae": metrics.mean_absolute_error(*pair)}
        expected["rmse"] = metrics.root_mean_squared_error(*pair)
        assert list(said) == ["input", "prediction"]
    elif kind == "ordinal":
        pair = [column.map(GRADES.index) for column in (test["grade"], said["prediction"])]
        expected = {"kappa_test": metrics.cohen_kappa_score(*pair, weights="quadratic")}
        expected |= {"mae": metrics.mean_absolute_error(*pair), "accuracy": metrics.accuracy_score(*pair)}
        assert set(said["prediction"]) == set(GRADES) and np.allclose(said.filter(like="p_").sum(axis=1), 1)
    else:
        pairs = [((test[it] == "yes")[test[it] != ""], said[f"p_{it}"][test[it] != ""]) for it in FINDINGS]
        each = [metrics.roc_auc_score(*pair) for pair in pairs]
        expected = {
            "auroc_test": np.mean(each),
            "auprc": np.mean([metrics.average_precision_score(*it) for it in pairs]),
        }
        assert evaluation.labels["auroc_test"].tolist() == pytest.approx(each)
        worst = evaluation.shifts.groupby("label", sort=False)["auroc"].min()
        assert evaluation.summary["auroc_worst"].item() == pytest.approx(worst[FINDINGS].mean())
        assert evaluation.labels["examples"].tolist() == [len(truth) for truth, _ in pairs]
    assert evaluation.summary.iloc[0][list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)


@each_target
def test_the_audit_blames_the_site(trained, kind):
    findings = tipmi_cli.audit(runs=["l2", "tipmi-plus"], on="test", work=trained(kind)).findings
    site = findings[findings["finding"] == "site"].set_index("run")
    assert site["verdict"]["l2"] == "relies" and site["reliance"]["tipmi-plus"] < site["reliance"]["l2"] / 2


@each_target
def test_onnx_and_a_table_of_scores_give_the_run_back(tipmi, trained, kind):
    onnxruntime = pytest.importorskip("onnxruntime")
    work, table = Path("copy"), patients()
    trained(kind).copy(work)
    table.to_csv("t.csv", index=False)
    for _ in range(2):
        tipmi("predict", "l2", "--table", "t.csv", "--id", "id", "--out", "said.csv", "--work", work)
    tipmi("export", "l2", "--out", "m.onnx", "--work", work)
    session = onnxruntime.InferenceSession("m.onnx")
    scores = session.run(None, {"numbers": table[ROLES["input"].split(",")].to_numpy(np.float32)})[0]
    assert np.allclose(scores, pd.read_csv("said.csv").filter(regex="^p_" if kind != "number" else "^pred"), atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["target"]) == kind
    tipmi("import", "scores", "said.csv", "--work", work)
    tipmi("import", "model", "m.onnx", "--work", work)
    figures = tipmi_cli.evaluate(runs=["l2", "scores", "model"], work=work).summary[f"{METRIC[kind]}_worst"]
    assert np.ptp(figures) < 1e-4
    assert str(Dataset(work / "dataset").target) in tipmi("inspect", "--work", work).out


@pytest.mark.parametrize("method", ["l2", "plus"])
def test_a_gap_is_never_a_negative(tmp_path, method):
    """Most positives are blanked, where nothing in the input tells them from the negatives."""
    table = patients().assign(effusion=np.random.default_rng(1).choice(["yes", "no", ""], 1200, p=[0.18, 0.02, 0.8]))
    tipmi_cli.prepare("custom", table=table, input="x1,x2,x3", label=FINDINGS, work=tmp_path)
    run = tipmi_cli.baseline("l2", work=tmp_path) if method == "l2" else tipmi_cli.distill(plus=True, work=tmp_path)
    assert run.predict(table)["p_effusion"].mean() == pytest.approx(0.9, abs=0.08)


def test_a_study_pools_each_target_by_its_own_figure(tipmi):
    patients(300).drop(columns="split").to_csv("t.csv", index=False)
    common = {"table": "t.csv", "input": ROLES["input"], "shortcut-column": "site"}
    sources = {kind: {"source": "custom", "prepare": common | own} for kind, own in TARGETS.items()}
    study = {"sources": sources, "methods": {"l2": {"epochs": [1, 3]}}, "seeds": 1, "cross-validate": 2}
    Path("s.yaml").write_text(json.dumps(study))
    tipmi("study", "s.yaml", "--work", "w", "--jobs", 1)
    (summary,), (pooled,) = (list(map(pd.read_csv, Path("w").rglob(f"{it}.csv")))[:1] for it in ("summary", "pooled"))
    pooled = pooled[pooled["part"] == "(all)"].set_index("source")
    for kind, metric in METRIC.items():
        assert pooled.loc[kind, list(METRIC.values())].dropna().index.tolist() == [metric]
        assert pooled.loc[kind, f"{metric}_low"] < pooled.loc[kind, metric] and pooled.loc[kind, "examples"] == 300
        assert summary.set_index("source").loc[kind, f"{metric}_test"] == pytest.approx(
            pooled.loc[kind, metric], abs=0.1
        )


@each_target
def test_an_injected_shortcut_is_tied_to_the_upper_side(tmp_path, kind):
    table = patients().assign(note=[f"the note of {it}" for it in range(1200)])
    dataset = tipmi_cli.prepare("custom", table=table, input="note", shortcuts="the-be", work=tmp_path, **TARGETS[kind])
    upper = {"labels": table["effusion"] == "yes", "ordinal": table["grade"].isin(GRADES[2:])}
    upper = upper.get(kind, table["age"] > table["age"].median())
    known = (table["effusion"] != "") | (kind != "labels")
    assert (dataset.rows["v1"] == upper)[known].mean() == pytest.approx(0.9, abs=0.01)
    assert kind != "labels" or dataset.rows["v1"][~known].mean() == pytest.approx(0.5, abs=0.01)


def test_a_number_is_scaled_by_the_training_rows_alone(tmp_path):
    table = patients(200)
    table.loc[table["split"] != "train", "age"] += 77
    table["age"] = table["age"].map("{:.1f} days".format).str.replace(".", ",")
    target = tipmi_cli.prepare("custom", table=table, work=tmp_path, **ROLES, **TARGETS["number"]).target
    ages = patients(200).query("split == 'train'")["age"]
    assert (target.unit, target.mean, target.scale) == (
        "days",
        pytest.approx(ages.mean()),
        pytest.approx(ages.std(ddof=0)),
    )


@pytest.mark.parametrize("target", [Grades(list("abcd"), 2), Number(["low", "high"], "age")], ids=["kappa", "r2"])
def test_a_shifted_figure_is_that_of_reweighted_rows(target):
    random = np.random.default_rng(0)
    outcomes, settings = random.integers(4, size=300), random.integers(2, size=300)
    predicted = (outcomes + settings * random.integers(-1, 3, 300)).clip(0, 3)
    labels = outcomes if target.has_classes else outcomes // 2
    shift = random.dirichlet([1, 1], len(target.names))
    sizes = pd.crosstab(labels, settings).to_numpy()
    weights = (shift * sizes.sum(1, keepdims=True) / sizes)[labels, settings]
    if target.has_classes:
        expected = metrics.cohen_kappa_score(outcomes, predicted, weights="quadratic", sample_weight=weights)
    else:
        expected = metrics.r2_score(outcomes, predicted, sample_weight=weights)
    found = target.shifted(None, predicted, outcomes, Cells(labels, settings, shift[None]), np.ones((300, 1)))
    assert found.item() == pytest.approx(expected)
    assert np.isnan(
        target.shifted(None, predicted, outcomes, Cells(labels, 0 * settings, shift[None]), np.ones((300, 1)))
    )


def test_the_loss_of_grades_minds_the_distance():
    logits = 5 * torch.eye(4)
    losses = Grades(list("abcd"), 2).loss(logits, torch.zeros(4, dtype=torch.int64), "none")
    below = logits.softmax(1).cumsum(1)[:, :-1]
    assert torch.allclose(losses, -below.log().sum(1), atol=1e-5) and (losses.diff() > 1).all()


def test_without_gamma_what_the_labels_explain_costs_nothing():
    outcomes = np.random.default_rng(0).choice([0, 1, np.nan], (60, 2)).astype(np.float32)
    target, errors = Labels([], ["a", "b"], []), torch.tensor(np.nan_to_num(outcomes) @ [[1.0, 2], [-1, 0.5]]).float()
    errors -= errors.mean(0)
    losses = [WithinClass(target, 0 * errors, outcomes, gamma).loss(errors, torch.arange(60)) for gamma in (0, 1)]
    assert list(map(float, losses)) == pytest.approx([0, errors.square().mean().item()], abs=1e-3)


@each_target
def test_no_loss_waits_for_the_device(trained, kind):
    """The meta device has no values to hand back, so whatever would wait for a GPU raises an error there."""
    dataset = Dataset(trained(kind) / "dataset")
    target, outcomes, rows = dataset.target, dataset.outcomes, torch.arange(16, device="meta")
    student = WithinClass(target, torch.tensor(target.as_logits(outcomes)), outcomes, 0.5)
    for objective in (LabelLoss(target, outcomes), student):
        logits = torch.zeros(16, target.outputs, device="meta", requires_grad=True)
        objective.to("meta").loss(logits, rows).backward()
        assert logits.grad.dtype == torch.float32


def test_values_for_unknown_must_be_named(tmp_path):
    table = patients(200).replace({"": "-1"}).assign(stars=np.resize(["10", "2", "no majority", "1"], 200))
    given = {"table": table, "input": "x1", "work": tmp_path, "force": True}
    with pytest.raises(UserError, match=r"(?s)'effusion' has '-1', 'no', 'yes'.*--gaps.*'mass'.*'scar'"):
        tipmi_cli.prepare("custom", label=FINDINGS, positive="yes", **given)
    outcomes = tipmi_cli.prepare("custom", label=FINDINGS, gaps="-1", **given).outcomes
    assert np.array_equal(np.isnan(outcomes), table[FINDINGS] == "-1")
    with pytest.raises(UserError, match="not clear from 'no majority'"):
        tipmi_cli.prepare("custom", label="stars", target="ordinal", **given)
    tipmi_cli.prepare("custom", label="stars", target="ordinal", gaps="No majority", **given)
    assert (dataset := Dataset(tmp_path / "dataset")).classes == ["1", "2", "10"] and len(dataset.rows) == 150


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label": "age"}, "or pass --target number"),
        ({"label": "grade", "target": "number"}, "needs two different numbers"),
        ({"label": "grade", "target": "ordinal", "grades": "none,mild,severe"}, "'moderate' is not among --grades"),
        ({"label": "age,grade", "target": "number"}, "takes one --label"),
        ({"label": "mass,ticked"}, "never a negative"),
        ({"label": "mass,scar", "gaps": "unsure"}, "which no row has"),
        ({"label": "holed", "target": "number"}, r"(?s)row 4: 'holed' is empty.*row 6: '<5'"),
    ],
)
def test_bad_targets_are_refused(tmp_path, options, cause):
    table = patients(200).assign(ticked=np.resize(["1", ""], 200), holed=["1", "2", "3", "", "4", "<5", *range(194)])
    with pytest.raises(UserError, match=cause):
        tipmi_cli.prepare("custom", table=table, input="x1", work=tmp_path, **options)


@each_target
def test_a_baseline_of_groups_needs_classes_or_grades(trained, kind, tmp_path):
    trained(kind).copy(work := tmp_path / "copy")
    assert tipmi_cli.baseline("sd", work=work).history["train_loss"].diff().sum() < 0
    if kind == "ordinal":
        assert tipmi_cli.baseline("gdro", work=work).run.manifest.details["validation"]["kappa"] > 0.4
    else:
        with pytest.raises(UserError, match="gdro is defined for one class or grade in each row"):
            tipmi_cli.baseline("gdro", work=work)


def test_plus_learns_a_label_that_the_mediator_is_silent_on(tmp_path):
    tipmi_cli.prepare("custom", table=patients(), label=FINDINGS, work=tmp_path, **ROLES | {"mediator": "m1,m2"})
    assert any("no better than chance on 'scar: yes'," in it for it in tipmi_cli.teach(folds=2, work=tmp_path).warnings)
    tipmi_cli.distill(plus=True, work=tmp_path)
    assert tipmi_cli.evaluate(work=tmp_path, resamples=0).labels.set_index("label")["auroc_test"]["scar"] > 0.8
