"""Describes image files in batches, on one thread for each core."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from topclass.data.rows import Attributes, Rows
from topclass.data.validation import validate_attributes, validate_id
from topclass.describe.describers import DEFAULT, Describer, get_describer
from topclass.describe.image_files import image_id, read_file_attributes
from topclass.describe.images import decode_image
from topclass.describe.threads import map_in_batches
from topclass.errors import InputError


class UnreadableImage(NamedTuple):
    """A file that could not be described, and the error message."""

    path: Path
    reason: str


class _DescribedImage(NamedTuple):
    id: str
    vector: np.ndarray
    attributes: Attributes


def describe_files(
    paths: Iterable[str | os.PathLike[str]], describer_name: str = DEFAULT
) -> Iterator[tuple[Rows, list[UnreadableImage]]]:
    """Compute the descriptors and attributes of image files.

    Args:
        paths: The image files.
        describer_name: One of `DESCRIBERS`.

    Yields:
        For each batch, in the order of `paths`, the rows of the readable files and the unreadable files.

    Raises:
        InputError: The describer is unknown or cannot be loaded.
    """
    describer = get_describer(describer_name)
    describer.load()
    for batch in map_in_batches(
        lambda path: _describe_file(Path(path), describer), paths, describer.batch_size
    ):
        images = [item for item in batch if isinstance(item, _DescribedImage)]
        vectors = describer.stack_vectors([image.vector for image in images])
        rows = Rows([image.id for image in images], vectors, [image.attributes for image in images])
        yield rows, [item for item in batch if isinstance(item, UnreadableImage)]


def _describe_file(path: Path, describer: Describer) -> _DescribedImage | UnreadableImage:
    try:
        id_ = validate_id(image_id(path), "its path")
        file_attributes = read_file_attributes(path)
        image, pixel_attributes = decode_image(path, describer.min_side_px)
        attributes = validate_attributes(file_attributes | pixel_attributes, "its attributes")
    except InputError as error:
        return UnreadableImage(path, str(error))
    return _DescribedImage(id_, describer.describe_image(image), attributes)
