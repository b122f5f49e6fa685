import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from toy import prepare_toy, site

from tipmi_cli.methods.runs import load_run

FAST = ("--epochs", 3)


@pytest.fixture
def work(tmp_path):
    return tmp_path / "tipmi-work"


def soft_labels(work, name="default"):
    return pd.read_parquet(work / "soft-labels" / f"{name}.parquet").set_index("id")


def test_no_teacher_saw_the_rows_it_labels(tipmi, work):
    """Corrupting one row's mediator must leave the rest of its fold's soft labels as they were, and no other's."""
    dataset = prepare_toy(work)
    tipmi("teach", "--folds", 3, *FAST)
    before = soft_labels(work)
    assert set(before.index) == set(dataset.rows["id"][dataset.rows["split"] != "test"])
    assert before.join(dataset.rows.set_index("id")).groupby("group")["fold"].nunique().max() == 1
    for fold in range(3):
        victim = before.index[before["fold"] == fold][0]

        def corrupt(examples, victim=victim):
            examples.mediator.values[int(victim[1:])] = 50
            return examples

        prepare_toy(work / victim, edit=corrupt)
        tipmi("teach", "--folds", 3, *FAST, "--work", work / victim)
        same = (soft_labels(work / victim) == before).all(axis=1).drop(victim)
        assert same.tolist() == (before["fold"].drop(victim) == fold).tolist()


def test_test_rows_touch_no_training(tipmi, work):
    test = (prepare_toy(work).rows["split"] == "test").to_numpy()

    def scramble(examples):
        examples.input.values[test] *= -7
        examples.mediator.values[test] = np.nan
        return examples

    prepare_toy(work / "other", edit=scramble)
    for place in (work, work / "other"):
        for command in (["teach"], ["distill"], ["mbm"]):
            tipmi(*command, *FAST, "--work", place)
    for name in ("tipmi", "mbm"):
        runs = [load_run(place / "runs" / name) for place in (work, work / "other")]
        assert runs[0].threshold == runs[1].threshold
        assert len({(run.path / "model.safetensors").read_bytes() for run in runs}) == 1


def test_folds_trained_apart_equal_folds_trained_together(tipmi, work):
    prepare_toy(work)
    tipmi("teach", "--folds", 3, "--name", "together", *FAST)
    tipmi("teach", "--folds", 3, "--fold", 2, *FAST)
    tipmi("teach", "--folds", 3, "--fold", 0, *FAST)
    assert "missing fold 1" in tipmi("distill", status=2).err
    assert "epochs was 3, now 4" in tipmi("teach", "--folds", 3, "--fold", 1, "--epochs", 4, status=2).err
    tipmi("teach", "--folds", 3, "--fold", 1, "--epochs", 4, "--force")
    assert "do not match" in tipmi("distill", status=2).err
    assert "Out-of-fold AUROC" in tipmi("teach", "--folds", 3, "--fold", 1, *FAST, "--force").err
    pd.testing.assert_frame_equal(soft_labels(work), soft_labels(work, "together"))
    tipmi("teach", "--folds", 2, *FAST, "--force")
    assert sorted(path.name for path in (work / "teachers/default").iterdir()) == ["fold-0", "fold-1"]


def test_teachers_outlive_other_shortcuts_but_not_another_split(tipmi, work):
    prepare_toy(work, "image", shortcuts=["squares"])
    tipmi("teach", *FAST)
    prepare_toy(work, "image", shortcuts=["white-box"], correlation=[1.0])
    assert tipmi("teach", *FAST).err.count("up to date") == 5
    prepare_toy(work, "image", seed=1)
    assert "stale" in tipmi("distill", status=2).err
    assert "stale" in tipmi("distill", "--soft-labels", work / "soft-labels/default.parquet", status=2).err


def test_a_student_goes_stale_with_its_teacher(tipmi, work):
    prepare_toy(work)
    tipmi("teach", *FAST)
    tipmi("distill", *FAST)
    tipmi("teach", "--epochs", 2, "--force")
    assert "teacher 'default' has changed" in tipmi("evaluate", "tipmi", status=2).err
    assert "stale" in tipmi("distill", *FAST, status=2).err


def test_teach_says_when_the_mediator_is_useless_or_a_giveaway(tipmi, work):
    def mediator(make):
        return lambda examples: replace(examples, mediator=replace(examples.mediator, values=make(examples.table)))

    cases = {
        "no signal": mediator(lambda table: np.random.default_rng(3).normal(size=(len(table), 3))),
        "gives the label away": mediator(lambda table: table[["label"]].to_numpy()),
        None: None,
    }
    for index, (message, edit) in enumerate(cases.items()):
        prepare_toy(work / str(index), rows=800, edit=edit)
        said = tipmi("teach", "--work", work / str(index), "--epochs", 4).err
        assert message in said if message else "Warning" not in said, said


def test_teach_tests_the_assumption_on_observed_shortcuts(tipmi, work):
    def shift(examples):
        examples.mediator.values[np.array(examples.observed["site"]) == "east"] += 1
        return examples

    prepare_toy(work, rows=400, sites={"site": site(0.8)})
    assert "Assumption check passed" in tipmi("teach", *FAST).err
    prepare_toy(work / "b", rows=400, sites={"site": site(0.8)}, edit=shift)
    assert "depends on the shortcut 'site'" in tipmi("teach", *FAST, "--work", work / "b").err


def test_rows_without_a_mediator_serve_the_baselines_only(tipmi, work):
    rows = prepare_toy(work, lacking=30).rows.query("split == 'train'")
    assert f"Leaving out {(~rows['has_mediator']).sum()} training rows" in tipmi("teach", *FAST).err
    tipmi("distill", *FAST)
    tipmi("baseline", "l2", *FAST)
    tipmi("baseline", "l2", *FAST, "--rows", "with-mediator", "--name", "even")
    used = [load_run(work / "runs" / name).manifest.details["train_rows"] for name in ("tipmi", "even", "l2")]
    assert used == [rows["has_mediator"].sum(), rows["has_mediator"].sum(), len(rows)]


def test_without_cross_fitting_the_student_is_tipmi_nc(tipmi, work):
    prepare_toy(work)
    assert "In-sample" in tipmi("teach", "--no-cross-fit", "--loss", "mse", *FAST).err
    tipmi("distill", *FAST)
    assert load_run(work / "runs/tipmi-nc").manifest.details["teacher"] == "nc"
    assert "takes no --folds" in tipmi("teach", "--no-cross-fit", "--folds", 3, status=2).err


def test_soft_labels_from_elsewhere_are_checked(tipmi, work, tmp_path):
    prepare_toy(work)
    tipmi("teach", *FAST)
    tipmi("distill", *FAST)
    table, file = soft_labels(work).reset_index(), tmp_path / "mine.csv"
    shutil.rmtree(work / "teachers")
    table.sample(frac=1, random_state=0).rename(columns=str.upper).to_csv(file, sep=";", decimal=",", index=False)
    tipmi("distill", "--soft-labels", file, "--name", "mine", *FAST)
    assert len({(work / "runs" / name / "model.safetensors").read_bytes() for name in ("tipmi", "mine")}) == 1
    faults = {
        "lacks the training rows": table.iloc[1:],
        "repeats the ids": pd.concat([table, table.iloc[:1]]),
        "ids that the dataset lacks": table.replace(table["id"][0], "stranger"),
        "not finite": table.assign(logit_c0=np.inf),
        "probabilities": table.assign(logit_c0=0.3, logit_c1=0.7),
        "one logit column per class": table.drop(columns="logit_c1"),
    }
    for message, faulty in faults.items():
        faulty.to_csv(file, index=False)
        assert message in tipmi("distill", "--soft-labels", file, "--name", "bad", status=2).err
