"""Tests directories of shards, standard input and JSON arrays."""

import gzip
import io
import json

import numpy as np
import pandas
import pytest
from support.descriptor_files import read_all

from topclass import InputError, limits


def write_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pandas.DataFrame(columns).to_parquet(path, row_group_size=1)


@pytest.fixture
def clip_directory(tmp_path):
    (tmp_path / "img_emb").mkdir()
    for shard in (2, 10):
        np.save(tmp_path / f"img_emb/img_emb_{shard}.npy", np.float16([[shard, 0], [shard, 1]]))
        write_parquet(
            tmp_path / f"metadata/metadata_{shard:02}.parquet",
            image_path=[f"{shard}a", f"{shard}b"],
            width=[640, 480],
        )
    return tmp_path


def test_parquet_shards_are_aligned_and_get_partition_attributes(tmp_path):
    write_parquet(tmp_path / "year=2020/part-2.parquet", id=["a"], x=[1], y=[2])
    write_parquet(tmp_path / "year=2020/part-10.parquet", y=[4], id=["b"], x=[3])
    write_parquet(tmp_path / "year=2021/empty.parquet", id=[], x=[], y=[])
    write_parquet(tmp_path / "_temporary/part-0.parquet", id=["c"], x=[5], y=[6])
    assert read_all(tmp_path) == (["a", "b"], [[1, 2], [3, 4]], [{"year": 2020}] * 2)
    write_parquet(tmp_path / "year=2022/other.parquet", id=["d"], x=[5], z=[6])
    with pytest.raises(InputError, match=r"other\.parquet: .*missing: 'y'; unexpected: 'z'"):
        read_all(tmp_path)


def test_clip_retrieval_layout_pairs_vectors_with_metadata(clip_directory):
    vectors = [[2, 0], [2, 1], [10, 0], [10, 1]]
    expected = (["2a", "2b", "10a", "10b"], vectors, [{"width": 640}, {"width": 480}] * 2)
    assert read_all(clip_directory) == read_all(clip_directory / "img_emb") == expected
    assert read_all(clip_directory / "img_emb/img_emb_2.npy", id_column="width").ids == ["640", "480"]
    for path in ("metadata", "metadata/metadata_02.parquet"):
        with pytest.raises(InputError, match="holds the metadata of vectors"):
            read_all(clip_directory / path)


def test_incomplete_clip_retrieval_layout_is_rejected(clip_directory):
    np.save(clip_directory / "img_emb/img_emb_2.npy", np.eye(3))
    with pytest.raises(InputError, match="2 rows for 3 vectors"):
        read_all(clip_directory)
    (clip_directory / "img_emb/img_emb_2.npy").rename(clip_directory / "img_emb/img_emb_3.npy")
    with pytest.raises(InputError, match=r"metadata_02\.parquet has no \.npy"):
        read_all(clip_directory)
    with pytest.raises(InputError, match=r"0 files in .* have its shard number"):
        read_all(clip_directory / "img_emb/img_emb_3.npy")


def test_image_bytes_are_omitted_with_notice(tmp_path):
    jpeg = b"\xff\xd8\xff"
    write_parquet(
        tmp_path / "a.parquet", jpg=[jpeg], image=[{"bytes": jpeg, "path": "a"}], note=[b"x"], vector=[[1]]
    )
    notices = []
    attributes = read_all(tmp_path / "a.parquet", on_notice=notices.append).attributes
    assert attributes == [{"image": {"path": "a"}, "note": "x"}]
    assert "'jpg' holds binary data" in notices[0]


@pytest.mark.parametrize(
    "content",
    [
        b"id;x;y\na;1;2\n",
        b'{"id": "a", "vector": [1, 2]}\n',
        gzip.compress(b' [{"id": "a", "vector": [1, 2]}]', mtime=0),
        pandas.DataFrame({"id": ["a"], "vector": [[1, 2]]}).to_parquet(),
    ],
    ids=["csv", "jsonl", "compressed array", "parquet"],
)
def test_standard_input_format_is_detected(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read_all("-") == (["a"], [[1, 2]], [{}])


def test_generated_ids_of_standard_input_depend_on_whole_content(monkeypatch):
    ids = []
    for content in (b"5 2\n3 4\n", b"5 2\n3 4\n", b"5 2\n3 5\n"):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        ids.append(read_all("-").ids[0])
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize("indent", [None, 2])
def test_json_array_reads_like_json_lines_across_buffers(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(limits, "MAX_LINE_CHARS", 100)
    rows = [{"id": n, "vector": [n, 0.5], "note": "],"} for n in range(50)]
    (tmp_path / "array.json").write_text("\ufeff" + json.dumps(rows, indent=indent))
    (tmp_path / "lines.json").write_text("\n".join(map(json.dumps, rows)))
    assert read_all(tmp_path / "array.json") == read_all(tmp_path / "lines.json")
    assert len(read_all(tmp_path / "array.json").ids) == 50


@pytest.mark.parametrize(
    ("content", "message"),
    [("[]", "no rows"), ("[[1], [2]", "after 2 rows"), ("[[1]] [[2]]", "after 1 rows"), ("[[1], [", "row 1")],
)
def test_malformed_json_array_is_rejected(tmp_path, content, message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=message):
        read_all(tmp_path / "a.json")
