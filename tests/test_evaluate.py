"""`evaluate` from the command line."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score
from toy import prepare_toy, site

from tipmi_cli.commands.app import run
from tipmi_cli.evaluation.evaluate import evaluate
from tipmi_cli.evaluation.page import latex, markdown

COLUMNS = "run method auroc_source auroc_independent auroc_worst worst_group_accuracy flip_rate parameters train_rows"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    work = tmp_path_factory.mktemp("digits") / "work"
    for command in (
        "prepare digits --size 16",
        "teach --folds 2 --epochs 2",
        "distill --epochs 1",
        "baseline l2 --epochs 1",
    ):
        assert run([*command.split(), "--work", str(work)]) == 0
    return work


@pytest.fixture
def work(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "tipmi-work")


def write_table(path, classes=("no", "yes"), sites=("north", "south"), seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(300) % len(classes)
    site = np.where(random.random(300) < 0.4, labels % len(sites), random.integers(len(sites), size=300))
    table = {"a": labels + random.normal(size=300), "b": site + random.normal(size=300) + 777000}
    pd.DataFrame(table | {"y": np.take(classes, labels), "site": np.take(sites, site)}).to_csv(path, index=False)


def prepare(tipmi, table, *options):
    tipmi("prepare", "custom", "--table", table, "--input", "a,b", "--label", "y", *options)


def test_the_files_agree_with_each_other(tipmi, work):
    assert "tipmi" in tipmi("evaluate", "--by", "Digit").out
    folder = work / "evaluation"
    summary, shifts = pd.read_csv(folder / "summary.csv"), pd.read_csv(folder / "shifts.csv")
    assert list(summary)[:9] == COLUMNS.split()
    assert list(shifts) == ["run", "method", "p_v1", "p_v2", "auroc", "auroc_low", "auroc_high"]
    assert shifts.groupby("run")["auroc"].min().tolist() == summary["auroc_worst"].tolist()
    assert summary["teacher_gap"].notna().tolist() == [False, True] and summary["teacher_auroc_test"][1] > 0.8
    for row in summary.itertuples():
        own = pd.read_parquet(folder / "predictions.parquet").query("run == @row.run")
        assert len(own) == 4 * own["id"].nunique()
        assert row.auroc_independent == pytest.approx(roc_auc_score(own["label"], own["score"]))
        positive = own["score"] >= row.threshold
        assert row.flip_rate == pytest.approx((positive.groupby(own["id"]).nunique() > 1).mean())
        accuracies = (positive == own["label"]).groupby([own["label"], own["v1"], own["v2"]]).mean()
        assert row.worst_group_accuracy == pytest.approx(accuracies.min())
    assert pd.read_csv(folder / "by.csv")["value"].nunique() == 10
    page = (folder / "report.html").read_text()
    # Two figures, the sample inputs, and each run's surest mistakes.
    assert page.count("data:image/png") == 2 + 8 + 2 * 8 and "when the tie of" in page
    assert (folder / "shifts.pdf").read_bytes().startswith(b"%PDF")


def test_scores_outlive_the_weights_but_not_the_run(tipmi, work):
    before = evaluate(work, resamples=20)
    shutil.rmtree(work / "evaluation")
    (work / "runs/tipmi/model.safetensors").unlink()
    tipmi("baseline", "l2", "--epochs", 1, "--seed", 1, "--force")
    after = evaluate(work, resamples=20)
    pd.testing.assert_frame_equal(after.draws["tipmi"], before.draws["tipmi"])
    assert not after.draws["l2"].equals(before.draws["l2"])


def test_stale_runs_are_left_out_or_refused(tipmi, work):
    tipmi("teach", "--folds", 2, "--epochs", 1, "--force")
    assert "The run tipmi is stale" in tipmi("evaluate", "--resamples", 0).err
    assert pd.read_csv(work / "evaluation/summary.csv")["run"].tolist() == ["l2"]
    assert "stale" in tipmi("evaluate", "l2", "tipmi", status=2).err
    tipmi("prepare", "digits", "--size", 16, "--seed", 1, "--force")
    assert "the dataset has changed" in tipmi("evaluate", status=2).err


def test_another_dataset_loses_the_rows_that_a_run_trained_on(tipmi, work, tmp_path):
    tipmi("prepare", "digits", "--size", 16, "--seed", 1, "--shortcuts", "squares", "--work", "other")
    shutil.move(work / "runs/l2", tmp_path / "copied")
    assert "are left out" in tipmi("evaluate", "copied", "--dataset", "other", "--name", "second").err
    tested = [
        set(pd.read_parquet(f"{name}/dataset/rows.parquet").query("split == 'test'")["id"]) for name in (work, "other")
    ]
    assert set(pd.read_parquet(work / "evaluation/second/predictions.parquet")["id"]) == tested[0] & tested[1]
    assert not (work / "evaluation/summary.csv").exists()


def test_datasets_that_do_not_fit_and_other_mistakes(tipmi, work):
    tipmi("prepare", "digits", "--size", 20, "--work", "larger")
    write_table("table.csv")
    prepare(tipmi, "table.csv", "--work", "table")
    assert "image size 16" in tipmi("evaluate", "--dataset", "larger", "--name", "x", status=2).err
    assert "the classes" in tipmi("evaluate", "--dataset", "table/dataset", "--name", "x", status=2).err
    assert "--name" in tipmi("evaluate", "--dataset", "larger", status=2).err
    assert "It has: digit" in tipmi("evaluate", "--by", "site", status=2).err
    assert "no finished runs" in tipmi("evaluate", "--work", "table", status=2).err


def test_without_a_shortcut_only_the_source_is_filled(tipmi, tmp_path):
    write_table("table.csv")
    prepare(tipmi, "table.csv")
    tipmi("baseline", "l2", "--epochs", 3)
    assert "--hold-out" in tipmi("evaluate").err
    summary = pd.read_csv("tipmi-work/evaluation/summary.csv")[COLUMNS.split()[2:7]]
    assert summary.notna().iloc[0].tolist() == [True, False, False, False, False]


def test_a_held_out_site_has_an_auroc_and_a_reason_for_the_gaps(tipmi):
    write_table("table.csv")
    prepare(tipmi, "table.csv", "--shortcut-column", "site", "--hold-out", "site=south")
    tipmi("baseline", "l2", "--epochs", 3)
    assert "no test rows with (label no, site north)" in tipmi("evaluate").err
    summary = pd.read_csv("tipmi-work/evaluation/summary.csv").iloc[0]
    assert summary["auroc_test"] > 0.5 and summary[["auroc_source", "auroc_worst", "flip_rate"]].isna().all()


def test_users_text_stays_text_and_their_inputs_stay_private(tipmi, tmp_path):
    write_table("table.csv", ("<script>alert(1)</script>", "=1+2", "$x^$"), ("<b>north", "south", "west"))
    prepare(tipmi, "table.csv", "--shortcut-column", "site")
    tipmi("baseline", "l2", "--epochs", 3)
    tipmi("evaluate")
    folder = tmp_path / "tipmi-work/evaluation"
    page = (folder / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "<script" not in page and "<b>" not in page and "b: 77700" not in page
    assert "'=1+2" in (folder / "confusion.csv").read_text()
    assert "score_=1+2" in pd.read_parquet(folder / "predictions.parquet") and len(pd.read_csv(folder / "by.csv")) == 3
    assert pd.read_csv(folder / "summary.csv")[["auroc_independent", "macro_f1"]].notna().all().all()
    tipmi("evaluate", "--samples")
    assert "b: 77700" in (folder / "report.html").read_text()


def test_markdown_and_latex_keep_text_as_text():
    table = pd.DataFrame({"run": ["<i>|50%\n\\input{x}"], "auroc_worst": [0.5]})
    assert markdown(table).splitlines()[2] == r"| \<i\>\|50% \\input{x} | 0.500 |"
    assert r"\textless{}i\textgreater{}\textbar{}50\% \textbackslash{}input\{x\} & 0.500 \\" in latex(table)


def test_a_held_out_site_is_compared_by_auroc_test(tipmi):
    write_table("table.csv")
    prepare(tipmi, "table.csv", "--hold-out", "site=south")
    tipmi("baseline", "l2", "--epochs", 3)
    tipmi("baseline", "sd", "--epochs", 3)
    shown = tipmi("evaluate", "--resamples", 50).out
    summary = pd.read_csv("tipmi-work/evaluation/summary.csv").iloc[0]
    assert np.isnan(summary["auroc_source"]) and "source" not in shown
    assert summary["auroc_test_low"] < summary["auroc_test"] < summary["auroc_test_high"]
    assert set(pd.read_csv("tipmi-work/evaluation/differences.csv").dropna()["metric"]) == {"auroc_test"}


def write_splits(classes, test):
    """Ten training and two validation rows of each class, and the test rows' labels and sites as given."""
    labels, sites = (
        np.r_[np.arange(12 * classes) % classes, test[0]],
        np.r_[np.arange(12 * classes) // classes % 2, test[1]],
    )
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(len(labels), 2)) + labels[:, None], columns=["a", "b"])
    split = np.repeat(["train", "val", "test"], [10 * classes, 2 * classes, len(test[0])])
    table.assign(y=[f"c{label}" for label in labels], site=sites, split=split).to_csv("table.csv", index=False)


def test_a_class_without_test_rows_is_named(tipmi):
    write_splits(3, ([0, 1] * 25, [0] * 50))
    prepare(tipmi, "table.csv", "--split", "split")
    tipmi("baseline", "l2", "--epochs", 1)
    assert "no test rows of class c2, so AUROC, AUPRC and F1 are means over the other 2" in tipmi("evaluate").err
    confusion = pd.read_csv("tipmi-work/evaluation/confusion.csv")
    assert len(confusion) == 9 and confusion.groupby("label")["examples"].sum().tolist() == [25, 25, 0]


def test_tiny_cells_are_flagged_in_every_table(tipmi, tmp_path):
    write_splits(2, ([0] * 30 + [1] * 30, [0] * 29 + [1] * 29 + [0] * 2))
    prepare(tipmi, "table.csv", "--split", "split", "--shortcut-column", "site")
    tipmi("baseline", "l2", "--epochs", 1)
    assert "smallest" in tipmi("evaluate", "--resamples", 100).out
    folder = tmp_path / "tipmi-work/evaluation"
    summary = pd.read_csv(folder / "summary.csv").iloc[0]
    assert summary["smallest_cell"] == 1 and summary["auroc_worst"] > 0 and np.isnan(summary["auroc_worst_low"])
    assert all("smallest" in (folder / name).read_text() for name in ("summary.md", "summary.tex"))


def test_many_classes_list_only_the_confusions_that_occur(tipmi, tmp_path):
    write_splits(40, (np.arange(80) % 40, [0] * 80))
    prepare(tipmi, "table.csv", "--split", "split")
    tipmi("baseline", "l2", "--epochs", 1)
    confusion = evaluate(tmp_path / "tipmi-work", resamples=0).confusion
    assert len(confusion) <= 80 == confusion["examples"].sum()


def test_predict_and_evaluate_both_find_rare_classes(tipmi, tmp_path):
    random = np.random.default_rng(0)
    labels = random.choice(3, 1500, p=[0.9, 0.05, 0.05])
    table = pd.DataFrame(np.eye(3)[labels, 1:] + random.normal(size=(1500, 2)), columns=["a", "b"])
    table.assign(y=labels).to_csv("table.csv", index=False)
    prepare(tipmi, "table.csv")
    tipmi("baseline", "l2")
    tipmi("predict", "l2", "--table", "table.csv", "--out", "found.csv")
    assert (pd.read_csv("found.csv")["prediction"] == labels).groupby(labels).mean().min() > 0.25
    assert evaluate(tmp_path / "tipmi-work", resamples=0).groups["accuracy"].min() > 0.25


def test_three_shortcuts_shift_one_at_a_time_and_together_and_are_known_by_name(tipmi, tmp_path):
    sites = {"Scanner": site(0.7, 1), "ward": site(0.7, 2)}
    prepare_toy(tmp_path / "tipmi-work", "image", shortcuts=["squares"], rows=800, sites=sites)
    tipmi("baseline", "gdro", "--known", "ward,scanner", "--epochs", 1)
    assert "up to date" in tipmi("baseline", "gdro", "--known", "v2,v3", "--epochs", 1).err
    assert "Scanner (v2)" in tipmi("baseline", "irm", "--known", "site", status=2).err
    tipmi("evaluate", "--resamples", 0)
    shifts = pd.read_csv("tipmi-work/evaluation/shifts.csv")
    ties = shifts[["p_v1", "p_v2", "p_v3"]]
    alone, together = (ties == 0.5).sum(axis=1) == 2, ties.nunique(axis=1) == 1
    assert (alone | together).all() and together.sum() == 9 and alone.sum() >= 3 * 8
    assert pd.read_csv("tipmi-work/evaluation/summary.csv")["auroc_worst"].item() == shifts["auroc"].min()
    assert len(pd.read_csv("tipmi-work/evaluation/groups.csv")) == 2**4


def test_another_sites_deep_images_are_put_on_the_runs_scale(tipmi):
    random = np.random.default_rng(0)
    for name, most in (("home", 1000), ("away", 4000)):
        files = [f"{name}-{row}.png" for row in range(40)]
        for file in files:
            Image.fromarray(random.integers(0, most, (16, 16), np.uint16)).save(file)
        pd.DataFrame({"scan": files, "y": [0, 1] * 20}).to_csv(f"{name}.csv")
    columns = ["prepare", "custom", "--input", "scan", "--label", "y", "--size", 16, "--table"]
    tipmi(*columns, "home.csv")
    tipmi("baseline", "l2", "--epochs", 1)
    tipmi(*columns, "away.csv", "--work", "away")
    remedy = re.search(r"--scale=\S+\d", tipmi("evaluate", "--dataset", "away", "--name", "away", status=2).err)[0]
    tipmi(*columns, "away.csv", "--work", "away", remedy, "--force")
    assert np.load("away/dataset/source/input.npy").mean() > 200
    tipmi("evaluate", "--dataset", "away", "--name", "away", "--resamples", 0)
