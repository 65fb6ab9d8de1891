import io

import numpy as np
import pandas
import pytest
from support.descriptor_files import read_all

from topclass import InputError

np.save(NPY_FILE := io.BytesIO(), [[np.nan, 0], [1, 2], [np.inf, 0], [0, 1e30], [3, 4]])
# In each file, rows 1 and 4 are valid.
FILES = {
    "a.csv": b"x,y\n,1\n1,2\n1,2,3\n1,x\n3,4\n",
    "lists.csv": b"n,vector\n0,\n1,[1 2]\n2,[1]\n3,[1 x]\n4,[3 4]\n",
    "a.jsonl": b'{"clip": null}\n{"clip": [1, 2]}\n{"clip\n{"clip": [1]}\n{"clip": [3, 4]}\n',
    "a.json": b'[{"n": 0}, {"vector": [1, 2]}, null, {"vector": [NaN, 1]}, {"vector": [3, 4]}]',
    "a.svm": b"1 1:x\n1 1:1 2:2\n1 2:1 1:1\n1 1:nan\n1 1:3 2:4\n",
    "a.parquet": pandas.DataFrame({"vector": [None, [1, 2], None, [None, 1], [3, 4]]}).to_parquet(),
    "a.npy": NPY_FILE.getvalue(),
}


@pytest.mark.parametrize("name", FILES)
def test_bad_rows_are_reported_and_others_keep_their_numbers(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILES[name])
    reasons = []
    ids, vectors, _ = read_all(path, on_bad_row=reasons.append)
    assert vectors == [[1, 2], [3, 4]]
    assert [id_[-2:] for id_ in ids] == ["#1", "#4"]
    assert len(reasons) == 3
    with pytest.raises(InputError, match="--skip-bad-rows") as error:
        read_all(path)
    assert str(error.value).startswith(reasons[0])


def test_skipped_row_consumes_its_line_of_ids_file(tmp_path):
    (tmp_path / "a.npy").write_bytes(FILES["a.npy"])
    (tmp_path / "ids.txt").write_text("a\nb\nc\nd\ne\n")
    assert read_all(tmp_path / "a.npy", ids_file=tmp_path / "ids.txt", on_bad_row=len).ids == ["b", "e"]


def test_file_of_another_width_is_rejected_despite_on_bad_row(tmp_path):
    (tmp_path / "a.csv").write_bytes(FILES["a.csv"])
    with pytest.raises(InputError, match="line 3 has 2 values, but the width is 3"):
        read_all(tmp_path / "a.csv", width=3, on_bad_row=len)
