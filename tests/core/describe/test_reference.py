"""Compares the ONNX graphs with transformers. Run with `uv run --group reference pytest -m reference`."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

from topclass.describe import dinov2, siglip

pytestmark = pytest.mark.reference
PHRASES = ["a cow in a field", "Dalmatian!", "A  café, at night (1999)", "yin-yang"]


@pytest.fixture(scope="module")
def photos():
    return [Image.fromarray(pixels) for pixels in load_sample_images().images]


def load_pretrained(class_name, file):
    import transformers

    return getattr(transformers, class_name).from_pretrained(file.repository, revision=file.revision)


def compute_min_cosine(vectors, model_output):
    expected = model_output.pooler_output.detach().numpy()
    return (np.sum(vectors * expected, axis=1) / np.linalg.norm(expected, axis=1)).min()


@pytest.mark.parametrize(("quantize", "min_cosine"), [(False, 0.9999), (True, 0.97)])
def test_siglip_encoders_match_transformers(photos, quantize, min_cosine):
    model = load_pretrained("SiglipModel", siglip.WEIGHTS)
    pixels = load_pretrained("SiglipImageProcessorPil", siglip.WEIGHTS)(photos, return_tensors="pt")
    encoder = siglip.load_image_encoder(quantize=quantize)
    vectors = [encoder.compute_vector(siglip.preprocess_image(photo)) for photo in photos]
    assert compute_min_cosine(vectors, model.vision_model(pixels.pixel_values)) > min_cosine

    tokenizer = load_pretrained("SiglipTokenizer", siglip.WEIGHTS)
    tokens = tokenizer(PHRASES, padding="max_length", return_tensors="pt").input_ids
    assert [siglip.tokenize_text(phrase).tolist() for phrase in PHRASES] == tokens.tolist()
    encoder = siglip.load_text_encoder(quantize=quantize)
    vectors = [encoder.compute_vector(row) for row in tokens.numpy()]
    assert compute_min_cosine(vectors, model.text_model(tokens)) > min_cosine


def test_dinov2_matches_transformers(photos):
    squares = [ImageOps.fit(photo, (224, 224), Image.Resampling.BICUBIC) for photo in photos]
    processor = load_pretrained("BitImageProcessorPil", dinov2.WEIGHTS)
    pixels = processor(squares, do_resize=False, return_tensors="pt").pixel_values
    vectors = [dinov2.describe_image(photo) for photo in photos]
    assert compute_min_cosine(vectors, load_pretrained("Dinov2Model", dinov2.WEIGHTS)(pixels)) > 0.9999
