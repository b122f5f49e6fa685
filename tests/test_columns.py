"""What a column is taken to hold: classes, numbers, categories or patients."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.kinds import decide_kind
from tipmi_cli.modalities.numbers import describe_numbers, read_numbers
from tipmi_cli.sources.groups import check_patients
from tipmi_cli.tables.cells import Reading, unified
from tipmi_cli.tables.numerals import read_measurements
from tipmi_cli.tables.problems import Problems
from tipmi_cli.targets.coding import code_labels


def classes(values, positive=None):
    codes, found = code_labels(unified(pd.Series(values * 2)), positive)
    assert set(codes) == set(range(len(found)))
    return found


@pytest.mark.parametrize(
    ("values", "positive", "expected"),
    [
        (["Yes", "yes.", "no", "Yes"], None, ["no", "Yes"]),
        (["10", "9", "9.0", "9"], None, ["9", "10"]),
        (["a", "b"], "A", ["b", "a"]),
        (["b\u00e9nin", "be\u0301nin", "b\u00e9nin", "malin"], None, ["b\u00e9nin", "malin"]),
        (["c", "a", "b"], None, ["a", "b", "c"]),
        (["c", "a", "b"], "b", ["not b", "b"]),
        (["aa", "Aa", "AA"], "Aa", ["not Aa", "Aa"]),
    ],
)
def test_classes(values, positive, expected):
    assert classes(values, positive) == expected


@pytest.mark.parametrize(
    "pair",
    [
        "no cancer/cancer",
        "not detected/detected",
        "non-covid/covid",
        "NonCOVID/COVID",
        "-/+",
        "HER2-/HER2+",
        "nevus/melanoma",
        "normal/abnormal",
        "normal/not normal",
        "healthy/unhealthy",
        "unaffected/affected",
        "disease-free/disease",
        "No Finding/Effusion",
        "ER negative/ER high",
        "low risk/high risk",
        "control/case",
        "No/Maybe",
        "N/Y",
        "-1/1",
        "land/water",
        "typical/x",
    ],
)
def test_the_negative_class_comes_first(pair):
    assert classes(pair.split("/")) == classes(pair.split("/")[::-1]) == pair.split("/")


def test_two_negative_classes_are_not_chosen_between():
    with pytest.raises(UserError, match="--positive"):
        classes(["normal", "benign"])


def read(table, preprocessing):
    problems = Problems("t.csv")
    values = read_numbers(table, preprocessing, problems)
    problems.refuse()
    return values


def numbers(reading=None, delimiter=",", **columns):
    table = pd.DataFrame(columns)
    table.attrs["delimiter"] = delimiter
    preprocessing = describe_numbers(table, list(columns), reading)
    return preprocessing["names"], read(table, preprocessing)


def test_gaps_constants_and_categories():
    names, values = numbers(a=["1", "", "NA", "-2e1"], same=["5"] * 4, kind=["None", "mild", "NA", "Mild"])
    assert names == ["a", "same", "kind=Mild", "kind=None"]
    np.testing.assert_array_equal(
        values, [[1, 5, 0, 1], [np.nan, 5, 1, 0], [np.nan, 5, np.nan, np.nan], [-20, 5, 1, 0]]
    )


@pytest.mark.parametrize("values", [["1", "2", "3", "4a"], ["AA", "Aa", "aa"], ["+", "++", "-"], ["1st", "2nd"]])
def test_categories_stay_apart(values):
    names, found = numbers(a=values * 3)
    assert names == [f"a={value}" for value in values]
    assert found[: len(values)].tolist() == np.eye(len(values)).tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1,250"], [1.5, 1.25]),
        (["1.5", "1,250"], [1.5, 1250]),
        (["1.234,5", "1.250"], [1234.5, 1250]),
        (["1.250", "2"], [1.25, 2]),
        (["0,125", "1 000", "\u22123"], [0.125, 1000, -3]),
        (["42%", "7,5 %"], [42, 7.5]),
        (["12 mm", "3.5mm", "4"], [12, 3.5, 4]),
        (["$1,200.50", "$3"], [1200.5, 3]),
    ],
)
def test_decimal_marks_and_units(cells, expected):
    assert numbers(a=cells)[1][:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        *((["1", "2", cell], f"'{cell}'") for cell in ("<5", "inf", "1e99", "none")),
        (["1", "2", "1,250"], "decimals or for thousands"),
        (["1", "2", "#REF!"], "spreadsheet error"),
        (["1 mm", "2 mm", "3 cm"], "number in mm"),
        (["1%", "2%", "0.03"], "number in %"),
    ],
)
def test_unclear_numbers_are_not_guessed(cells, message):
    with pytest.raises(UserError, match=f"row 2: .*{message}"):
        numbers(a=cells)


@pytest.mark.parametrize("delimiter", ";\t")
def test_a_point_among_whole_numbers_may_mark_thousands(delimiter):
    with pytest.raises(UserError, match="decimals or for thousands"):
        numbers(delimiter=delimiter, a=["900", "1.008"])
    assert numbers(delimiter=delimiter, a=["900", "1.008"], b=["0,5", "1"])[1][1, 0] == 1008


def test_a_columns_kind_can_be_stated():
    assert numbers(Reading(categories=["a"]), a=["1", "2"], b=["1", "2"])[0] == ["a=1", "a=2", "b"]
    with pytest.raises(UserError, match="rows 0-1: '<5'"):
        numbers(Reading(numbers=["a"]), a=["<5", "<5", "6", "6"])


def test_training_settles_the_mark_unless_a_cell_proves_another():
    preprocessing = describe_numbers(pd.DataFrame({"a": ["1.250"], "b": ["0,5"]}), ["a", "b"])
    assert read(pd.DataFrame({"a": ["1.250"], "b": ["1"]}), preprocessing)[0, 0] == 1250
    assert read(pd.DataFrame({"a": ["1.250"], "b": ["0.5"]}), preprocessing)[0, 0] == 1.25


def test_a_run_without_recorded_marks_reads_as_it_was_trained():
    preprocessing = {"names": ["a", "b=NA", "b=x"], "columns": ["a", "b"], "categories": {"b": ["NA", "x"]}}
    found = read(pd.DataFrame({"a": ["None", "1.250"], "b": ["NA", "X"]}), preprocessing)
    np.testing.assert_array_equal(found, [[np.nan, 1, 0], [1.25, 0, 1]])


def test_logits_follow_the_same_rule():
    table = pd.DataFrame({"logit_0": ["1,250", "\u22120.5"], "logit_1": ["1e-1", "2"]})
    assert read_measurements(table, Problems("t.csv"))[:, 0].tolist() == [1250, -0.5]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (lambda at: f"{100 + at}/80", "pairs of numbers"),
        (lambda at: f"1/{1 + at % 20}/2020", "dates"),
        (lambda at: f"{1 + at % 28}-Jan-2020", "dates"),
        (lambda at: ["left upper lobe", "right lower lobe"][at % 2], "numbers"),
        (lambda at: f"{at} mm", "numbers"),
        (lambda at: f"a spot seen on day {at}", "text"),
        (lambda at: f"scans/IM{at}", "image"),
    ],
)
def test_kinds(tmp_path, cell, expected):
    table = pd.DataFrame({"a": [cell(at) for at in range(40)]})
    table.attrs["folder"] = tmp_path
    refused = expected not in ("numbers", "text", "image")
    with pytest.raises(UserError, match=expected) if refused else nullcontext():
        assert decide_kind(table, ["a"], "input", None, Reading()) == expected


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        *((name, range(20), True) for name in ("patient", "PatientID", "Subject No", "lesion", "case_id", "MRN", "ID")),
        *((name, range(20), False) for name in ("site", "age", "patient_age", "lesion_size", "hospital_id")),
        ("patient", [0, 1] * 10, False),
        ("case", [0, 1] * 10, False),
        ("lesion", list("abcdefghij") * 2, False),
    ],
)
def test_only_ids_of_patients_raise_the_alarm(name, values, is_id):
    table = pd.DataFrame({name: [str(value) for value in values] * 2})
    with pytest.raises(UserError, match="--group none") if is_id else nullcontext():
        check_patients(table, [name], pd.DataFrame(index=table.index))
