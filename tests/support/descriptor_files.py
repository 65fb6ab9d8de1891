"""Reads entire descriptor files for the tests."""

from typing import NamedTuple

from topclass.files import read_rows


class FileContents(NamedTuple):
    ids: list
    vectors: list
    attributes: list


def read_all(path, **options):
    """Return the ids, vectors and attributes of the entire file as lists."""
    batches = list(read_rows(path, **options))
    return FileContents(
        [id_ for rows in batches for id_ in rows.ids],
        [vector for rows in batches for vector in rows.vectors.tolist()],
        [attributes for rows in batches for attributes in rows.attributes],
    )
