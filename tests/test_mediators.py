"""Rationales as spans, and mediators of several kinds at once."""

import json

import numpy as np
import pandas as pd
import pytest
from own_data import write_study
from sklearn.metrics import roc_auc_score
from toy import WORDS

import tipmi_cli
from tipmi_cli.errors import UserError
from tipmi_cli.methods.mixing import mixed
from tipmi_cli.modalities.rationales import pieces
from tipmi_cli.targets.base import two_sided
from tipmi_cli.targets.classes import classes_of

TEXT = "\n     good wine, but the soup {} was not good at all"
FORMS = {
    "dashes": lambda spans: "; ".join(f"{start}-{end}" for start, end in spans),
    "lists": json.dumps,
    "tuples": lambda spans: str([(*span, "FOOD") for span in spans]),
    "records": lambda spans: json.dumps([{"start": start, "end": end, "text": None} for start, end in spans]),
    "inclusive": lambda spans: json.dumps([(start, end - 1) for start, end in spans]),
}


def reviews(form):
    texts = [TEXT.format(row) for row in range(20)]
    spans = [[(it.index("soup"), it.index("soup") + 4), (it.rindex("good"), it.rindex("good") + 4)] for it in texts]
    return pd.DataFrame({"text": texts, "label": [0, 1] * 10, "why": ["", *map(FORMS[form], spans[1:])]})


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize("form", FORMS)
def test_spans_mark_the_very_words(tmp_path, form, suffix):
    table, file = reviews(form), tmp_path / f"t.{suffix}"
    if suffix == "jsonl":
        table.to_json(file, orient="records", lines=True)
    else:
        getattr(table, f"to_{suffix.replace('xlsx', 'excel')}")(file, index=False)
    given = {
        "input": "text",
        "label": "label",
        "mediator": "why",
        "mediator_kind": "spans" if form == "dashes" else None,
    }
    dataset, rows = tipmi_cli.prepare("custom", table=file, work=tmp_path / "w", **given), np.arange(2)
    assert dataset.mediators(rows).texts == ["", "soup ... good"] and dataset.with_mediator[:2].tolist() == [
        False,
        True,
    ]
    found = pieces(dataset.inputs(rows).texts[1], dataset.marks(rows).texts[1])
    assert found == ["good wine, but the ", "soup", " 1 was not ", "good", " at all"]


def test_bad_spans_are_named_by_row(tmp_path):
    table = reviews("lists")
    table.loc[[2, 6], "why"] = "[[3, 400]]", "[[3, 'x']]"
    with pytest.raises(UserError, match=r"(?s)row 3: the span from 3 to 400 .*row 7: .* is no list of spans"):
        tipmi_cli.prepare("custom", table=table, input="text", label="label", mediator="why", work=tmp_path)


def test_plus_swaps_the_context_of_spans(tmp_path, text_models):
    table = reviews("lists").assign(
        text=[" ".join(WORDS[at % 5 :] + WORDS[: at // 5]) for at in range(20)], why="[[0, 2]]"
    )
    tipmi_cli.prepare("custom", table=table, input="text", label="label", mediator="why", work=tmp_path)
    given = {"model": text_models["bert"], "epochs": 1, "work": tmp_path}
    tipmi_cli.teach(folds=2, **given)
    remedies = tipmi_cli.distill(context_swap=True, **given).run.manifest.details["remedies"]
    assert remedies["swapped"] == ["the context of each rationale"]


def test_mixing_gains_from_each_part_and_ignores_a_useless_one():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=4000)
    scores = labels * np.array([[1], [1], [0]]) + random.normal(size=(3, 4000))
    parts = np.stack(list(map(two_sided, scores)), axis=1)
    parts[2000:2010, 0], parts[2000] = np.nan, np.nan
    found = mixed(parts[2000:], parts[:2000], labels[:2000], classes_of(["a", "b"]))[:, 1]
    assert np.isnan(found[0]) and np.corrcoef(found[1:10], scores[1, 2001:2010])[0, 1] > 0.999
    assert roc_auc_score(labels[2010:], found[10:]) == pytest.approx(
        roc_auc_score(labels[2010:], scores[:2, 2010:].sum(0)), abs=0.005
    )


def test_masks_for_some_rows_go_with_measurements_for_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = write_study(tmp_path, rows=120)
    table.loc[60:, "mask"], table.loc[:29, "width"] = "", ""
    roles = {"table": table, "input": "image", "label": "finding", "size": 16}
    dataset = tipmi_cli.prepare("custom", mediator="width,mask", **roles)
    assert dataset.mediator_kinds == {"mediator": "mask", "mediator_2": "numbers"} and dataset.with_mediator.all()
    soft = tipmi_cli.teach(folds=2, epochs=10).soft_labels.merge(dataset.rows)
    for rows in (soft["example"] < 30, soft["example"] >= 60):
        assert roc_auc_score(soft["label"][rows], (soft["logit_Mass"] - soft["logit_None"])[rows]) > 0.9
    swapped = tipmi_cli.distill(context_swap=True, epochs=5)
    assert swapped.run.manifest.details["train_rows"] == (dataset.rows["split"][:60] == "train").sum()
    tipmi_cli.mbm(epochs=3)
    summary = tipmi_cli.evaluate(resamples=0).summary.set_index("run")
    assert summary["teacher_auroc_test"]["tipmi-plus"] > 0.9 and summary["auroc_test"]["mbm"] > 0.7
    table.loc[dataset.select("train")[-1], "width"] = "7"
    tipmi_cli.prepare("custom", mediator="width,mask", force=True, **roles | {"table": table})
    assert tipmi_cli.inspect().artifacts.query("kind == 'teacher'")["status"].item() == "stale"


def test_a_note_beside_measurements_is_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    roles = {"table": write_study(tmp_path), "input": "image", "label": "finding", "size": 16}
    dataset = tipmi_cli.prepare("custom", mediator="smoker,note,width,mask", **roles)
    assert list(dataset.mediator_kinds.values()) == ["mask", "text", "numbers"]
    assert dataset.mediators(np.arange(1), role="mediator_3").array.shape == (1, 4)
