"""Parquet files and saved datasets that hold their images' bytes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from own_data import write_study

import tipmi_cli
from tipmi_cli.errors import UserError

ROLES = {"input": "image", "label": "finding", "mediator": "mask", "size": 16}


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_study(tmp_path)[["image", "mask", "finding"]]


def with_bytes(table):
    return table.assign(**{it: [Path(path).read_bytes() for path in table[it]] for it in ("image", "mask")})


def arrays(**options):
    dataset = tipmi_cli.prepare("custom", **ROLES | options, force=True)
    return dataset, np.concatenate([np.load(dataset.source / f"{it}.npy") for it in ("input", "mediator")], axis=3)


def test_parquet_gives_what_the_files_do_and_predicts_alike(table):
    _, expected = arrays(table=table)
    packed = with_bytes(table).assign(patient=[bytes([0, at // 2]) for at in range(40)])
    packed.loc[5, "mask"], expected[5, ..., 3] = None, 0
    packed.to_parquet("t.parquet", row_group_size=7)
    dataset, found = arrays(table="t.parquet", group="patient")
    assert np.array_equal(found, expected) and dataset.rows["group"].nunique() == 20
    assert dataset.rows.index[~dataset.rows["has_mediator"]].tolist() == [5]
    run = tipmi_cli.baseline("l2", epochs=1)
    assert run.predict_table("t.parquet", "image")["p_Mass"].tolist() == run.predict(table)["p_Mass"].tolist()


@pytest.mark.parametrize("layout", ["saved", "shards"])
def test_a_saved_dataset_keeps_its_splits_and_its_classes_names(table, layout):
    datasets = pytest.importorskip("datasets")
    _, expected = arrays(table=table)
    cells = {it: [{"path": path, "bytes": Path(path).read_bytes()} for path in table[it]] for it in ("image", "mask")}
    Path("scans").rename("gone")
    features = {
        "image": datasets.Image(),
        "mask": datasets.Image(),
        "finding": datasets.ClassLabel(names=["None", "Mass"]),
    }
    whole = datasets.Dataset.from_dict(cells | {"finding": table["finding"]}, datasets.Features(features))
    parts = datasets.DatasetDict(test=whole.select(range(10)), train=whole.select(range(10, 40)))
    if layout == "saved":
        parts.save_to_disk("kept", num_shards={"test": 1, "train": 2})
    for name, part in parts.items() if layout == "shards" else ():
        part.to_parquet(f"kept/data/{name}-00000-of-00001.parquet")
    dataset, found = arrays(table="kept")
    assert np.array_equal(found, expected) and dataset.classes == ["None", "Mass"]
    assert dataset.rows["id"][dataset.rows["split"] == "test"].tolist() == [f"{at:03}" for at in range(10)]


def test_damaged_bytes_are_named_by_row(table):
    packed = with_bytes(table)
    packed.loc[[2, 30], "image"] = b"not an image"
    packed.to_parquet("t.parquet")
    with pytest.raises(UserError, match=r"(?s)row 3: t.parquet\S* is not an image.*row 31: "):
        arrays(table="t.parquet")
    with pytest.raises(UserError, match="Pass the path of their Parquet file"):
        arrays(table=pd.DataFrame({"image": [{"bytes": b"", "path": ""}], "mask": "", "finding": "a"}))
    with pytest.raises(UserError, match="pass --folder"):
        arrays(table="scans")
