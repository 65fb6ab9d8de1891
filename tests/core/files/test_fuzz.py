import contextlib
import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.descriptor_files import read_all

from topclass import InputError

FUZZ_SETTINGS = settings(max_examples=60, derandomize=True, database=None, deadline=None)


def capture_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


SEED_FILES = {
    "a.csv": b'Title\nid;site;x;y\na;"b;c";0,5;1\nb;d;2;3\n',
    "packed.csv": b'id,n,vector\na,1,"[1, 2]"\nb,2,[3 4]\n',
    "bare.txt": b"1 2.5\n3 4\n",
    "a.csv.gz": gzip.compress(b"id,x\na,1\n", mtime=0),
    "a.jsonl": b'{"id": "a", "vector": [1, 2], "attributes": {"n": 1}}\n{"id": 2, "vector": [3, 4]}\n',
    "a.svm": b"1 qid:2 1:0.5 3:2 # a\n-1 2:1\n",
    "a.fvecs": (b"\2\0\0\0" + np.ones(2, "<f4").tobytes()) * 2,
    "a.npy": capture_bytes(lambda file: np.save(file, np.eye(2))),
    "a.npz": capture_bytes(lambda file: np.savez(file, vectors=np.eye(2), ids=["a", "b"])),
    "a.parquet": capture_bytes(
        lambda file: pq.write_table(pa.table({"id": ["a"], "vector": [[1.0, 2.0]]}), file)
    ),
}
FRAGMENTS = [
    *'",;\t\n :#[]{}-.0()\u00b2\u0661',
    "",
    "id",
    "nan",
    "1e999",
    "9" * 5000,
    "null",
    "\\ud800",
    "# ",
]
edits = st.tuples(
    st.integers(0, 1000),
    st.integers(0, 6),
    st.sampled_from(FRAGMENTS).map(str.encode) | st.binary(max_size=3),
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.parametrize("name", SEED_FILES)
@FUZZ_SETTINGS
@given(changes=st.lists(edits, min_size=1, max_size=4))
def test_read_rows_returns_valid_rows_or_input_error_for_mutated_file(directory, name, changes):
    contents = bytearray(SEED_FILES[name])
    for offset, deleted_length, fragment in changes:
        offset %= len(contents) + 1
        contents[offset : offset + deleted_length] = fragment
    (directory / name).write_bytes(contents)
    with contextlib.suppress(InputError):
        ids, vectors, attributes = read_all(directory / name)
        assert len(ids) == len(vectors) == len(attributes) > 0
        assert all(ids)
        assert np.isfinite(vectors).all()


@FUZZ_SETTINGS
@given(
    rows=st.lists(
        st.tuples(
            st.text('a01,;" \t\n\u00e9', min_size=1).map(lambda text: f"0{text}x"),
            st.lists(st.floats(-(2.0**30), 2.0**30, width=32), min_size=3, max_size=3),
        ),
        min_size=1,
        max_size=5,
    ),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_table_round_trips_with_any_separator_decimal_mark_and_quoting(
    directory, rows, separator, decimal, quoting
):
    with (directory / "any.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerow(["id", "x", "y", "z"])
        writer.writerows(
            [id_, *(f"{value:.9e}".replace(".", decimal) for value in vector)] for id_, vector in rows
        )
    assert read_all(directory / "any.csv")[:2] == tuple(map(list, zip(*rows, strict=True)))
