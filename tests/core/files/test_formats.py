import datetime
import json
import tracemalloc

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import dump_svmlight_file
from support.descriptor_files import read_all

from topclass import InputError, LimitError, limits
from topclass.files import blocks, parquet, read_rows, text

MATRIX = np.arange(1, 22, dtype=np.float32).reshape(7, 3)
IDS = [f"0{n}" for n in range(7)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in (blocks, parquet, text):
        monkeypatch.setattr(module, "BLOCK_ROWS", 3)


def encode_vecs(matrix, dtype):
    return b"".join(len(row).to_bytes(4, "little") + row.astype(dtype).tobytes() for row in matrix)


WRITERS = {
    "a.npy": np.save,
    "by-column.npy": lambda path, matrix: np.save(path, np.asfortranarray(matrix)),
    "big-endian.npy": lambda path, matrix: np.save(path, matrix.astype(">f8")),
    "half.npy": lambda path, matrix: np.save(path, matrix.astype(np.float16)),
    "pooled.npy": lambda path, matrix: np.save(path, matrix[:, :, None, None]),
    "a.npz": np.savez,
    "by-column.npz": lambda path, matrix: np.savez_compressed(path, np.asfortranarray(matrix)),
    "A.FVECS": lambda path, matrix: path.write_bytes(encode_vecs(matrix, "<f4")),
    "a.parquet": lambda path, matrix: pandas.DataFrame(matrix, index=[5, 3, 8, 1, 0, 9, 2]).to_parquet(path),
    "lists.parquet": lambda path, matrix: pq.write_table(
        pa.table({"v": matrix.tolist()}), path, row_group_size=4
    ),
    "tensor.parquet": lambda path, matrix: pq.write_table(
        pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(matrix)}), path
    ),
    "a.jsonl": lambda path, matrix: path.write_text(
        "".join(json.dumps({"vector": v}) + "\n" for v in matrix.tolist())
    ),
    "a.tsv": lambda path, matrix: np.savetxt(path, matrix, delimiter="\t"),
    "no-suffix": lambda path, matrix: path.write_text(
        "".join(f"1 1:{a} 2:{b} 3:{c}\n" for a, b, c in matrix)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_rows_returns_matrix_with_ids_file_in_every_format(tmp_path, name):
    WRITERS[name](tmp_path / name, MATRIX)
    (tmp_path / "ids.txt").write_text("\n".join(IDS) + "\n\n")
    assert read_all(tmp_path / name, ids_file=tmp_path / "ids.txt")[:2] == (IDS, MATRIX.tolist())
    assert max(map(len, read_rows(tmp_path / name))) <= 3


@pytest.mark.parametrize("name", WRITERS)
def test_read_rows_reports_path_and_location_of_invalid_value_or_width(tmp_path, name):
    WRITERS[name](tmp_path / name, np.where(MATRIX == 17, np.float32("nan"), MATRIX))
    with pytest.raises(InputError, match=f"{name}: (row 5|line 6) holds nan as value 2"):
        read_all(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}: (row 0|line 1) "):
        read_all(tmp_path / name, width=2)


def test_generated_ids_are_stable_on_append_and_differ_between_files(tmp_path, monkeypatch):
    def save_and_read_ids(directory, matrix):
        (tmp_path / directory).mkdir(exist_ok=True)
        np.save(tmp_path / directory / "x.npy", matrix)
        return read_all(tmp_path / directory / "x.npy").ids

    original_ids = save_and_read_ids("a", MATRIX[:5])
    monkeypatch.chdir(tmp_path / "a")
    assert read_all("x.npy").ids == original_ids == save_and_read_ids("a", MATRIX)[:5]
    assert (
        len({*original_ids, *save_and_read_ids("b", MATRIX[:5]), *save_and_read_ids("a", MATRIX[:5] + 1)})
        == 15
    )


@pytest.mark.parametrize("count", [6, 8])
def test_ids_file_with_wrong_length_is_rejected_before_first_batch(tmp_path, count):
    np.save(tmp_path / "a.npy", MATRIX)
    (tmp_path / "ids.txt").write_text("\n".join(map(str, range(count))))
    with pytest.raises(InputError, match=f"7 rows, but .* lists {count} ids"):
        next(read_rows(tmp_path / "a.npy", ids_file=tmp_path / "ids.txt"))


def test_npz_reader_returns_ids_and_attributes_and_rejects_ambiguous_matrix(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, base=MATRIX, train=MATRIX[:2], ids=IDS, label=np.arange(7), train_label=[0, 1])
    assert read_all(path, array="base") == (IDS, MATRIX.tolist(), [{"label": n} for n in range(7)])
    with pytest.raises(InputError, match=r"--array .* 'base', 'train'"):
        read_all(path)
    with pytest.raises(InputError, match="one value for each row"):
        read_all(path, array="train")


def test_numpy_reader_rejects_pickled_arrays(tmp_path):
    np.save(tmp_path / "a.npy", MATRIX.astype(object))
    np.savez(tmp_path / "a.npz", vectors=MATRIX, ids=np.array(IDS, object))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(InputError, match="pickled"):
            read_all(tmp_path / name)


def test_npz_reader_peak_memory_is_below_array_size(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 500)
    np.savez_compressed(tmp_path / "a.npz", np.zeros((10_000, 256), np.float32))
    next(read_rows(tmp_path / "a.npz"))
    tracemalloc.start()
    count = sum(map(len, read_rows(tmp_path / "a.npz")))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 10_000
    assert peak_bytes < 4_000_000


def test_bvecs_reader_is_unsigned_and_reports_truncated_or_ragged_row(tmp_path):
    path = tmp_path / "a.bvecs"
    path.write_bytes(encode_vecs(MATRIX + 200, "u1"))
    assert read_all(path).vectors == (MATRIX + 200).tolist()
    for tail, message in (
        (b"\3\0", "row 7 is truncated"),
        (encode_vecs(np.ones((1, 5)), "u1"), "row 7 has 5 values"),
    ):
        path.write_bytes(encode_vecs(MATRIX, "u1") + tail)
        with pytest.raises(InputError, match=message):
            read_all(path)


def test_parquet_reader_preserves_long_ids_and_returns_json_attributes(tmp_path):
    columns = {
        "ID": [2**63 - 1, 2],
        "embedding": [[1.0, 2.0], [3.0, 4.0]],
        "year": [2020, None],
        "day": [datetime.date(2024, 3, 1)] * 2,
        "attributes": [{"site": "a"}, None],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert read_all(tmp_path / "a.parquet") == (
        ["9223372036854775807", "2"],
        [[1, 2], [3, 4]],
        [{"year": 2020, "day": "2024-03-01", "site": "a"}, {"day": "2024-03-01"}],
    )


def test_jsonl_reader_preserves_long_ids_with_keys_in_any_order(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        '{"id": 123456789012345678901234, "vector": [1, 2], "attributes": {"site": "a"}}\n\n'
        '{"year": 2020, "Vector": [3, 4], "ID": "007", "attributes": {"size": NaN}}\n'
    )
    assert read_all(tmp_path / "a.jsonl") == (
        ["123456789012345678901234", "007"],
        [[1, 2], [3, 4]],
        [{"site": "a"}, {"year": 2020, "size": None}],
    )


@pytest.mark.parametrize(
    "line",
    [
        '{"id": "b", "vector": [1]}',
        '{"id": "b", "vector": [1, null]}',
        '{"id": "b", "vector": [1, true]}',
        '{"id": 1.5, "vector": [1, 2]}',
        '{"vector": [1, 2]}',
        '{"id": "b"',
        "[1, 2]",
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_jsonl_reader_reports_line_number_of_invalid_line(tmp_path, line):
    (tmp_path / "a.jsonl").write_text('{"id": "a", "vector": [1, 2]}\n' + line)
    with pytest.raises(InputError, match="line 2"):
        read_all(tmp_path / "a.jsonl")


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_reader_matches_sklearn_for_both_index_bases(tmp_path, zero_based):
    sparse = np.where(MATRIX % 4 > 1, MATRIX, 0)
    sparse[2] = 0
    dump_svmlight_file(sparse, range(7), str(tmp_path / "a.svm"), zero_based=zero_based, comment="seven")
    assert read_all(tmp_path / "a.svm")[1:] == (sparse.tolist(), [{"label": n} for n in range(7)])


def test_libsvm_reader_applies_width_and_zero_based_options(tmp_path):
    (tmp_path / "a.svm").write_text("+1 qid:3 1:5 # a.jpg\n")
    assert read_all(tmp_path / "a.svm", width=3)[1:] == (
        [[5, 0, 0]],
        [{"label": 1, "qid": 3, "comment": "a.jpg"}],
    )
    assert read_all(tmp_path / "a.svm", width=3, zero_based=True).vectors == [[0, 5, 0]]


@pytest.mark.parametrize("line", ["1 2:1 1:1", "1 1:1 1:2", "1 1:x", "1 1:1 5", "1 1:0,5", "Some title"])
def test_libsvm_reader_reports_line_number_of_invalid_line(tmp_path, line):
    (tmp_path / "a.svm").write_text("1 1:1 2:2\n" + line)
    with pytest.raises(InputError, match="line 2"):
        read_all(tmp_path / "a.svm")


def test_read_rows_rejects_width_over_limit(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((1, limits.MAX_WIDTH + 1), np.uint8))
    (tmp_path / "a.fvecs").write_bytes(b"\xff\xff\xff\x7f")
    (tmp_path / "a.svm").write_text("1 99999999999:1")
    for name in ("a.npy", "a.fvecs", "a.svm"):
        with pytest.raises(LimitError):
            read_all(tmp_path / name)


def test_read_rows_reports_path_of_missing_file_or_unknown_format(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(b"PK\3\4\0\xff")
    with pytest.raises(InputError, match=r"a\.xlsx: its format is unknown; save it as"):
        read_all(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"b\.npy cannot be read"):
        read_all(tmp_path / "b.npy")
