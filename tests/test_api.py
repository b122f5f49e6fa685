"""The stages as Python functions."""

import ast
import json
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from own_data import write_study

import tipmi_cli
from tipmi_cli import UserError

NOTEBOOK = Path(__file__).parents[1] / "examples/notebook.ipynb"


def run_notebook():
    """Its variables, and what each cell shows."""
    variables, shown = {}, []
    for cell in json.loads(NOTEBOOK.read_text())["cells"]:
        if cell["cell_type"] == "code":
            *statements, last = ast.parse("".join(cell["source"])).body
            exec(ast.unparse(ast.Module(statements)), variables)
            shown.append(eval(ast.unparse(last), variables)._repr_html_())
    return variables, shown


def test_the_notebook_gives_the_command_lines_result(tipmi, monkeypatch):
    variables, shown = run_notebook()
    assert all("<table" in view for view in shown) and "auroc_worst" in shown[-2]
    summary = variables["evaluation"].summary.set_index("run")
    assert summary["auroc_worst"]["tipmi"] > summary["auroc_worst"]["l2"] + 0.15

    variables["frame"].to_csv("table.csv", index=False)
    monkeypatch.setenv("TIPMI_WORK", "typed")
    for command in (
        "prepare custom --table table.csv --input enzyme,swelling,pump --label ill --mediator biopsy"
        " --shortcut-column site",
        "teach --folds 5",
        "baseline l2",
        "distill",
        "evaluate",
        "predict tipmi --table table.csv --out out.csv",
    ):
        tipmi(*command.split())
    assert Path("typed/evaluation/summary.csv").read_text() == Path("tipmi-work/evaluation/summary.csv").read_text()
    typed, given = pd.read_csv("out.csv"), variables["predictions"]
    assert typed["prediction"].tolist() == given["prediction"].tolist()
    assert typed["p_yes"].to_numpy() == pytest.approx(given["p_yes"].to_numpy(), abs=1e-12)


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_study(tmp_path, rows=60)


def test_a_frame_of_paths_is_prepared_once_and_a_change_to_it_is_noticed(frame):
    options = {"input": "image", "label": "finding", "mediator": "mask", "size": 16}
    first = tipmi_cli.prepare("custom", table=frame, **options)
    assert tipmi_cli.prepare("custom", table=frame.copy(), **options).fingerprint == first.fingerprint
    with pytest.raises(UserError, match="stale"):
        tipmi_cli.prepare("custom", table=frame.assign(finding=frame["finding"][::-1].tolist()), **options)
    tipmi_cli.teach(folds=2, epochs=1)
    run = tipmi_cli.distill(epochs=1)
    by_frame, by_paths = run.predict(frame), tipmi_cli.load_run(run.path).predict(frame["image"])
    pd.testing.assert_frame_equal(by_frame, by_paths, check_index_type=False)


def test_predictions_line_up_with_a_filtered_frame(frame):
    tipmi_cli.prepare("custom", table=frame, input=["width", "smoker"], label="finding")
    run, part = tipmi_cli.baseline("l2", epochs=2), frame.iloc[::-7]
    assert part.join(run.predict(part))["p_Mass"].tolist() == pytest.approx(run.predict(frame)["p_Mass"][::-7].tolist())


def test_soft_labels_may_be_a_frame(frame):
    tipmi_cli.prepare("custom", table=frame, input="smoker", label="finding", mediator="width")
    soft = tipmi_cli.teach(folds=2, epochs=2).soft_labels
    taught, given = tipmi_cli.distill(epochs=2), tipmi_cli.distill(soft_labels=soft, epochs=2, name="given")
    assert np.allclose(given.history["train_loss"], taught.history["train_loss"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tipmi_cli.teach(), "no dataset"),
        (lambda: tipmi_cli.teach(fold_count=3), "not a setting of teach"),
        (lambda: tipmi_cli.baseline("l3"), "no baseline"),
        (lambda: tipmi_cli.prepare("mnist"), "none of"),
        (lambda: tipmi_cli.prepare("custom", input="a", label="b"), "needs --table"),
        (lambda: tipmi_cli.prepare("custom", table="absent.csv", input="a", label="b"), "absent.csv"),
        (lambda: tipmi_cli.distill(epochs=1.5), "--epochs cannot be 1.5"),
        (lambda: tipmi_cli.evaluate(), "no dataset"),
        (lambda: tipmi_cli.load_run("absent"), "not a finished run"),
    ],
)
def test_mistakes_raise(tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        call()


def test_users_text_stays_text_in_a_notebook(frame):
    frame["finding"] = frame["finding"].replace("Mass", "<script>x</script>")
    dataset = tipmi_cli.prepare("custom", table=frame, input="width", label="finding")
    assert "&lt;script&gt;" in dataset._repr_html_() and "<script" not in dataset._repr_html_()


@pytest.mark.parametrize(
    "name",
    [
        "evaluation.evaluate:evaluate",
        "sources.images:read_image",
        "sources.koa.films:read_knees",
        "sources.food.text:clean_review",
    ],
)
def test_the_documented_names_are_defined_where_the_docs_say(name):
    assert resolve_name(f"tipmi_cli.{name}").__module__ == f"tipmi_cli.{name.partition(':')[0]}"
