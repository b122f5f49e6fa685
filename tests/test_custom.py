import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from own_data import COLUMNS, write_study
from PIL import Image

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError
from tipmi_cli.tables.problems import Problems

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


def test_a_table_from_windows_gives_the_same_dataset(tipmi, tmp_path):
    table = write_study(tmp_path, visits=2)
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
    assert np.load(opened().source / "mediator.npy")[:3].mean(axis=(1, 2, 3)).tolist() == [0, 0, 255 * 24 / 32]


def test_two_shades_could_be_two_regions(tipmi, table):
    Image.fromarray(np.uint8([[0, 128, 255, 255]] * 3).repeat(8, 0).repeat(8, 1)).save("scans/000_mask.png")
    assert "row 2: scans/000_mask.png is a label map" in tipmi(*IMAGES, status=2).err
    tipmi(*IMAGES, "--mask-values", "1,128")
    assert np.load(opened().source / "mediator.npy")[0].mean() == pytest.approx(255 / 4 * 24 / 32, abs=1)


def test_splits_sites_and_spare_columns(tipmi, table):
    tipmi(*PREPARE, "--input", "note", "--hold-out", "Site=SOUTH", "--shortcut-column", "smoker", "--work", "held")
    held = opened("held")
    assert (held.rows["split"] == "test").tolist() == (table["site"] == "south").tolist()
    assert held.shortcuts["v1"].name == "smoker" and held.column("patient").tolist() == table["patient"].tolist()
    table.assign(part=["Training"] * 20 + ["validation"] * 10 + ["TEST"] * 10).to_csv("study.csv", index=False)
    tipmi(*PREPARE, "--input", "note", "--split", "part")
    assert opened().rows["split"].tolist() == ["train"] * 20 + ["val"] * 10 + ["test"] * 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--input note --size 32", "--size needs images"),
        ("--input image --mediator mask --backgrounds scans", "go together"),
        ("--input image --backgrounds scans --shortcuts background", "masks as --mediator"),
        ("--input image --mediator mask --mask-values 7", "Every mask"),
        ("--input image --mediator mask --mask-values one", "valid integer"),
        ("--input image --mask-values 1", "--mask-values needs"),
        ("--input image --mediator-kind mask", "needs --mediator"),
        ("--input image --mediator finding", "is the label"),
        ("--input image,mask", "one column of images or masks"),
        ("--input note,width", "neither plain numbers nor a few categories"),
        ("--input id", "holds ids"),
        ("--input width --categories site", "which site is not"),
        ("--input width --categories width --numbers WIDTH", "both name width"),
        ("--input note --decimal comma", "--decimal needs"),
        ("--input note --encoding klingon", "not known"),
        ("--input note --positive cyst", "not a value"),
        ("--input note --hold-out site=west", "matches no row"),
        ("--input note --hold-out site", "COL=VALUE"),
        ("--input note --hold-out site=south --split site", "Pass one"),
        ("--input note --split site", "'north' in 'site' is not train, val or test"),
        ("--input note --label width", "Each column needs two values"),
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
    ("column", "options"),
    [
        ("finding", "--positive Mass"),
        ("patient", "--group patient"),
        ("id", "--id id"),
        ("site", "--shortcut-column site"),
        ("site", "--hold-out site=south"),
    ],
)
@pytest.mark.parametrize(("cell", "message"), [("NA", "is 'NA', which marks a missing"), ("#REF!", "holds the spread")])
def test_a_missing_word_is_no_class_patient_or_site(tipmi, table, column, options, cell, message):
    table.loc[[3, 4], column] = cell
    table.to_csv("study.csv", index=False)
    assert f"rows 5-6: {column!r} {message}" in tipmi(*PREPARE, "--input", "width", *options.split(), status=2).err


@pytest.mark.parametrize("mediator", ["smoker", "note", "width", "mask"])
def test_a_missing_word_is_no_mediator(tipmi, table, mediator):
    table.loc[:2, [mediator, "site"]] = np.array([["NA"], ["?"], ["n/a"]]).repeat(2, axis=1)
    table.to_csv("study.csv", index=False)
    tipmi(*PREPARE, "--input", "image", "--size", 16, "--mediator", mediator)
    assert opened().rows["has_mediator"].tolist() == [False] * 3 + [True] * 37
    assert set(opened().column("site")) == {"", "north", "south"}


def test_rounded_ids_and_totals_are_named(tipmi, table):
    table["patient"] = [f"{123e9 + row * 2e5:.5E}" for row in range(40)]
    table.loc[40] = table.loc[39].replace({"039": "Total"})
    table.to_csv("study.csv", index=False)
    said = tipmi(*PREPARE, "--input", "width", "--group", "patient", status=2).err
    assert "rows 2-42: a spreadsheet has rounded the ids" in said and "row 42: 'Total' marks a row" in said


def test_what_the_user_states_reaches_the_dataset(tipmi, table):
    table = table.assign(
        grade=["1", "2", "none", "3"] * 10, income=["900", "1.008", *range(900, 938)], strain=["b", "B"] * 20
    )
    table["finding"] = table["finding"].replace({"None": "b\u00e9nin"})
    table.to_csv("study.csv", index=False, sep=";", encoding="cp1252")
    command = (*PREPARE, "--input", "grade,income,strain")
    assert "--encoding cp1252" in tipmi(*command, status=2).err
    said = tipmi(*command, "--encoding", "cp1252", status=2).err
    assert all(flag in said for flag in ("--categories", "--decimal comma", "--match-case"))
    tipmi(*command, "--encoding", "cp1252", "--categories", "Grade", "--decimal", "comma", "--match-case")
    assert opened().classes == ["b\u00e9nin", "Mass"]
    assert np.load(opened().source / "input.npy")[1:3].tolist() == [[0, 1, 0, 0, 1008, 1, 0], [0, 0, 0, 1, 900, 0, 1]]


def test_a_repeating_patient_needs_an_answer(tipmi, tmp_path):
    table = write_study(tmp_path, visits=2).assign(width=range(40))
    table.to_csv("study.csv", index=False)
    command = (*PREPARE, "--input", "width")
    assert "--group 'patient'" in tipmi(*command, status=2).err
    assert "--group 'patient'" in tipmi(*command, "--hold-out", "site=south", status=2).err
    tipmi(*command, "--group", "none")
    assert opened().rows["group"].nunique() == 40 and opened().manifest.settings["group"] is None
    assert not {"encoding", "decimal", "match_case", "numbers", "categories"} & set(opened().manifest.settings)
    assert "up to date" in tipmi(*command).err

    table.assign(part=["train"] * 20 + ["val"] * 10 + ["test"] * 10).to_csv("study.csv", index=False)
    tipmi(*command, "--split", "part", "--work", "whole")
    table.assign(part=["train"] * 21 + ["val"] * 9 + ["test"] * 10).to_csv("study.csv", index=False)
    assert "1 values of 'patient'" in tipmi(*command, "--split", "part", "--work", "torn", status=2).err


def test_predict_reads_numbers_as_training_did(tipmi, table, tmp_path):
    from tipmi_cli import load_run

    table.assign(width=[f"{1000 + 25 * row},5" for row in range(40)]).to_csv("study.csv", index=False)
    tipmi(*PREPARE, "--input", "width")
    tipmi("baseline", "l2", "--epochs", 1)
    run = load_run("tipmi-work/runs/l2")
    Path("new.csv").write_text("name,width\nRen\u00e9,1.250\nTotal,1.250\n", "utf-16")
    tipmi("predict", "l2", "--table", "new.csv", "--id", "name", "--skip-bad", "--encoding", "utf-16", "--out", "p.csv")
    found = pd.read_csv("p.csv")
    expected = [run.predict(pd.DataFrame({"width": [width]}))["p_Mass"][0] for width in (1250, 1125, 1.125)]
    assert found["p_Mass"][0] == pytest.approx(expected[0], abs=1e-5) and expected[1] != expected[2]
    assert found["id"][0] == "Ren\u00e9" and "sums up the others" in found["problem"][1]


def test_new_datasets_are_padded_and_one_that_is_there_keeps_its_fit(tipmi, table):
    tipmi(*IMAGES, "--fit", "stretch")
    tipmi("baseline", "l2", "--epochs", 1)
    assert "up to date" in tipmi(*IMAGES).err
    tipmi(*IMAGES, "--work", "new")
    stored = [np.load(f"{work}/dataset/source/input.npy")[:, 0].any() for work in ("tipmi-work", "new")]
    assert stored == [True, False]
    refusal = tipmi("evaluate", "--dataset", "new", "--name", "new", status=2).err
    assert "it has --fit stretch, and the dataset has pad" in refusal
