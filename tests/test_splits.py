from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import prepare_toy, site, toy_source

from tipmi_cli.data.prepare import prepare
from tipmi_cli.data.spec import PrepareSpec
from tipmi_cli.data.splits import assign_folds, assign_splits, chain_groups, divide_groups
from tipmi_cli.errors import UserError
from tipmi_cli.sources.specs import DigitsSpec


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 40), st.integers(0, 2)), min_size=1), st.integers(0, 99))
def test_neither_a_group_nor_an_input_is_ever_divided(rows, seed):
    table = pd.DataFrame(rows, columns=["group", "input", "label"]).astype({"group": str})
    chained = chain_groups(table["group"], table["input"])
    table["part"] = divide_groups(chained, table["label"].to_numpy(), [0.6, 0.2, 0.2], np.random.default_rng(seed))
    assert table.groupby("group")["part"].nunique().max() == 1
    assert table.groupby("input")["part"].nunique().max() == 1


def test_splits_are_stratified_on_label_and_mediator(tmp_path):
    rows = prepare_toy(tmp_path, rows=1000, lacking=200).rows
    assert rows.groupby("group")["split"].nunique().max() == 1
    for _, stratum in rows.groupby(["label", "has_mediator"]):
        shares = stratum["split"].value_counts(normalize=True)
        assert shares[["train", "val", "test"]].tolist() == pytest.approx([0.68, 0.12, 0.2], abs=0.021)


def test_identical_inputs_stay_together_across_groups(tmp_path):
    def repeat(examples):
        examples.input.values[60:] = examples.input.values[:60]
        return examples

    rows = prepare_toy(tmp_path, edit=repeat).rows
    assert rows["split"][60:].tolist() == rows["split"][:60].tolist()
    assert rows["group"].nunique() == 30


def test_a_given_split_that_cuts_a_group_is_refused(tmp_path):
    def cut(examples):
        return replace(examples, table=examples.table.assign(split=["test"] + ["train"] * 119))

    with pytest.raises(UserError, match=r"r0 \(test\) with r1 \(train\)"):
        prepare_toy(tmp_path, edit=cut)
    assert not (tmp_path / "dataset").exists()


def test_a_rare_class_names_the_folds_that_work():
    rows = pd.DataFrame({"group": list("abcdefghij"), "label": [0] * 7 + [1] * 3})
    with pytest.raises(UserError, match="--folds 3"):
        assign_folds(rows, ["common", "rare"], 5, 0)
    assert sorted(assign_folds(rows, ["common", "rare"], 3, 0)[7:]) == [0, 1, 2]


def test_no_background_crosses_a_split(tmp_path):
    dataset = prepare(DigitsSpec(size=16, work=tmp_path))
    picks = np.load(dataset.path / "placements.npz")["background"]
    images = np.load(dataset.source / "backgrounds.npy")
    used = {
        split: {images[pick].tobytes() for pick in picks[rows.index].ravel()}
        for split, rows in dataset.rows.groupby("split")
    }
    assert not (used["train"] & used["test"] or used["train"] & used["val"] or used["val"] & used["test"])
    # The picks are what is really painted: outside the stroke, a row shows its own background.
    painted = dataset.inputs(np.arange(20), {"v1": 1, "v2": 0}).load(torch.arange(20), torch.device("cpu"))
    outside = np.load(dataset.source / "mediator.npy")[:20, ..., 0] == 0
    assert (painted.permute(0, 2, 3, 1).numpy()[outside] == images[picks[:20, 1]][outside]).all()


def test_the_split_does_not_depend_on_the_shortcuts(tmp_path):
    first = prepare_toy(tmp_path / "a", "image", shortcuts=["squares"]).rows
    second = prepare_toy(tmp_path / "b", "image", shortcuts=["white-box", "squares"], correlation=[0.5]).rows
    other_seed = prepare_toy(tmp_path / "c", "image", shortcuts=["squares"], seed=1).rows
    assert first["split"].tolist() == second["split"].tolist() != other_seed["split"].tolist()


def test_subsampling_reaches_the_association_and_spares_the_test_rows(tmp_path):
    whole = prepare_toy(tmp_path / "a", rows=2000, sites={"site": site(0.6)}).rows
    rows = prepare_toy(tmp_path / "b", rows=2000, sites={"site": site(0.6)}, correlation=[0.9]).rows
    for _, part in rows[rows["split"] != "test"].groupby(["split", "label"]):
        assert (part["v1"] == part["label"]).mean() == pytest.approx(0.9, abs=0.01)
    assert rows["id"][rows["split"] == "test"].tolist() == whole["id"][whole["split"] == "test"].tolist()


def test_a_changed_source_file_is_noticed(tipmi, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("first")
    source = replace(toy_source("numbers", "numbers"), files=[table])
    prepare(PrepareSpec(), source)
    table.write_text("second")
    assert "table.csv changed" in tipmi("baseline", "l2", "--epochs", 1).err
    with pytest.raises(UserError, match="stale"):
        prepare(PrepareSpec(), source)


def split_of(groups, labels, seed, **observed):
    rows = pd.DataFrame({"id": "", "group": groups, "label": labels, "split": "", "has_mediator": True})
    classes = [f"c{label}" for label in range(max(labels) + 1)]
    return rows.assign(split=assign_splits(rows, pd.DataFrame(observed), classes, np.random.default_rng(seed)))


def test_a_groups_size_does_not_decide_its_split():
    random = np.random.default_rng(0)
    sizes = random.choice([1, 2, 3, 6], 1500, p=[0.7, 0.18, 0.1, 0.02])
    groups = np.repeat(np.arange(1500), sizes)
    for seed in range(5):
        rows = split_of(groups, groups % 3 // 2, seed)
        assert np.ptp(pd.Series(sizes[groups] > 1).groupby(rows["split"]).mean()) < 0.05
        assert (rows["split"] == "test").mean() == pytest.approx(0.2, abs=0.01)


def test_a_large_group_is_tested_as_often_as_a_small_one():
    groups = np.concatenate([np.zeros(15, int), np.arange(1, 486)])
    tested = [split_of(groups, groups % 2, seed)["split"][0] == "test" for seed in range(150)]
    assert np.mean(tested) == pytest.approx(0.2, abs=0.08)


def test_every_cell_of_label_and_site_has_test_rows():
    labels, sites = np.repeat([0, 1, 0, 1], [300, 200, 6, 100]), np.repeat(["large", "small"], [500, 106])
    for seed in range(30):
        test = split_of(np.arange(606), labels, seed, site=sites)["split"] == "test"
        assert test.groupby([labels, sites]).sum().min() in (1, 2)


def test_a_class_of_three_rows_has_one_in_each_split(tipmi):
    table = pd.DataFrame({"x": range(100), "y": ["rare"] * 3 + ["a", "b"] * 48 + ["a"]})
    table.to_csv("t.csv", index=False)
    for seed in range(4):
        said = tipmi(*f"prepare custom --table t.csv --input x --label y --seed {seed} --force".split()).err
        assert sorted(pd.read_parquet("tipmi-work/dataset/rows.parquet")["split"][:3]) == ["test", "train", "val"]
        assert "too few to learn or to measure reliably: 'rare'" in said


def test_a_giant_group_trains_and_is_named(tipmi):
    patients = ["unknown"] * 270 + [f"p{row // 2}" for row in range(30)]
    pd.DataFrame({"x": range(300), "y": [0, 1] * 150, "who": patients}).to_csv("t.csv", index=False)
    said = tipmi(*["prepare", "custom", "--table", "t.csv", "--input", "x", "--label", "y", "--group", "who"]).err
    rows = pd.read_parquet("tipmi-work/dataset/rows.parquet")
    assert "holds 90%" in said and "'unknown'" in said and rows["split"][0] == "train" and rows["split"].nunique() == 3


@pytest.mark.parametrize("columns", ["age,sex", "note --input-kind text"])
def test_rows_that_are_equal_by_chance_keep_their_own_groups(tipmi, columns):
    random = np.random.default_rng(0)
    table = {"who": np.arange(1000) // 2, "age": random.integers(40, 80, 1000), "sex": random.choice(["f", "m"], 1000)}
    notes = random.choice(["Fine.", "The lungs are clear and the heart is of normal size."], 1000)
    pd.DataFrame(table | {"note": notes, "y": random.integers(2, size=1000)}).to_csv("t.csv", index=False)
    tipmi(*f"prepare custom --table t.csv --label y --group who --input {columns}".split())
    assert pd.read_parquet("tipmi-work/dataset/rows.parquet")["group"].nunique() == 500


def test_another_dataset_loses_the_patients_that_a_run_trained_on(tipmi):
    for seed, (name, first) in enumerate([("first", 0), ("second", 50)]):
        random = np.random.default_rng(seed)
        table = {"age": random.integers(40, 60, 400), "y": [0, 1] * 200, "who": np.arange(400) // 4 + first}
        pd.DataFrame(table).to_csv(f"{name}.csv", index=False)
        tipmi(*f"prepare custom --table {name}.csv --input age --label y --group who --work {name}".split())
    tipmi("baseline", "l2", "--epochs", 1, "--work", "first")
    first, second = (pd.read_parquet(f"{name}/dataset/rows.parquet") for name in ("first", "second"))
    test = second.query("split == 'test'")
    new = test[~test["group"].isin(first.query("split != 'test'")["group"])]
    assert 0 < len(new) < len(test)
    for options, scored in (((), new), (("--distinct-groups",), test)):
        tipmi(*["evaluate", "--work", "first", "--dataset", "second", "--name", "second", "--resamples", "0"], *options)
        assert pd.read_parquet("first/evaluation/second/predictions.parquet")["id"].tolist() == scored["id"].tolist()
