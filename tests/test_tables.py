import csv
import gzip

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tipmi_cli.errors import UserError
from tipmi_cli.sources import tables
from tipmi_cli.sources.tables import find_column, read_numbered_table, read_table

CLEAN = [["001", "None", "1.5"], ["002", "NA", ""], ["010", "a, b", "3"]]
HEADER = ["id", "label", "size"]


@pytest.mark.parametrize(
    "text",
    [
        'id,label,size\n001,None,1.5\n002,NA,\n010,"a, b",3\n',
        "\ufeffid;label;size\r\n001;None;1.5\r\n002;NA;\r\n010;a, b;3\r\n",
        "id\tlabel\tsize\n001\tNone\t1.5\n002\tNA\t\n010\ta, b\t3",
        'Study of 2024\n\nid,label,size\n001,None,1.5\n\n002,NA,\n,,\n010,"a, b",3\n',
        'Study of 2024,,,\n,,,\nid,label,size,\n001,None,1.5,\n002,NA,,\n010,"a, b",3,\n',
        ' id , label ,size\n 001 , None ,1.5 \n002,NA, \n010,"a, b",3\n',
    ],
    ids=["clean", "excel-semicolons", "tabs", "title-and-gaps", "padded-title", "spaces"],
)
@pytest.mark.parametrize("required", [(), ("LABEL",)])
def test_delimited_layouts_read_alike(tmp_path, text, required):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = read_table(tmp_path / "t.csv", required)
    assert list(table.columns) == HEADER
    assert table.to_numpy().tolist() == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        'id,label,size\n001,None,1.5\n   \n002,NA,\n\t\n010,"a, b",3\n',
        "Study of 2024\r\nid;label;size\r\n001;None;1.5\r\n002;NA;\n;\n010;a, b;3\n",
    ],
    ids=["rows-of-spaces", "rows-appended-by-a-script"],
)
def test_uneven_lines_read_like_clean_ones(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = read_numbered_table(tmp_path / "t.csv", ["label"])
    assert (list(table.columns), table.to_numpy().tolist(), table.index[-1]) == (HEADER, CLEAN, 6)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.jsonl", "t.csv.gz", "site=a/[1] it's*.CSV"])
def test_formats_read_alike(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    frame = pd.DataFrame(CLEAN, columns=HEADER)
    if name.endswith("xlsx"):
        with pd.ExcelWriter(path) as book:
            pd.DataFrame([["Read me"], ["first"]]).to_excel(book, sheet_name="notes")
            frame.assign(size=[1.5, None, 3]).to_excel(book, sheet_name="data", index=False, startrow=2)
            book.sheets["data"]["A1"] = "A title"
    elif name.endswith("parquet"):
        frame.replace("", None).to_parquet(path)
    elif name.endswith("jsonl"):
        path.write_text(
            '{"id": "001", "label": "None", "size": 1.5}\n\n{"id": "002", "label": "NA", "size": null}\n'
            '{"label": "a, b", "id": "010", "size": 3}\n'
        )
    else:
        frame.to_csv(path, index=False)
    table = read_table(path, ["id"])
    assert list(table.columns) == HEADER
    assert table.to_numpy().tolist() == CLEAN


def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path):
    (tmp_path / "t.csv").write_text('Title\n\na,b\n1,"two\nlines"\n\n,\n2,x\n')
    assert read_numbered_table(tmp_path / "t.csv", ["a"]).index.tolist() == [4, 7]


def test_quotes_are_not_guessed(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n'tis so',1\n" + "'twas',2\n" * 30_000 + '"late",3\n')
    assert read_table(tmp_path / "t.csv")["a"].iloc[[0, -1]].tolist() == ["'tis so'", "late"]


def test_columns_are_found_despite_case_and_spaces():
    table = pd.DataFrame(columns=["Lesion  ID", "x", "X"])
    assert find_column(table, " lesion id") == "Lesion  ID"
    assert find_column(table, "X") == "X"
    with pytest.raises(UserError, match="several columns"):
        find_column(table, " x")
    with pytest.raises(UserError, match="header found: 'Lesion  ID', 'x', 'X'"):
        find_column(table, "lesion")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"a,b\n1,2\n1,2,3\n1,2\n1\n1,2\n", "rows 3, 5: there are not 2 cells"),
        ("t.csv", b'a,b\n1,2\n"1,2\n3,4\n', "row 3: .*open quote"),
        ("t.csv", "a,b\ncaf\u00e9,2\n".encode("cp1252"), "CSV UTF-8"),
        ("t.csv", b'a,b\n \n1,"2\n3,4\n', "every quote closed"),
        ("t.csv", b"a,b,a\n1,2,3\n", "two columns named 'a'"),
        ("t.csv", b"a,b\n", "no rows"),
        ("t.csv", b"", "no rows"),
        ("t.csv.gz", gzip.compress(b"a,b\n" + b"1,2\n" * 99)[:15], "cannot be read|no rows"),
        ("t.jsonl", b'{"a": 1}\n[1]\n', "line 2"),
        ("t.xlsx", b"a,b\n1,2\n", "cannot be read"),
        ("t.parquet", b"a,b\n1,2\n", "cannot be read"),
        ("t.xls", b"", "Save it as xlsx"),
    ],
    ids=range(12),
)
def test_bad_tables_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_table(tmp_path / name, ["a"])


def test_two_fitting_sheets_are_not_chosen_between(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name in ("north", "south"):
            pd.DataFrame({"a": [1], "b": [2]}).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(UserError, match="north, south"):
        read_table(tmp_path / "t.xlsx", ["a"])


def test_limits(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(UserError, match="past the limit"):
        read_table(tmp_path / "huge.csv")
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    (tmp_path / "long.csv").write_text("a,b\n" + "1,2\n" * 9)
    with pytest.raises(UserError, match="more than 3 rows"):
        read_table(tmp_path / "long.csv")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.text("ab1 ,;'\"#\\\né", max_size=8), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_whatever_a_spreadsheet_writes_comes_back(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text", "y"), *((7, text, 1) for text in texts)])
    assert read_table(path, ["text"])["text"].tolist() == [text.strip() for text in texts]
