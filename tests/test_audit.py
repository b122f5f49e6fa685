import re
import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from toy import prepare_toy

import tipmi_cli
from tipmi_cli.auditing.association import association

ROWS = 2000
TRICK = "<script>=1"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_association_is_a_partial_correlation():
    random = np.random.default_rng(0)
    labels, given = random.integers(2, size=5000), random.normal(size=(5000, 1))
    column = labels[:, None] + given + random.normal(size=(5000, 1))
    scores = 3 * labels[:, None] + 2 * given + 0.75 * column + random.normal(size=(5000, 1))
    found = association(scores, column, np.arange(5000), labels, given)
    assert found.low < 0.6 < found.high and found.high - found.low < 0.05


@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.parametrize("values", [2, 8])
def test_chance_is_seldom_sure_with_heavy_tails_and_repeated_rows(repeats, values):
    random, groups, alarms = np.random.default_rng(0), np.arange(150).repeat(repeats), 0
    for _ in range(200):
        labels = random.integers(2, size=150)
        codes = np.where(random.random(150) < 0.8, labels, random.integers(values, size=150))
        scores = (labels + random.standard_t(2, 150))[:, None]
        alarms += association(scores[groups], np.eye(values)[codes[groups], 1:], groups, labels[groups]).is_sure
    assert alarms <= 16


def clinic(seed=0, rows=ROWS, **options):
    """Every column but `room` and `name` goes with the label, and `scanner` with the site as well."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=rows)
    north = np.where(random.random(rows) < 0.85, labels, 1 - labels)
    sign = 1.5 * labels + random.normal(size=rows)
    table = pd.DataFrame(
        {
            "id": [f"r{row}" for row in range(rows)],
            "finding": np.take(["clear", "tumour"], labels),
            "a": sign + random.normal(0, 0.7, rows),
            "b": north + random.normal(0, 0.1, rows),
            "marker": sign,
            "size": (sign + random.normal(0, 0.2, rows)).round(2),
            "site": np.take(["south", TRICK], north),
            "scanner": np.where(random.random(rows) < 0.75, north, 1 - north),
            "age": (50 + 10 * labels + random.normal(0, 10, rows)).round(),
            "weight": np.where(random.random(rows) < 0.2 + 0.5 * labels, "", random.integers(50, 99, rows)),
            "room": random.choice(list("abcdef"), rows),
            "name": [f"Secret {row}" for row in range(rows)],
        }
    )
    roles = {"input": "a,b", "label": "finding", "mediator": "marker", "id": "id", "positive": "tumour"}
    tipmi_cli.prepare("custom", table=table, **roles | options)
    return table


def relied(findings, run):
    return findings[(findings["run"] == run) & (findings["verdict"] == "relies")]["finding"].tolist()


def test_only_the_column_that_scores_lean_on_is_blamed():
    table = clinic()
    tipmi_cli.teach(folds=2)
    leans = {
        "site": 2 * (table["site"] == TRICK),
        "age": table["age"] / 10 - 5,
        "gaps in weight": 2 * (table["weight"] == ""),
    }
    for number, lean in enumerate([*leans.values(), 0]):
        tipmi_cli.import_run(f"run{number}", table[["id"]].assign(score=expit(table["a"] - 1 + lean)))
    findings = tipmi_cli.audit(find=False).findings
    assert [relied(findings, f"run{number}") for number in range(4)] == [*([name] for name in leans), []]
    own = findings[findings["run"] == "run0"].set_index("finding")
    assert own.index[0] == "site" and "name" not in own.index and own["verdict"]["room"] != "relies"
    assert own["label_tie"]["site"] == pytest.approx(0.7, abs=0.04) and own["label_tie"]["room"] < 0.07
    assert (own["reliance_low"] <= own["reliance"]).all() and (own["reliance"] <= own["reliance_high"]).all()


def test_a_real_sign_is_no_shortcut_where_a_teacher_vouches_for_it():
    clinic()
    assert "size" in relied(tipmi_cli.audit().findings, "")
    tipmi_cli.teach(folds=2)
    audit = tipmi_cli.audit()
    assert set(relied(audit.findings, "")) == {"site", "found_1"}
    assert "the input 'b'" in audit.sentences[0]


def test_a_teacher_that_carries_the_shortcut_is_named():
    clinic(mediator="marker,b")
    tipmi_cli.teach(folds=2)
    assert tipmi_cli.audit().findings.set_index("finding")["teacher"]["site"] == "carries it"


def test_few_rows_cannot_tell():
    table = clinic(rows=100)
    tipmi_cli.import_run("fair", table[["id"]].assign(score=expit(table["a"])))
    assert set(tipmi_cli.audit().findings["verdict"]) == {"cannot tell"}


def test_the_suggested_command_removes_what_was_found(tipmi):
    clinic(mediator=None, input="marker,b")
    tipmi("baseline", "l2")
    said = tipmi("audit").out
    assert "The run l2 leans on 'site'" in said
    for command in said.rpartition(": ")[2].split("&&"):
        tipmi(*shlex.split(command)[1:])
    findings = tipmi_cli.audit().findings
    assert "site" in relied(findings, "l2") and "site" not in relied(findings, "tipmi-plus")


def test_test_rows_are_read_only_on_request(tmp_path):
    table = clinic()
    rows = pd.read_parquet("tipmi-work/dataset/rows.parquet")
    test = (rows["split"] == "test").to_numpy()
    tipmi_cli.import_run("odd", table[["id"]].assign(score=expit(table["a"] + 3 * test * (table["site"] == TRICK))))
    plain, on_test = tipmi_cli.audit(), tipmi_cli.audit(on="test")
    assert not plain.found["id"].isin(rows["id"][test]).any() and len(on_test.found) == len(rows)
    assert "site" not in relied(plain.findings, "odd") and "site" in relied(on_test.findings, "odd")


def test_the_files_keep_text_as_text_and_one_page_has_no_examples(tipmi, tmp_path):
    table = clinic()
    tipmi_cli.import_run("theirs", table[["id"]].assign(score=expit(table["a"] + 3 * (table["site"] == TRICK))))
    tipmi("audit")
    folder = tmp_path / "tipmi-work/audit"
    header = "run,finding,kind,label_tie,reliance,reliance_low,reliance_high,verdict"
    assert (folder / "findings.csv").read_text().startswith(header)
    full, bare = ((folder / name).read_text() for name in ("report.html", "report-without-examples.html"))
    for page in (full, bare):
        assert "<script" not in page and "&lt;script&gt;" in page and "Secret" not in page
        assert "cannot know which rows" in page and not re.search(r'(src|href)="(?!data:)', page)
    assert "<figure" in full and "patient data" in full and "<figure" not in bare
    tipmi("audit", "--no-samples")
    assert (folder / "report.html").read_text() == bare


def test_an_unnamed_shortcut_is_found_in_images_with_their_original_size(tmp_path):
    random, records = np.random.default_rng(0), []
    for row in range(600):
        label, striped = row % 2, random.random() < [0.1, 0.9][row % 2]
        image = random.integers(60, 120, (24, 24), np.uint8)
        image[8:16, 8:16] += np.uint8(np.clip(30 + 15 * label + random.normal(0, 12), 0, 100))
        image[:3] += np.uint8(80 * striped)
        Image.fromarray(image).resize((24 + 8 * striped, 24)).save(tmp_path / f"{row}.png")
        records.append({"image": f"{row}.png", "label": label, "striped": striped})
    table = pd.DataFrame(records)
    tipmi_cli.prepare("custom", table=table.drop(columns="striped"), input="image", label="label", size=24)
    audit = tipmi_cli.audit()
    assert list(audit.found) == ["id", "found_1"] and "found_1" in relied(audit.findings, "")
    assert roc_auc_score(table["striped"][audit.found["id"].astype(int)], audit.found["found_1"]) > 0.99
    assert audit.findings.set_index("finding")["label_tie"]["original shape"] > 0.7
    assert list(tipmi_cli.audit(find=False).found) == ["id"]


def test_a_swapped_context_tells_a_leaning_run_from_a_sound_one(tmp_path):
    prepare_toy(tmp_path / "tipmi-work", "image", "mask", ["white-box"], [0.95], rows=1200)
    tipmi_cli.teach(folds=2, epochs=3)
    tipmi_cli.baseline("l2", epochs=3)
    tipmi_cli.distill(context_swap=True, epochs=6)
    regions = tipmi_cli.audit(on="test").findings.query("kind == 'region'").set_index("run")
    assert regions["verdict"]["l2"] == "relies" and regions["label_tie"]["l2"] > 0.7
    assert regions["reliance"]["tipmi-plus"] < regions["reliance"]["l2"] / 2


@pytest.mark.parametrize("kinds", [("text", "text"), ("numbers", None), ("image", "mask")], ids=str)
def test_any_input_of_three_classes_can_be_audited(tmp_path, text_models, kinds):
    sites = {"site": lambda labels: np.where(np.arange(len(labels)) % 7 < 5, labels, 0).astype(str)}
    prepare_toy(tmp_path / "tipmi-work", *kinds, classes=3, rows=240, sites=sites)
    model = {"model": text_models["bert"]} if kinds[0] == "text" else {}
    alone = tipmi_cli.audit(**model).findings.set_index("finding")
    tipmi_cli.baseline("l2", epochs=1, **model)
    assert alone["label_tie"]["site"] > 0.5 and set(tipmi_cli.audit(**model).findings["run"]) == {"l2"}
