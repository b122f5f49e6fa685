import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from toy import prepare_toy, site

from tipmi_cli.data.shortcuts import Shortcut
from tipmi_cli.methods.runs import read_run
from tipmi_cli.methods.teacher_quality import describe_quality
from tipmi_cli.targets.classes import classes_of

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
        runs = [read_run(place / "runs" / name) for place in (work, work / "other")]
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


def test_a_handful_of_mediators_is_not_called_useless(tipmi, work):
    prepare_toy(work, rows=400, lacking=380)
    said = tipmi("teach", "--folds", 2).err
    assert "too few to tell this teacher from chance" in said and "no signal" not in said


def test_teach_tests_the_assumption_on_observed_shortcuts(tipmi, work):
    def shift(examples):
        examples.mediator.values[np.array(examples.observed["site"]) == "east"] += 1
        return examples

    prepare_toy(work, rows=2000, sites={"site": site(0.8)})
    assert "Assumption check passed" in tipmi("teach", *FAST).err
    prepare_toy(work / "b", rows=400, sites={"site": site(0.8)}, edit=shift)
    assert "depends on the shortcut 'site'" in tipmi("teach", *FAST, "--work", work / "b").err


def verdict(cells, leaks, seed=0, copies=1):
    """`cells` are the groups by class and site. `leaks` [classes] are the second site's effect on the last logit."""
    cells = np.array(cells)
    labels, sites = np.divmod(np.repeat(np.arange(cells.size), cells.ravel()), cells.shape[1])
    logits = np.random.default_rng(seed).normal(size=(len(labels), len(cells))) * (len(cells) > 2)
    logits[:, -1] = (
        labels + np.take(leaks, labels) * (sites == 1) + np.random.default_rng(seed).normal(size=len(labels))
    )
    rows = pd.DataFrame({"label": labels, "v1": sites, "group": range(len(labels)), "split": "train"})
    dataset = SimpleNamespace(
        rows=pd.concat([rows] * copies),
        outcomes=np.tile(labels, copies),
        shortcuts={"v1": Shortcut("site", False, None, [])},
        target=classes_of(["class"] * len(cells)),
        select=lambda split, usable: np.flatnonzero(usable),
    )
    return list(describe_quality(np.tile(logits, (copies, 1)), True, dataset))[-1]


def figures_in(line):
    return [float(figure) for figure in re.search(r"(\S+) SD \(99% interval (\S+) to (\S+)\)", line).groups()]


def test_tiny_cells_never_pass_the_assumption_check():
    for seed in range(20):
        said = verdict([[100, 4], [1, 100]], [2, 2], seed)
        assert "cannot tell" in said or said.startswith("Warning: ")
        _, low, high = figures_in(said)
        assert low < 2 < high
    assert "cannot tell" in verdict([[100, 4], [1, 100]], [0, 0])
    assert "cannot tell" in verdict([[100, 0], [0, 100]], [2, 2])


def test_the_assumption_check_pools_the_classes_and_counts_a_group_once():
    both, one = (figures_in(verdict(cells, [1, 1])) for cells in ([[400, 400]] * 2, [[400, 400], [800, 0]]))
    assert both[1] < 1 < both[2] and (one[2] - one[1]) / (both[2] - both[1]) == pytest.approx(2**0.5, abs=0.05)
    assert figures_in(verdict([[400, 400]] * 2, [1, 1], copies=3)) == both


@pytest.mark.parametrize(
    ("cells", "leaks", "start"),
    [
        ([[900, 100], [100, 900]], [0, 0], "Assumption check passed"),
        ([[9000, 9000]] * 2, [0.1, 0.1], "Assumption check passed"),
        ([[900, 100], [100, 900]], [0.5, 0.5], "Warning: "),
        ([[900, 100], [100, 900]], [-0.5, 0.5], "Warning: "),
        ([[200, 200, 200]] * 3, [0, 0, 0], "Assumption check passed"),
        ([[200, 200, 200]] * 3, [1, 1, 1], "Warning: "),
    ],
)
def test_the_assumption_checks_verdicts(cells, leaks, start):
    assert verdict(cells, leaks).startswith(start)


def test_the_assumption_check_seldom_warns_of_nothing():
    assert sum(verdict([[45, 5], [5, 45]], [0, 0], seed).startswith("Warning") for seed in range(100)) <= 3


def test_rows_without_a_mediator_serve_the_baselines_only(tipmi, work):
    rows = prepare_toy(work, lacking=30).rows.query("split == 'train'")
    assert f"Leaving out {(~rows['has_mediator']).sum()} training rows" in tipmi("teach", *FAST).err
    tipmi("distill", *FAST)
    tipmi("baseline", "l2", *FAST)
    tipmi("baseline", "l2", *FAST, "--rows", "with-mediator", "--name", "even")
    used = [read_run(work / "runs" / name).manifest.details["train_rows"] for name in ("tipmi", "even", "l2")]
    assert used == [rows["has_mediator"].sum(), rows["has_mediator"].sum(), len(rows)]


def test_without_cross_fitting_the_student_is_tipmi_nc(tipmi, work):
    prepare_toy(work)
    assert "In-sample" in tipmi("teach", "--no-cross-fit", "--loss", "mse", *FAST).err
    tipmi("distill", *FAST)
    assert read_run(work / "runs/tipmi-nc").manifest.details["teacher"] == "nc"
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
