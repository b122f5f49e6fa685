"""Test folds, sites left out in turn, and a folder in place of a table."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from own_data import write_study
from sklearn.metrics import roc_auc_score

import tipmi_cli


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_study(tmp_path, rows=90, visits=3)


def test_the_test_folds_cover_each_row_once_and_cut_no_group(table):
    roles = {"table": "study.csv", "input": "image", "label": "finding", "group": "patient", "size": 16}
    folds = [tipmi_cli.prepare("custom", **roles, test_fold=f"{k}/4", shared="s", work=f"w{k}").rows for k in range(4)]
    tested = pd.concat([rows[rows["split"] == "test"].assign(fold=k) for k, rows in enumerate(folds)])
    assert sorted(tested["id"]) == table["id"].tolist() and tested.groupby("group")["fold"].nunique().max() == 1
    assert np.ptp(tested.groupby("fold").size()) <= 3 and len(list(Path("s").rglob("input.npy"))) == 1
    for wrong, message in (("4/4", "takes K/N"), ("0/1", "takes K/N"), ("0/40", "too few")):
        with pytest.raises(tipmi_cli.UserError, match=message):
            tipmi_cli.prepare("custom", **roles, test_fold=wrong)


@pytest.mark.parametrize("protocol", ["cross-validate: 2", "leave-out: Site"])
def test_a_protocol_decodes_once_and_pools_every_row(table, protocol):
    table["width"] = np.random.default_rng(0).normal(table["finding"] == "Mass")
    table.to_csv("study.csv", index=False)
    prepare = "{table: study.csv, input: width, label: finding, positive: Mass, group: patient, id: id}"
    lines = [protocol, f"sources: {{custom: {{prepare: {prepare}}}}}", "methods: [l2, jtt]", "train: {epochs: 2}"]
    Path("s.yaml").write_text("\n".join(lines))
    assert tipmi_cli.study("s.yaml", jobs=1).summary["seeds"].tolist() == [1, 1]
    assert len(list(Path("tipmi-work/shared").rglob("input.npy"))) == 1
    pooled = pd.read_csv("tipmi-work/studies/s/pooled.csv").set_index(["part", "method"])
    parts = ["fold 0", "fold 1"] if "cross" in protocol else ["north", "south"]
    assert pooled.index.unique("part").tolist() == ["(all)", *parts]
    scores = pd.concat(map(pd.read_parquet, Path().glob("tipmi-work/workspaces/*/*/*/evaluation/predictions.parquet")))
    aurocs = {run: roc_auc_score(own["label"], own["score"]) for run, own in scores.groupby("run")}
    own = pooled.loc["(all)", "jtt"]
    assert (own["examples"], own["auroc"]) == (90, pytest.approx(aurocs["jtt"]))
    assert own["difference"] == pytest.approx(aurocs["jtt"] - aurocs["l2"]) and own["auroc_low"] < own["auroc_high"]


def test_a_site_is_checked_for_split_patients_even_if_its_source_is_decoded(table):
    table["patient"] = np.where(table["site"] == "south", table["patient"], table["id"])
    table.to_csv("study.csv", index=False)
    roles = {"table": "study.csv", "input": "width", "label": "finding", "shared": "s"}
    tipmi_cli.prepare("custom", **roles, hold_out="site=south", work="a")
    with pytest.raises(tipmi_cli.UserError, match="looks like an id"):
        tipmi_cli.prepare("custom", **roles, hold_out="site=north", work="b")


def lay_out(table, place, mask):
    """`place` and `mask` give a row's two paths."""
    for row in table.itertuples():
        for source, target in ((row.image, Path(place(row))), (row.mask, Path(mask(row)))):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)


@pytest.mark.parametrize(
    ("masks", "mask"),
    [
        ("m", lambda row: f"m/{row.id}.png"),
        ("m", lambda row: f"m/{row.finding.upper()}/{row.id}_Mask.png"),
        ("d/masks", lambda row: f"d/masks/{row.id}-seg.png"),
        ("d", lambda row: f"d/{row.finding}/{row.id}_mask.png"),
    ],
    ids=["flat", "by class", "inside", "beside each image"],
)
def test_a_folder_is_the_same_data_as_its_table(table, masks, mask):
    lay_out(table, lambda row: f"d/{row.finding}/{row.id}.jpg", mask)
    roles = {"table": "study.csv", "input": "image", "label": "finding", "mediator": "mask", "group": "none"}
    expected = tipmi_cli.prepare("custom", **roles, size=16, work="t")
    found = tipmi_cli.prepare("custom", folder="d", masks=masks, size=16)
    columns = ["id", "label", "input_digest", "mediator_digest"]
    pd.testing.assert_frame_equal(
        found.examples[columns].sort_values("id", ignore_index=True), expected.examples[columns]
    )


def test_a_folder_may_have_splits_and_repeat_its_names(tipmi, table):
    def place(row):
        return f"{['Train', 'valid', 'test'][row.Index // 30]}/{row.finding}/{row.Index % 30 // 2}"

    lay_out(table, lambda row: f"d/{place(row)}.jpg", lambda row: f"m/{place(row)}.png")
    dataset = tipmi_cli.prepare("custom", folder="d", masks="m", size=16)
    assert dataset.rows["split"].value_counts().tolist() == [30, 30, 30] and dataset.rows["has_mediator"].all()
    Path("d").rename("moved")
    assert "up to date" in tipmi("prepare", "custom", "--folder", "moved", "--masks", "m", "--size", 16).err
    shutil.copy(table["mask"][0], "m/3.png")
    shutil.copy(table["mask"][0], "m/other.png")
    said = tipmi("prepare", "custom", "--folder", "moved", "--masks", "m", status=2).err
    assert "3.png fits Train/Mass/3.jpg" in said and "other.png has no image" in said


def test_what_a_folder_cannot_mean_is_refused(tipmi, table):
    lay_out(table, lambda row: f"d/{row.finding}/{row.id}.jpg", lambda row: f"d/{row.finding}/{row.id}_mask.png")
    shutil.copy(table["image"][0], "d/loose.jpg")
    said = tipmi("prepare", "custom", "--folder", "d", status=2).err
    assert "90 images are named as masks" in said and "no folder of a class: loose.jpg" in said
    assert "--label describes a table" in tipmi("prepare", "custom", "--folder", "d", "--label", "x", status=2).err
