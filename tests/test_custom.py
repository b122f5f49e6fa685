import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from own_data import COLUMNS, write_study
from PIL import Image

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError
from tipmi_cli.sources.labels import code_labels
from tipmi_cli.sources.numbers import describe_numbers, read_numbers
from tipmi_cli.sources.problems import Problems

PREPARE = ("prepare", "custom", "--table", "study.csv", "--label", "finding")
IMAGES = (*PREPARE, "--input", "image", "--mediator", "mask", "--size", 16)


@pytest.fixture
def table(tmp_path):
    return write_study(tmp_path)


def opened(work="tipmi-work"):
    return Dataset(Path(work) / "dataset")


@pytest.mark.parametrize("mediator", COLUMNS)
@pytest.mark.parametrize("input", ["image", "text", "numbers"])
def test_every_pairing_is_recognised(tipmi, table, input, mediator):
    said = tipmi(*PREPARE, "--input", COLUMNS[input], "--mediator", COLUMNS[mediator]).err
    dataset = opened()
    assert (dataset.input["kind"], dataset.mediator["kind"]) == (input, mediator)
    assert f"Input: {input}" in said and f"Mediator: {mediator}" in said and "Positive class: Mass" in said
    assert dataset.classes == ["None", "Mass"]
    assert dataset.rows["label"].tolist() == [0, 1] * 20


def test_a_table_from_windows_gives_the_same_dataset(tipmi, table):
    options = ("--input", "image", "--mediator", "width,smoker", "--id", "id", "--group", "patient", "--size", 16)
    tipmi(*PREPARE, *options, "--work", "clean")
    table["image"] = ".\\" + table["image"].str.replace("/", "\\").str.upper() + " "
    table["width"] = table["width"].str.replace(".", ",")
    for column in ("finding", "smoker", "patient"):
        table.loc[::7, column] = " " + table[column].str.upper()
    text = table.rename(columns=str.title).to_csv(index=False, sep=";", lineterminator="\r\n")
    Path("study.csv").write_bytes(f"\ufeffOur study\r\n\r\n{text};;;;;;;;\r\n".encode())
    tipmi(*PREPARE, *options, "--work", "messy")
    clean, messy = opened("clean"), opened("messy")
    assert clean.rows["id"][1] == "001" and clean.classes == messy.classes
    same = ["id", "label", "split", "input_digest", "mediator_digest"]
    assert clean.examples[same].equals(messy.examples[same])
    assert clean.rows["split"].equals(messy.rows["split"]) and messy.rows["group"].nunique() == 20


def test_identity_is_content_and_not_place(tipmi, table, tmp_path):
    tipmi(*IMAGES)
    shutil.copytree("scans", "copy/scans")
    shutil.copy("study.csv", "copy")
    assert "up to date" in tipmi(*IMAGES, "--table", tmp_path / "copy/study.csv").err
    shutil.copy("scans/001_mask.png", "scans/000_mask.png")
    assert "stale" in tipmi(*IMAGES, status=2).err


def test_all_bad_rows_are_reported_at_once(tipmi, table):
    table.loc[[0, 1], "finding"] = ""
    table.loc[3, "image"] = "scans/gone.jpg"
    Path("scans/005.jpg").write_text("not a picture")
    Image.new("L", (24, 32)).save("scans/007_mask.png")
    table.loc[9, "id"] = "010"
    Path("study.csv").write_text("Title\n\n" + table.to_csv(index=False))
    said = tipmi(*IMAGES, "--id", "id", status=2).err
    for line in (
        "rows 4-5: 'finding' is empty",
        "row 7: scans/gone.jpg does not exist",
        "row 9: scans/005.jpg is not an image",
        "row 11: the mask scans/007_mask.png is 24 x 32",
        "rows 13-14: the id '010' repeats",
    ):
        assert line in said
    assert not Path("tipmi-work/dataset").exists()


def test_a_long_report_still_names_every_row():
    problems = Problems("t.csv")
    for row in [*range(2, 100), 500]:
        problems.add(row, f"file {row} is missing")
    with pytest.raises(UserError, match="and 69 more, in rows 32-99, 500"):
        problems.refuse()


def test_missing_empty_and_larger_masks(tipmi, table):
    table.loc[0, "mask"] = ""
    table.to_csv("study.csv", index=False)
    Image.new("L", (32, 24)).save("scans/001_mask.png")
    Image.new("L", (128, 96), 1).save("scans/002_mask.png")
    assert "no object: row 3" in tipmi(*IMAGES).err
    assert opened().rows["has_mediator"][:3].tolist() == [False, True, True]
    assert np.load(opened().source / "mediator.npy")[:3].mean(axis=(1, 2, 3)).tolist() == [0, 0, 255]


def test_two_shades_could_be_two_regions(tipmi, table):
    Image.fromarray(np.uint8([[0, 128, 255, 255]] * 3).repeat(8, 0).repeat(8, 1)).save("scans/000_mask.png")
    assert "row 2: scans/000_mask.png is a label map" in tipmi(*IMAGES, status=2).err
    tipmi(*IMAGES, "--mask-values", "1,128")
    assert np.load(opened().source / "mediator.npy")[0].mean() == pytest.approx(255 / 4, abs=1)


def test_splits_sites_and_spare_columns(tipmi, table):
    tipmi(*PREPARE, "--input", "note", "--hold-out", "Site=SOUTH", "--shortcut-column", "smoker", "--work", "held")
    held = opened("held")
    assert (held.rows["split"] == "test").tolist() == (table["site"] == "south").tolist()
    assert held.shortcuts[0].name == "smoker" and held.column("patient").tolist() == table["patient"].tolist()
    table.assign(part=["Training"] * 20 + ["validation"] * 10 + ["TEST"] * 10).to_csv("study.csv", index=False)
    tipmi(*PREPARE, "--input", "note", "--split", "part")
    assert opened().rows["split"].tolist() == ["train"] * 20 + ["val"] * 10 + ["test"] * 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--input note --size 32", "--size is for images"),
        ("--input image --mediator mask --backgrounds scans", "go together"),
        ("--input image --backgrounds scans --shortcuts background", "masks as --mediator"),
        ("--input image --mediator mask --mask-values 7", "Every mask"),
        ("--input image --mediator mask --mask-values one", "whole numbers"),
        ("--input image --mask-values 1", "--mask-values needs"),
        ("--input image --mediator-kind mask", "needs --mediator"),
        ("--input image --mediator finding", "is the label"),
        ("--input image,mask", "neither plain numbers nor a few categories"),
        ("--input note --positive cyst", "not a value"),
        ("--input note --hold-out site=west", "matches no row"),
        ("--input note --hold-out site", "COL=VALUE"),
        ("--input note --hold-out site=south --split site", "Pass one"),
        ("--input note --split site", "'north' in 'site' is not train, val or test"),
        ("--input note --label width", "classes that repeat"),
        ("--input notes", "header found"),
    ],
)
def test_options_are_honoured_or_refused(tipmi, table, options, message):
    assert message in tipmi(*PREPARE, *options.split(), status=2).err


def test_kinds_can_be_overruled(tipmi, table):
    table.assign(code="ISIC_" + table["id"]).to_csv("study.csv", index=False)
    assert "--input-kind text" in tipmi(*PREPARE, "--input", "code", status=2).err
    tipmi(*PREPARE, "--input", "code", "--input-kind", "text", "--mediator", "mask", "--mediator-kind", "image")
    assert (opened().input["kind"], opened().mediator["kind"]) == ("text", "image")


@pytest.mark.parametrize(
    ("values", "positive", "classes"),
    [
        (["Yes", "yes", "no", "Yes"], None, ["no", "Yes"]),
        (["normal", "abnormal"], None, ["normal", "abnormal"]),
        (["10", "9", "9.0", "9"], None, ["9", "10"]),
        (["a", "b"], "A", ["b", "a"]),
        (["b\u00e9nin", "be\u0301nin", "b\u00e9nin", "malin"], None, ["b\u00e9nin", "malin"]),
        (["c", "a", "b"], None, ["a", "b", "c"]),
        (["c", "a", "b"], "b", ["not b", "b"]),
    ],
)
def test_classes(values, positive, classes):
    codes, found = code_labels(pd.Series(values * 2), positive)
    assert found == classes and set(codes) == set(range(len(classes)))


def numbers(**columns):
    table, problems = pd.DataFrame(columns), Problems("t.csv")
    preprocessing = describe_numbers(table, list(columns))
    values = read_numbers(table, preprocessing, problems)
    problems.refuse()
    return preprocessing["names"], values


def test_gaps_constants_and_categories():
    names, values = numbers(a=["1", "", "NA", "-2e1"], same=["5"] * 4, kind=["None", "mild", "", "Mild"])
    assert names == ["a", "same", "kind=Mild", "kind=None"]
    np.testing.assert_array_equal(
        values, [[1, 5, 0, 1], [np.nan, 5, 1, 0], [np.nan, 5, np.nan, np.nan], [-20, 5, 1, 0]]
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1,250"], [1.5, 1.25]),
        (["1.5", "1,250"], [1.5, 1250]),
        (["1.234,5", "1.250"], [1234.5, 1250]),
        (["1.250", "2"], [1.25, 2]),
        (["0,125", "1 000", "\u22123"], [0.125, 1000, -3]),
    ],
)
def test_decimal_marks(cells, expected):
    assert numbers(a=cells)[1][:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("cell", "message"), [("1,250", "decimals or for thousands"), ("<5", "'<5'"), ("inf", "'inf'"), ("1e99", "'1e99'")]
)
def test_unclear_numbers_are_not_guessed(cell, message):
    with pytest.raises(UserError, match=f"row 2: .*{message}"):
        numbers(a=["1", "2", cell])
