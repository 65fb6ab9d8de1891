"""Stores named models in an index's directory, one MessagePack file each."""

import re
import unicodedata
from pathlib import Path

import msgspec

from topclass.atomic import write_atomically
from topclass.errors import InputError, NotFoundError
from topclass.models.model import Model
from topclass.storage.database import create_corruption_error, translate_storage_errors
from topclass.storage.index_directory import MODEL_SUFFIX

# A name is shorter than a model's digest, so a request cannot confuse the two.
_MAX_NAME_LENGTH = 60
_NAME_PATTERN = re.compile(r"\w[\w .-]*")
_JOINERS = "\u200c\u200d"


def _is_combining(character: str) -> bool:
    r"""Return whether `character` is a mark or a joiner. Many scripts need these, but `\w` excludes them."""
    return character in _JOINERS or unicodedata.category(character).startswith("M")


def _is_valid_name(name: str) -> bool:
    masked_characters = ("-" if _is_combining(character) else character for character in name)
    return len(name) <= _MAX_NAME_LENGTH and bool(_NAME_PATTERN.fullmatch("".join(masked_characters)))


def validate_model_name(name: object) -> str:
    """Return `name` if it is a valid model name, or raise `InputError`."""
    if not isinstance(name, str) or not _is_valid_name(name):
        raise InputError(
            f"{name!r:.80} cannot name a model; use up to {_MAX_NAME_LENGTH} letters, digits, spaces, dots, "
            "dashes and underscores, starting with a letter or digit"
        )
    return name


def derive_model_name(text: str, max_length: int) -> str:
    """Return a valid model name that resembles `text`, of at most `max_length` characters."""
    name = re.sub(r"[^\w .-]", lambda match: match[0] if _is_combining(match[0]) else "-", text)
    return re.sub(r"^\W+", "", name)[:max_length].rstrip(" .-") or "model"


class ModelRegistry:
    """The models in the directory `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def _get_model_path(self, name: str) -> Path:
        return self._path / (validate_model_name(name) + MODEL_SUFFIX)

    def save_model(self, name: str, model: Model) -> None:
        model_path = self._get_model_path(name)
        with translate_storage_errors(self._path):
            self._path.mkdir(exist_ok=True)
            write_atomically(model_path, model.packed)

    def list_names(self) -> list[str]:
        return sorted(model_path.stem for model_path in self._path.glob(f"*{MODEL_SUFFIX}"))

    def load_model(self, name: str) -> Model:
        """Return the model saved as `name`, or raise `NotFoundError`."""
        model_path = self._get_model_path(name)
        if not model_path.exists():
            raise NotFoundError(
                f"no model is registered as {name!r}; register it, or load a file with load_model"
            )
        with translate_storage_errors(self._path):
            try:
                return Model.from_json(msgspec.msgpack.decode(model_path.read_bytes()))
            except msgspec.DecodeError as error:
                raise create_corruption_error(model_path, error) from None
