"""Expresses a text query as a model, so that every search strategy and option serves it."""

from topclass.describe.describers import require_text_encoder
from topclass.models.kernels import Kernel
from topclass.models.model import Model


def build_text_model(describer_name: str | None, text: str) -> Model:
    """Return the linear model whose score for an image is its cosine similarity to `text`.

    Args:
        describer_name: The collection's describer.
        text: A short phrase.

    Raises:
        InputError: The describer has no text encoder, its weights are unavailable, or `text` is not a phrase.
    """
    vector = require_text_encoder(describer_name).encode_text(text)
    return Model(Kernel("linear"), [vector], [1.0], describer=describer_name)
