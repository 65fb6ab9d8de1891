"""Registers the describers by name.

A collection stores only the name, so the output of a named describer must never change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from topclass import limits
from topclass.describe.images import normalize_image
from topclass.describe.threads import get_core_count, map_in_batches
from topclass.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

_BATCH_IMAGES = 128
# About a second of work, which is what an interrupted caller loses.
_NEURAL_BATCH_IMAGES_PER_CORE = 4


@dataclass(frozen=True)
class Describer:
    """Maps images, and for some describers text, to vectors. Its methods are thread-safe.

    Attributes:
        name: The name that a collection stores.
        width: The number of values in a vector.
        metric: The metric of a new collection.
        min_side_px: An image may be decoded with its shorter side as small as this.
        module: The module that implements `describe_image`, and `encode_text` if `encodes_text`.
        is_neural: Whether it runs a network, whose weights are downloaded on first use.
        encodes_text: Whether it maps text into the space of its images.
    """

    name: str
    width: int
    metric: str
    min_side_px: int
    module: str
    is_neural: bool = False
    encodes_text: bool = False

    @property
    def batch_size(self) -> int:
        """The number of images to describe between two writes."""
        return _NEURAL_BATCH_IMAGES_PER_CORE * get_core_count() if self.is_neural else _BATCH_IMAGES

    def load(self) -> None:
        """Download and load the weights now. Raises InputError if they are unavailable."""
        if self.is_neural:
            import_module(self.module).load_image_encoder()

    def describe(self, images: Sequence[Image]) -> np.ndarray:
        """Return a float32 matrix with one row of `width` values for each of the Pillow `images`."""
        # This runs on the calling thread, because Pillow's lazy decoding is not thread-safe.
        normalized = (normalize_image(image, self.min_side_px) for image in images)
        batches = map_in_batches(self.describe_image, normalized, self.batch_size)
        return self.stack_vectors([vector for batch in batches for vector in batch])

    def describe_image(self, image: Image) -> np.ndarray:
        """Return the vector of an image from `open_image`, computed on the calling thread."""
        return import_module(self.module).describe_image(image)

    def stack_vectors(self, vectors: Sequence[np.ndarray]) -> np.ndarray:
        """Return `vectors`, of which there may be none, as a matrix."""
        return np.array(vectors, np.float32).reshape(-1, self.width)

    def encode_text(self, text: str) -> np.ndarray:
        """Return the unit vector of `text`, whose dot product with an image's vector measures their match.

        Raises:
            InputError: The describer has no text encoder, or `text` is not a short phrase.
        """
        require_text_encoder(self.name)
        if not isinstance(text, str) or text.encode(errors="replace").decode() != text:
            raise InputError(f"the text {text!r:.80} is not a valid Unicode string; pass a few words")
        limits.require_at_most("the text's length", len(text), limits.MAX_TEXT_CHARS, "use fewer words")
        return import_module(self.module).encode_text(text)


_BY_NAME = {
    describer.name: describer
    for describer in (
        Describer(
            "siglip-base", 768, "l2", 448, "topclass.describe.siglip", is_neural=True, encodes_text=True
        ),
        Describer("dinov2-small", 384, "l2", 448, "topclass.describe.dinov2", is_neural=True),
        Describer("colour-gabor", 286, "l2", 128, "topclass.describe.colour_gabor"),
    )
}
DESCRIBERS = tuple(_BY_NAME)
DEFAULT = DESCRIBERS[0]


def get_describer(name: str = DEFAULT) -> Describer:
    """Return the describer called `name`. Raises InputError unless it is one of `DESCRIBERS`."""
    if name not in DESCRIBERS:
        raise InputError(f"there is no describer named {name!r:.80}; choose from {', '.join(DESCRIBERS)}")
    return _BY_NAME[name]


def supports_text(name: str | None) -> bool:
    """Return whether a collection whose describer is `name` can be searched by text."""
    return name in _BY_NAME and _BY_NAME[name].encodes_text


def require_text_encoder(name: str | None) -> Describer:
    """Return the describer called `name`. Raises InputError unless it encodes text."""
    if name is None or not supports_text(name):
        cause = "the collection has no describer" if name is None else f"the describer {name} encodes no text"
        raise InputError(
            f"{cause}, so text cannot be compared with its rows; use a collection of images described by "
            f"{DEFAULT}, such as the one that `topclass copy FROM TO --describer {DEFAULT}` makes"
        )
    return _BY_NAME[name]
