import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from emulant.data.tables import files, read_table, write_table
from emulant.errors import InputError, LimitError

CLEAN = "run,a,b,date,name\n1,0.5,1200.25,2001-03-14,x\n2,-0.25,3.5,2001-04-02,é\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEAD, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16")),
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", " , ", "   ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n", "\n,,,,\n")),
        EUROPEAN,
        EUROPEAN.replace("1200", "1.200"),
        EUROPEAN.replace("1200", "1\u00a0200"),
        CLEAN.replace("1200.25", '"1,200.25"'),
        CLEAN.replace("-0.25", "−.25").replace("3.5", "0.35D+01"),
        CLEAN.replace("2001-03-14", "14/03/2001").replace("2001-04-02", "2/4/2001"),
        CLEAN.replace("2001-03-14", "3/14/2001").replace("2001-04-02", "4/2/2001"),
        CLEAN.replace("2001-03-14", "14 Mar 2001").replace("2001-04-02", "2 Apr 2001"),
        CLEAN.replace("2001-03-14", "20010314").replace("2001-04-02", "20010402"),
        "A title, with a comma\nRows,2\n\n" + CLEAN + "END_DATA\n",
        "Title,,,,\n,inputs,,,\n" + CLEAN + "Source: us,,,,\n",
        '# a note, with "a quote\n#' + CLEAN,
        "sep=;\n" + EUROPEAN,
        HEAD + "\n-,K,m s-1,-,-\n" + BODY,
        HEAD + "\n1,K,,,\n" + BODY.replace("\n", f"\n{HEAD}\n"),
    ],
)
def test_tables_read_the_same_however_they_are_saved(read, content):
    table = read(content)
    assert table.drop(columns="date").to_dict("list") == {
        "run": [1, 2],
        "a": [0.5, -0.25],
        "b": [1200.25, 3.5],
        "name": ["x", "é"],
    }
    assert table["date"].astype(str).tolist() == ["2001-03-14", "2001-04-02"]


@pytest.mark.parametrize(
    "cell", ["", "***", "-999", "1e20", "n/a", "NaN", "#DIV/0!", "#N/A", "inf"]
)
def test_missing_values(read, cell):
    assert_array_equal(read(f"a,b\n{cell},1\n2,{cell}\n3,4\n"), [[np.nan, 1], [2, np.nan], [3, 4]])


def test_units_and_options(read):
    table = read("t,heat (ZJ),low (5%)\nyear,,\n1,2,3\n")
    assert table.attrs["units"] == {"t": "year", "heat (ZJ)": "ZJ"}
    assert_array_equal(read("1 2\n3 -5\n", names=["a", "b"], missing=[-5]), [[1, 2], [3, np.nan]])
    assert list(read("a (°C)\n1\n".encode("cp1252"), encoding="cp1252")) == ["a (°C)"]
    assert read("a;b\n1;1,234\n", decimal=",")["b"].item() == 1.234
    assert read("a,b\n01/02/2024,1\n", dayfirst=True)["a"].item().month == 2
    assert read("a,b\n007,1\n7b,2\n", text=["A"])["a"].tolist() == ["007", "7b"]
    assert read("a,b\nnone,1\nfull,2\n")["a"].tolist() == ["none", "full"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows of data"),
        (HEAD, "no rows of data"),
        ("1,2\n3,4\n", "names="),
        ("x,2,1\ny,4,3\n", "names="),
        ("a;b\n1;1,234\n", "line 2: '1,234'.*decimal="),
        ("a,b\n01/02/2024,1\n", "dayfirst="),
        ("date,b\n45000,1\n", "not a date.*serial date, for 2023-03-15"),
        ("t,b\n2023-03-13,1\n2023-03-14,1\n45000,1\n", "line 4.*serial date"),
        (CLEAN.replace("0.5", "about 0.5"), "line 2: 'about 0.5' is not a number"),
        (CLEAN.replace("-0.25", "(0.25)"), "line 3"),
        (CLEAN.replace("1200", "1,200"), "line 2 has 6 cells"),
        (CLEAN[:-16], "line 3 has 3 cells"),
        ("a,b\n1,5%\n2,0.07\n", "line 3: '0.07' has no % sign"),
        ("a,a\n1,2\n", "two different columns"),
        (b"\x89HDF\r\n\0\0\0\x01", "not text"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


LONG = "".join(f"{k},{k / 4}\n" for k in range(1000, 1300))


@pytest.mark.parametrize(
    ("lines", "row"),
    [
        ("7,0.5", [7, 0.5]),
        ("7,0.5,,,", [7, 0.5]),
        ('7,"1,000.5"', [7, 1000.5]),
        ("7,-999", [7, np.nan]),
        ("7,***", [7, np.nan]),
        ('# a "note, here\n,,\nn, T (K),\n7,', [7, np.nan]),
    ],
)
@pytest.mark.parametrize("above", ["", LONG.replace("1", "2")], ids=["first", "middle"])
def test_a_row_reads_alike_anywhere_in_a_long_table(read, above, lines, row):
    table = read(f"Title\nn,T (K)\n{above}{lines}\n{LONG}END\n")
    assert_array_equal(table.iloc[-301], row)
    assert_array_equal(table[-300:], np.arange(1000, 1300)[:, None] / [1, 4])
    assert (len(table), table["n"].dtype) == (301 + above.count("\n"), np.int64)


@pytest.mark.parametrize("row", ["7", "7,0,5", "7,0,,5", "7,0,5,1,2"])
@pytest.mark.parametrize("separator", ", ")
@pytest.mark.parametrize("above", [1, 300])
def test_a_row_that_does_not_fit_is_refused_anywhere(read, row, separator, above):
    content = "n,T\n" + "1,2\n" * above + f"{row}\n{LONG}"
    with pytest.raises(InputError, match=f"line {above + 2} has"):
        read(content.replace(",", separator))


@pytest.mark.parametrize(
    "content", ["a\n-1.00\n***\nfailed \n2.5\n", "a;b\n-1,0;1\n;1\n-1;1\n2,5;1\n"]
)
def test_stated_missing_values_in_any_spelling(read, content):
    assert_array_equal(read(content, missing=[-1, "failed"])["a"], [np.nan, np.nan, np.nan, 2.5])


def test_cells_keep_their_digits_and_spelling(read):
    table = read("id,on\n9007199254740993,TRUE\n2,false\n")
    assert table.to_dict("list") == {"id": [9007199254740993, 2], "on": ["TRUE", "false"]}
    assert read("1850 *** ***\n1851 1 2\n", names=["year", "a", "b"])["year"][0] == 1850


def test_the_sheet_with_numbers_is_found(tmp_path):
    def save(first):
        with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
            pd.DataFrame({"note": [first]}).to_excel(book, sheet_name="About", index=False)
            pd.DataFrame({"x": [0.5]}).to_excel(book, sheet_name="Data", index=False, startcol=2)
        return tmp_path / "book.xlsx"

    assert read_table(save("Read on"))["x"].item() == 0.5
    assert read_table(save(1), sheet="data")["x"].item() == 0.5
    with pytest.raises(InputError, match="sheet="):
        read_table(save(1))


def test_limit(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(LimitError):
        read(CLEAN)


NUMBERS = st.floats(-90, 9000) | st.just(np.nan)


@given(
    rows=st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=8),
    style=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Températures, 2024\n", "# note\n\n"]),
)
def test_numbers_survive_any_style(tmp_path_factory, rows, style, encoding, title):
    path = tmp_path_factory.mktemp("style") / "table.csv"
    table = pd.DataFrame([(0.5, 0.5), *rows], columns=["a (°C)", "b"]).rename_axis("run")
    path.write_bytes((title + table.to_csv(sep=style[0], decimal=style[1])).encode(encoding))
    pd.testing.assert_frame_equal(read_table(path), table.reset_index(), check_exact=True)


@given(content=st.text('ab1.,;-"# \t\n', max_size=40))
def test_any_text_is_read_or_refused(tmp_path_factory, content):
    path = tmp_path_factory.mktemp("text") / "table.csv"
    path.write_text(content)
    try:
        assert len(read_table(path)) > 0
    except InputError as error:
        assert "table.csv" in str(error)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_text_stays_text(tmp_path, suffix):
    text = ["=1+1", "@SUM(A1)", "-a", "+b", "#c", "007", "a,b\nc", "<b>$x_1$&"]
    table, path = pd.DataFrame({"=name": text, "x": np.arange(8) - 0.1}), tmp_path / f"t.{suffix}"
    write_table(table, path)
    pd.testing.assert_frame_equal(read_table(path), table)
    if suffix == "csv":
        assert path.read_text().startswith("'=name,x\n'=1+1,-0.1\n'@SUM(A1),")
    else:
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active["A"]} == {"s"}
        path.write_bytes(path.read_bytes()[:-99])
        with pytest.raises(InputError, match="truncated"):
            read_table(path)
