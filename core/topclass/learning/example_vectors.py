"""Converts examples that are passed as vectors, images or ids to one matrix of vectors."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from topclass.data.rows import Rows
from topclass.data.validation import validate_vectors
from topclass.errors import InputError, NotFoundError
from topclass.learning.examples import collect_examples, validate_example_count

if TYPE_CHECKING:
    from topclass.index import Index


def resolve_examples(
    examples: Any, argument_name: str, index: Index | None, describer: str | None, width: int | None
) -> tuple[np.ndarray, str | None]:
    """Return the float64 vectors and the describer, which is the default if images require one.

    Raises:
        NotFoundError: An item is neither an id in `index` nor an image.
        InputError: A vector or an image is invalid. The message names `argument_name`.
    """
    if isinstance(examples, Mapping):
        raise InputError(f"the {argument_name} are a mapping; pass a list of examples for each class")
    examples = examples.vectors if isinstance(examples, Rows) else [] if examples is None else examples
    if isinstance(examples, str | os.PathLike) or _is_image(examples) or not isinstance(examples, Iterable):
        examples = [examples]
    if hasattr(examples, "shape") and len(examples.shape) == 2:
        validate_example_count(examples.shape[0])
    else:
        examples = collect_examples(examples)
        if not all(_is_vector(item) for item in examples) and not _is_single_vector(examples, index):
            examples, describer = _resolve_items(examples, argument_name, index, describer)
    try:
        return validate_vectors(examples, width, np.float64), describer
    except InputError as error:
        raise type(error)(f"in the {argument_name}, {error}") from None


def _is_vector(item: object) -> bool:
    return isinstance(item, list | tuple | np.ndarray)


def _is_image(item: object) -> bool:
    return hasattr(item, "getexif")  # an isinstance check would import Pillow


def _is_single_vector(items: list[Any], index: Index | None) -> bool:
    """Return whether `items` are the components of one vector.

    With an index, integers are ids, unless there are `index.width` of them and they are not all distinct
    ids in the index.
    """
    if not all(isinstance(item, int | float | np.number) for item in items):
        return False
    if index is None or not all(isinstance(item, int | np.integer) for item in items):
        return True
    return len(items) == index.width and sum(item in index for item in set(items)) < len(items)


def _resolve_items(
    items: list[Any], argument_name: str, index: Index | None, describer: str | None
) -> tuple[list[Any], str | None]:
    vectors = []
    ids = []
    images = []
    for item in items:
        if _is_vector(item):
            vectors.append(item)
        elif index is not None and isinstance(item, str | int | np.integer) and item in index:
            ids.append(str(item))
        elif _is_image(item) or (isinstance(item, str | os.PathLike) and os.path.exists(item)):
            images.append(item)
        else:
            remedy = "pass index= to use ids" if index is None else "check it, or add it to the index first"
            raise NotFoundError(
                f"{item!r:.200} among the {argument_name} is neither an id nor an image file; {remedy}"
            )
    if index is not None and ids:
        vectors.extend(index.get(ids))
    if images:
        from topclass.describe import DEFAULT

        if describer is None and index is not None and index.width is not None:
            raise InputError("the index was not built from images; pass ids or vectors, or set describer")
        describer = describer or DEFAULT
        vectors.extend(_describe_images(images, argument_name, describer))
    return vectors, describer


def _describe_images(images: list[Any], argument_name: str, describer: str) -> list[np.ndarray]:
    from topclass.describe import describe_files, find_images, get_describer

    vectors = list(get_describer(describer).describe([item for item in images if _is_image(item)]))
    paths = [path for item in images if not _is_image(item) for path in find_images(Path(item))]
    validate_example_count(len(paths))
    for rows, failures in describe_files(paths, describer) if paths else ():
        if failures:
            raise InputError(
                f"cannot use {failures[0].path} among the {argument_name} ({failures[0].reason}); remove it"
            )
        vectors.extend(rows.vectors)
    if not vectors:
        raise InputError(
            f"there are no images in {images[0]}; pass a directory that contains the {argument_name}"
        )
    return vectors
