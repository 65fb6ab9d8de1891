"""Decoding of the rows that reranking reads from stored pages."""

import msgspec
import numpy as np

from topclass.storage.page_decoder import extract_rows, group_spans


def test_page_decoder_returns_rows_with_ids_of_any_length():
    rng = np.random.default_rng(0)
    lengths = [1, 15, 16, 31, 32, 127, 128, 255, 256, 1024]
    lists = [["aé"[rng.integers(2)] * int(rng.choice(lengths)) for _ in range(n)] for n in (1, 15, 16, 32)]
    vectors = rng.random((4, 32, 3), np.float32)
    pages = [
        page_vectors.tobytes() + msgspec.msgpack.encode(ids)
        for page_vectors, ids in zip(vectors, lists, strict=True)
    ]
    requested_rows = np.array([0, 46, 46, 34, 64, 79, *range(96, 128), 33])
    for rows in (requested_rows, requested_rows[4:5]):
        (numbers, starts, indices) = group_spans(rows, 32)
        out = np.empty((len(rows), 3), np.float32)
        ids = extract_rows(b"".join(pages[number] for number in numbers), 32, starts, indices, out)
        assert msgspec.msgpack.decode(ids) == [lists[row // 32][row % 32] for row in rows]
        np.testing.assert_array_equal(out, vectors.reshape(-1, 3)[rows])
