"""Reads descriptor files as validated rows. A format's library is imported only when a file needs it."""

from topclass.files.reader import read_rows

__all__ = ["read_rows"]
