import csv
import gzip

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tipmi_cli.errors import UserError
from tipmi_cli.tables import records
from tipmi_cli.tables.files import read_table
from tipmi_cli.tables.records import find_column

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
    table = read_table(tmp_path / "t.csv", ["label"])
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
    assert read_table(tmp_path / "t.csv", ["a"]).index.tolist() == [4, 7]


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
        ("t.csv", b'a,b\n \n1,"2\n3,4\n', "row 3: .*open quote"),
        ("t.tsv", b'a\tb\n1\t"Best, he said\n0\tfine\n1\ta pan of 9"\n', "row 2: an open quote swallows"),
        ("t.csv", b'a,b,c\n1,2,"\n3,4,5\n6,7,"\n', "row 2: an open quote swallows"),
        ("t.tsv", b'"a"\t"b"\n"1"\t5\t6\n"2"\t7\t8\n', "row.names=FALSE"),
        ("t.csv", b"a,b\n1,2\n3,4,\n", "row 3: there are not 2 cells"),
        ("t.csv", b"a,b\n1,2\nb,a\n3,4\n", "row 3 is a second header"),
        ("t.csv", b"a,b\n1,2\na,b,c\n3,4,5\n", "row 3 is a second header"),
        ("t.csv", b"b,c,d\n" + b"1,2,3\n" * 5 + b"a,b,c,d\n1,2,3,4\n", "another table in rows 1-6"),
        ("t.csv", b"a,b,a\n1,2,3\n", "two columns named 'a'"),
        ("t.csv", b"a,b\n", "no rows"),
        ("t.csv", b"", "no rows"),
        ("t.csv.gz", gzip.compress(b"a,b\n" + b"1,2\n" * 99)[:15], "cannot be read|no rows"),
        ("t.jsonl", b'{"a": 1}\n[1]\n', "line 2"),
        ("t.xlsx", b"a,b\n1,2\n", "cannot be read"),
        ("t.parquet", b"a,b\n1,2\n", "cannot be read"),
        ("t.xls", b"", "Save it as xlsx"),
    ],
    ids=range(19),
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
        file.truncate(records.MAX_BYTES + 1)
    with pytest.raises(UserError, match="past the limit"):
        read_table(tmp_path / "huge.csv")
    monkeypatch.setattr(records, "MAX_ROWS", 3)
    (tmp_path / "long.csv").write_text("a,b\n" + "1,2\n" * 9)
    with pytest.raises(UserError, match="more than 3 rows"):
        read_table(tmp_path / "long.csv")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx"])
def test_limits_hold_for_the_unpacked_size(tmp_path, monkeypatch, name):
    frame, path = pd.DataFrame({"a": ["x" * 1000] * 300, "b": 1}), tmp_path / name
    {".gz": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}[path.suffix](path, index=False)
    monkeypatch.setattr(records, "MAX_BYTES", 100_000)
    assert path.stat().st_size < 100_000
    with pytest.raises(UserError, match="past the limit"):
        read_table(path)


@pytest.mark.parametrize("row", [100, 30_000])
@pytest.mark.parametrize(("flaw", "message"), [(b"1,2,Ann", "not 2 cells"), (b'1,"Ann" Lee', "quote")])
def test_a_flaw_is_named_wherever_it_is_and_its_row_is_not_shown(tmp_path, row, flaw, message):
    (tmp_path / "t.csv").write_bytes(b"a,b\n" + b"1,2\n" * (row - 2) + flaw + b"\n1,2\n")
    with pytest.raises(UserError, match=f"row {row}: .*{message}") as caught:
        read_table(tmp_path / "t.csv", ["a"])
    assert "Ann" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named_and_not_guessed(tmp_path, encoding):
    (tmp_path / "t.txt").write_text("a\tb\ncaf\u00e9\t2\n", encoding)
    with pytest.raises(UserError, match=f"--encoding {encoding}"):
        read_table(tmp_path / "t.txt", ["a"], "utf-8")
    assert read_table(tmp_path / "t.txt", ["a"], encoding)["a"].tolist() == ["caf\u00e9"]


def test_a_workbooks_errors_formulas_and_stray_cells(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b", "c"], [1, "#DIV/0!", "=A2*2"], [2.0, 1.125, "=A3*2"]):
        book.active.append(row)
    book.active["XFD2000"] = " "
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ["a", "b"])
    assert table.to_numpy().tolist() == [["1", "#DIV/0!", ""], ["2", "1.1250", ""]]
    with pytest.raises(UserError, match=r"rows 2-3: formulas .* no saved value"):
        read_table(tmp_path / "t.xlsx", ["a", "c"])


def test_parquet_types_read_as_they_would_be_written(tmp_path):
    columns = {"n": pd.array([10**17 + 1, None]), "x": [1.0, None], "flag": [True, False], "kind": ["a", None]}
    pd.DataFrame(columns).assign(grade=pd.Categorical([1, 2])).astype({"kind": "category"}).to_parquet(
        tmp_path / "t.pq"
    )
    expected = [["100000000000000001", "1.0", "true", "a", "1"], ["", "", "false", "", "2"]]
    assert read_table(tmp_path / "t.pq").to_numpy().tolist() == expected


def test_finding_many_columns_takes_linear_work(tmp_path, monkeypatch):
    names, calls = [f"gene{at}" for at in range(300)], []
    monkeypatch.setattr(records, "plain", lambda text: calls.append(text) or text.casefold())
    (tmp_path / "t.csv").write_text(",".join(names) + "\n" + ",".join("1" * 300))
    read_table(tmp_path / "t.csv", [name.upper() for name in names])
    assert len(calls) < 30 * len(names)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.text("ab1 ,;'\"#\\\né", max_size=8), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_whatever_a_spreadsheet_writes_comes_back(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text", "y"), *((7, text, 1) for text in texts)])
    assert read_table(path, ["text"])["text"].tolist() == [text.strip() for text in texts]
