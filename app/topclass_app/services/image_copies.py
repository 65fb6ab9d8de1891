"""Copies images into one directory. No file is overwritten, and no id determines a target directory."""

import hashlib
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from topclass_app.services.image_paths import StoredImage

_MAX_STEM_BYTES = 200  # Leaves room for the hash and the extension in a 255-byte file name.


class ImageCopier:
    """Copies files into `output_directory`, under names that are unique even if case is ignored."""

    def __init__(self, output_directory: Path) -> None:
        output_directory.mkdir(parents=True, exist_ok=True)
        self._output_directory = output_directory
        self._used_names: set[str] = set()

    def copy_image(self, image: StoredImage) -> None:
        """Copy `image` under the first available name, reusing an identical copy from an earlier export.

        Raises:
            InputError: `image` cannot be read.
        """
        contents = image.read_bytes()
        for name in _generate_file_names(image.path):
            target = self._output_directory / name
            if name.casefold() in self._used_names:
                continue
            if not os.path.lexists(target):
                _write_new_file(target, contents)
                if image.is_file:
                    shutil.copystat(image.path, target)
            elif not (
                target.is_file()
                and target.stat().st_size == len(contents)
                and target.read_bytes() == contents
            ):
                continue
            self._used_names.add(name.casefold())
            return


def _generate_file_names(source: Path) -> Iterator[str]:
    """Yield the name of `source`, then deterministic variants of it without end."""
    yield source.name
    stem = os.fsencode(source.stem)[:_MAX_STEM_BYTES].decode(errors="ignore")
    for attempt in itertools.count():
        digest = hashlib.sha256(os.fsencode(f"{attempt} {source}")).hexdigest()[:8]
        yield f"{stem}-{digest}{source.suffix}"


def _write_new_file(target: Path, contents: bytes) -> None:
    target.touch(exist_ok=False)
    try:
        target.write_bytes(contents)
    except BaseException:
        target.unlink()
        raise
