"""Loads model files: topclass's JSON, and the text format that LIBSVM's svm-train writes."""

import os
from pathlib import Path
from typing import Any

import msgspec

from topclass import limits
from topclass.errors import InputError, ModelError, NotFoundError
from topclass.model_io.libsvm import parse_libsvm
from topclass.models.model import Model


def load_model(path: str | os.PathLike[str], *, label: Any = None, width: int | None = None) -> Model:
    """Load a model from a JSON or LIBSVM file.

    Args:
        path: The file to read.
        label: For a LIBSVM file, the class to rank by, as for `Model.from_sklearn`.
        width: For a LIBSVM file, the number of features. The file does not record trailing features that
            are zero in every support vector.

    Returns:
        The model.

    Raises:
        NotFoundError: The file does not exist.
        InputError: The file is unreadable, too large (`LimitError`) or malformed (`ModelError`).
    """
    try:
        with Path(path).open("rb") as file:
            size_bytes = os.fstat(file.fileno()).st_size
            _validate_size(size_bytes, str(path))
            contents = file.read(size_bytes or limits.MAX_MODEL_BYTES + 1)  # a pipe reports no size
    except FileNotFoundError:
        raise NotFoundError(
            f"there is no model file {path}; check the path, or train a model first"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; pass a model file") from None
    return parse_model(contents, str(path), label=label, width=width)


def parse_model(contents: bytes, name: str, *, label: Any = None, width: int | None = None) -> Model:
    """Parse the `contents` of a model file as `load_model` does. `name` identifies it in error messages."""
    _validate_size(len(contents), name)
    try:
        text = contents.decode("utf-8-sig").lstrip()
    except UnicodeDecodeError:
        raise ModelError(
            f"{name} is not UTF-8 text, and pickles are never loaded; "
            "convert a scikit-learn model with topclass.Model.from_sklearn(model).save(path)"
        ) from None
    try:
        if text.startswith("svm_type"):
            return parse_libsvm(text, label, width)
        if label is not None:
            raise ModelError("a saved model ranks by one class already; leave label out")
        return Model.from_json(_decode_json(text))
    except InputError as error:
        error_type = ModelError if type(error) is InputError else type(error)
        raise error_type(f"{name}: {error}") from None


def _decode_json(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(
            f"this is neither JSON ({error}) nor a LIBSVM model; pass a file from Model.save or svm-train"
        ) from None


def _validate_size(size_bytes: int, name: str) -> None:
    limits.require_at_most(
        f"the size in bytes of {name}", size_bytes, limits.MAX_MODEL_BYTES, "train on fewer examples"
    )
