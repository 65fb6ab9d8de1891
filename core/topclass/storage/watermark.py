"""Records, outside RocksDB, how many segments of a generation have been acknowledged.

RocksDB takes a truncated manifest or write-ahead log for an interrupted write and opens without the lost
data. The watermark reveals that loss. It is overwritten after each write has been synced, but is not synced
itself, so it costs no disk wait. It is therefore a lower bound, which can lag after a power failure.
"""

import struct
import zlib
from pathlib import Path

from topclass.atomic import write_atomically
from topclass.storage.database import create_corruption_error, translate_storage_errors

_WATERMARK_FILE = "watermark"


def _encode_watermark(segment_count: int) -> bytes:
    payload = struct.pack("<Q", segment_count)
    return payload + struct.pack("<I", zlib.crc32(payload))


def create_watermark(generation_path: Path, segment_count: int) -> None:
    """Create or replace the watermark of the generation at `generation_path`, atomically and durably."""
    with translate_storage_errors(generation_path):
        write_atomically(generation_path / _WATERMARK_FILE, _encode_watermark(segment_count))


def advance_watermark(generation_path: Path, segment_count: int) -> None:
    """Overwrite the watermark in place. The first `segment_count` segments must be durable."""
    with (
        translate_storage_errors(generation_path),
        (generation_path / _WATERMARK_FILE).open("r+b", 0) as file,
    ):
        file.write(_encode_watermark(segment_count))


def read_watermark(generation_path: Path) -> int:
    """Return the acknowledged segment count. Raise `CorruptionError` if the file is missing or corrupt."""
    with translate_storage_errors(generation_path):
        contents = (generation_path / _WATERMARK_FILE).read_bytes()
    segment_count = int.from_bytes(contents[:8], "little")
    if contents != _encode_watermark(segment_count):
        raise create_corruption_error(generation_path, f"its {_WATERMARK_FILE} file has a wrong checksum")
    return segment_count
