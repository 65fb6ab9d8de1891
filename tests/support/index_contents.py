"""Reads an index directory, so that tests can check what a command stored."""

import topclass


def read_ids(location):
    with topclass.open(location, read_only=True) as index:
        return sorted(index.page(n=10_000).ids)


def read_rows(location):
    with topclass.open(location, read_only=True) as index:
        rows = index.page()
    return rows.ids, rows.vectors.tolist(), rows.attributes
