import numpy as np
import pandas
import pytest
from support.descriptor_files import read_all

from topclass import InputError, LimitError, limits
from topclass.files import text

CLEAN = "id,site,f0,f1\n007,Zürich,0.25,-1234.5\n12345678901234567890,Oslo,2,0.5\n"
GERMAN = "id;site;f0;f1\n007;Zürich;0,25;-1.234,5\n12345678901234567890;Oslo;2;0,5\n"
EXPECTED = (
    ["007", "12345678901234567890"],
    [[0.25, -1234.5], [2, 0.5]],
    [{"site": "Zürich"}, {"site": "Oslo"}],
)
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "german": GERMAN,
    "french": GERMAN.replace("1.234", "1\u202f234"),
    "swiss": CLEAN.replace(",", ";").replace("1234.5", "1\u2019234.5"),
    "true minus": GERMAN.replace("-", "\u2212"),
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()),
    "grouped thousands": CLEAN.replace("-1234.5", '"-1,234.5"'),
    "exponent": GERMAN.replace("0,25", "2,5E-01"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "separator hint": "sep=;\n" + GERMAN,
    "upper-case id": CLEAN.replace("id,", " ID ,"),
    "titles": "Survey 2024,,,\nRows,2,,\n,,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "comments": CLEAN.replace("\n", "\n# checked, twice\n"),
    "joined files": CLEAN.replace("\n1234", "\nid,site,f0,f1\n1234"),
    "id kept as text": CLEAN.replace("007", '="007"'),
    "no last line break": CLEAN.rstrip(),
}


@pytest.fixture
def read_table(tmp_path):
    def write_and_read(contents, name="t.csv", **options):
        (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return read_all(tmp_path / name, **options)

    return write_and_read


@pytest.mark.parametrize("variant", VARIANTS)
def test_table_variant_reads_like_clean_table(read_table, variant):
    assert read_table(VARIANTS[variant]) == EXPECTED


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN + "c,Rome,1\n", r"t\.csv: line 4 has 3 cells"),
        (CLEAN + "c,Rome,1,2,3\n", "line 4 has 5 cells"),
        (CLEAN + "\nc,Rome,1,\n", "line 5, column 'f1', is empty"),
        (CLEAN + 'c,"Ro\nme",1,2\nd,Rome,x,2\n', "line 6, column 'f0', holds 'x'"),
        (CLEAN + "c,Rome,1,NaN\n", "line 4 holds nan"),
        (CLEAN + "c,Rome,1,1e99\n", "line 4 holds 1e\\+99"),
        (CLEAN + ",Rome,1,2\n", "the id in line 4 is empty"),
        (CLEAN + 'c,"Rome,1,2\nd,Rome,1,2\n', "line 4 has a quoted cell"),
        (CLEAN + "Total,,2.25,-1234\n", "line 4, 'Total', looks like a row of totals"),
        (CLEAN + "1.23457E+19,Rome,1,2\n", "line 4 .* a spreadsheet has rounded"),
        (GERMAN + "c;Rome;1.5;2\n", "line 4, column 'f0', holds '1.5'"),
        ("id;f0\na;1.234\nb;2\n", "line 2, the mark in '1.234' .* --decimal"),
        ("id,f0,f1\na,25%,1\nb,5%,2\n", "line 2, column 'f0', holds '25%'"),
        ("name,x,y\na,NA,NA\nb,1,2\nc,3,4\n", "line 2, column 'x'"),
        (",,0.5\n1.5,2,3\n4,5,6\n", "line 1, column 'column1', is empty"),
        ("x,y\na,1,2\nb,3,4\n", "line 1 has 2 names"),
        ("id,x,x\na,1,2\n", "two columns are named 'x'"),
        ("0,1,2\n3,4,5\n", "--header or --no-header"),
        ("id,site\na,Rome\n", "--vector-columns"),
        ("id,x\n", "no rows"),
        ("", "no rows"),
        (CLEAN.encode("cp1252"), "not utf-8 text .* --encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
    ],
)
def test_invalid_or_ambiguous_table_is_rejected_with_line_and_cause(read_table, contents, message):
    with pytest.raises(InputError, match=message):
        read_table(contents)


def test_explicit_options_resolve_ambiguous_tables(read_table):
    assert read_table("id;f0\na;1.234\n", decimal=",").vectors == [[1234]]
    assert read_table("0,1,2\n3,4,5\n", header=True).vectors == [[3, 4, 5]]
    assert read_table("0,1,2\n3,4,5\n", header=False).vectors == [[0, 1, 2], [3, 4, 5]]
    assert read_table(CLEAN.replace(",", ":"), separator=":") == EXPECTED
    assert read_table(CLEAN.encode("utf-16"), encoding="utf-16") == EXPECTED


def test_column_options_select_by_name_pattern_or_range(read_table):
    contents = "file,year,zip,f0,f1\na,2020,01234,1,2\nb,,99999,3,4\n"
    expected = (["a", "b"], [[1, 2], [3, 4]], [{"year": 2020, "zip": "01234"}, {"zip": "99999"}])
    assert read_table(contents, id_column="FILE", attribute_columns="year") == expected
    for columns in ("f0,f1", "f*", "f0..f1", ["f0", "f1"]):
        assert read_table(contents, id_column="file", vector_columns=columns) == expected
    assert read_table(contents, vector_columns="f1,f0", attribute_columns="file")[1:] == (
        [[2, 1], [4, 3]],
        [{"file": "a"}, {"file": "b"}],
    )
    with pytest.raises(InputError, match="no column matches --id-column 'name'; choose from 'file'"):
        read_table(contents, id_column="name")


def test_table_reader_round_trips_pandas_and_numpy_output(read_table, tmp_path):
    matrix = np.arange(30).reshape(3, 10) / 4
    frame = pandas.DataFrame(matrix)
    assert (
        read_table(frame.to_csv()).vectors == read_table(frame.to_csv(index=False)).vectors == matrix.tolist()
    )
    assert read_table(frame.set_axis(list("abc")).to_csv())[:2] == (list("abc"), matrix.tolist())
    for cells in (matrix.tolist(), list(matrix)):
        packed = pandas.DataFrame({"id": list("abc"), "year": 2020, "embedding": cells}).to_csv(index=False)
        assert read_table(packed) == (list("abc"), matrix.tolist(), [{"year": 2020}] * 3)
    for name, options in (("a.txt", {}), ("a.csv.gz", {"delimiter": ",", "header": ",".join("abcdefghij")})):
        np.savetxt(tmp_path / name, matrix, **options)
        assert read_all(tmp_path / name).vectors == matrix.tolist()


def test_table_reader_handles_block_boundary_inside_quoted_cell(read_table, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_ROWS", 3)
    contents = "id;note;x\n" + "".join(f'{n};"two\nlines";{n}\n' for n in range(9)) + "9;two;0,5\n"
    ids, vectors, attributes = read_table(contents)
    assert ids == list("0123456789")
    assert vectors == [[n] for n in range(9)] + [[0.5]]
    assert attributes[:9] == [{"note": "two\nlines"}] * 9


@pytest.mark.parametrize(
    "contents",
    [
        lambda: "x" * (limits.MAX_LINE_CHARS + 1),
        lambda: "1," * limits.MAX_COLUMNS + "1\n",
        lambda: f"id,note,x\na,{'n' * (limits.MAX_ATTRIBUTE_BYTES + 1)},1\n",
        lambda: f"id,x\n{'a' * (limits.MAX_ID_BYTES + 1)},1\n",
    ],
)
def test_table_over_limit_is_rejected_with_line_number(read_table, contents):
    with pytest.raises(LimitError, match=r"line \d"):
        read_table(contents())


def test_numeric_metadata_stays_out_of_vector_with_notice(read_table):
    contents = "label,f0,f1,f2,taken\n7,1,2,3,45123.5\n"
    notices = []
    assert read_table(contents, on_notice=notices.append)[1:] == (
        [[1, 2, 3]],
        [{"label": 7, "taken": 45123.5}],
    )
    assert notices[0].startswith("the numeric columns 'label', 'taken' are attributes")
    assert read_table(contents, width=5).vectors == [[7, 1, 2, 3, 45123.5]]
    assert read_table("x,y,Year,price\n1,2,2020,3\n", on_notice=notices.append).vectors == [[1, 2, 3]]


def test_columns_are_aligned_with_expected_columns_by_name(read_table):
    options = {"expected_columns": ["f0", "f1"]}
    assert read_table("F1,size,f0\n2,9,1\n", **options)[1:] == ([[1, 2]], [{"size": 9}])
    assert read_table("f1,f0\n2,1\n", vector_columns="f*", **options).vectors == [[1, 2]]
    assert read_table("b,a\n2,1\n", vector_columns="a,b", **options).vectors == [[1, 2]]
    assert read_table("5,2\n", **options).vectors == [[5, 2]]
    for contents, message in (("f0,g1\n1,2\n", "missing: 'f1'"), ("f0,f1,f2\n1,2,3\n", "unexpected: 'f2'")):
        with pytest.raises(InputError, match=message):
            read_table(contents, **options)
