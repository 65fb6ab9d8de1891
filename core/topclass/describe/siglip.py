"""The `siglip-base` describer: the image and text encoders of google/siglip-base-patch16-224.

Both give unit vectors in one space, in which the dot product of a text and an image measures their match.
"""

import string
import threading

import numpy as np
from cachetools import cached
from PIL import Image
from sentencepiece import SentencePieceProcessor

from topclass import limits
from topclass.describe.onnx_graph import INPUT, Encoder, GraphBuilder, split_patches
from topclass.describe.threads import get_core_count
from topclass.describe.weights import ModelFile, fetch_model_file
from topclass.errors import InputError

REPOSITORY = "google/siglip-base-patch16-224"
REVISION = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
WEIGHTS = ModelFile(
    REPOSITORY,
    REVISION,
    name="model.safetensors",
    size_bytes=812_672_320,
    sha256="2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
)
VOCABULARY = ModelFile(
    REPOSITORY,
    REVISION,
    name="spiece.model",
    size_bytes=798_330,
    sha256="1e5036bed065526c3c212dfbe288752391797c4bb1a284aa18c9a0b23fcaf8ec",
)

_SIDE_PX = 224
_PATCH_PX = 16
_LAYER_COUNT = 12
_HEAD_COUNT = 12
_TOKEN_COUNT = 64
_END_TOKEN = 1
_GELU = "FastGelu"  # the tanh approximation
# The model was trained on text without punctuation. An underscore separates words, as in a class name.
_PUNCTUATION_TABLE = str.maketrans(dict.fromkeys(string.punctuation) | {"_": " "})


def describe_image(image: Image.Image) -> np.ndarray:
    """Return the vector of an RGB image."""
    return load_image_encoder().compute_vector(preprocess_image(image))


def encode_text(text: str) -> np.ndarray:
    """Return the vector of a phrase."""
    tokens = tokenize_text(text)
    return load_text_encoder().compute_vector(tokens)


def preprocess_image(image: Image.Image) -> np.ndarray:
    """Return the patches of the whole image, scaled to a square, with values from -1 to 1."""
    pixels = np.asarray(image.resize((_SIDE_PX, _SIDE_PX), Image.Resampling.BICUBIC), np.float32)
    return split_patches(pixels / 127.5 - 1, _PATCH_PX)


def tokenize_text(text: str) -> np.ndarray:
    """Return the 64 token ids of `text`, which is terminated and padded with the end token.

    Raises:
        InputError: `text` has no words, or has more than 63 tokens.
    """
    tokens = _load_tokenizer().encode(" ".join(text.lower().translate(_PUNCTUATION_TABLE).split()))
    if not tokens:
        raise InputError(f"the text {text!r:.80} has no words; say what the images should show")
    limits.require_at_most("the text's token count", len(tokens), _TOKEN_COUNT - 1, "use fewer words")
    return np.array(tokens + [_END_TOKEN] * (_TOKEN_COUNT - len(tokens)), np.int64)


@cached({}, condition=threading.Condition())
def _load_tokenizer() -> SentencePieceProcessor:
    return SentencePieceProcessor(model_proto=fetch_model_file(VOCABULARY).read_bytes())


@cached({}, condition=threading.Condition())
def load_image_encoder(*, quantize: bool = True) -> Encoder:
    """Return the image encoder. It uses one thread a call, since callers run one image on each core."""
    # The vocabulary is fetched with the weights, so that a first text query needs no network.
    fetch_model_file(VOCABULARY)
    graph = GraphBuilder(fetch_model_file(WEIGHTS), quantize=quantize)
    kernels, bias = graph.read_layer("vision_model.embeddings.patch_embedding")
    positions = graph.read_tensor("vision_model.embeddings.position_embedding.weight")
    tokens = graph.add_float_linear(INPUT, kernels.reshape(len(kernels), -1), bias + positions)
    tokens = graph.add_layer_norm(_add_layers(graph, tokens, "vision_model"), "vision_model.post_layernorm")
    return graph.compile_encoder(_add_attention_pooling(graph, tokens, "vision_model.head"), thread_count=1)


@cached({}, condition=threading.Condition())
def load_text_encoder(*, quantize: bool = True) -> Encoder:
    """Return the text encoder, which uses all cores."""
    graph = GraphBuilder(fetch_model_file(WEIGHTS), quantize=quantize, input_dtype=np.int64)
    embeddings = graph.read_tensor("text_model.embeddings.token_embedding.weight")
    positions = graph.read_tensor("text_model.embeddings.position_embedding.weight")
    tokens = graph.add_node("Add", graph.add_node("Gather", embeddings, INPUT), positions)
    last_token = graph.add_node("Gather", _add_layers(graph, tokens, "text_model"), np.array([-1]), axis=1)
    pooled = graph.add_layer_norm(last_token, "text_model.final_layer_norm")
    output = graph.add_float_linear(pooled, *graph.read_layer("text_model.head"))
    return graph.compile_encoder(output, thread_count=get_core_count())


def _add_layers(graph: GraphBuilder, tokens: str, tower: str) -> str:
    for layer in range(_LAYER_COUNT):
        prefix = f"{tower}.encoder.layers.{layer}"
        attended = graph.add_self_attention(
            graph.add_layer_norm(tokens, f"{prefix}.layer_norm1"),
            [f"{prefix}.self_attn.{name}" for name in ("q_proj", "k_proj", "v_proj")],
            f"{prefix}.self_attn.out_proj",
            _HEAD_COUNT,
        )
        tokens = graph.add_node("Add", tokens, attended)
        normalized = graph.add_layer_norm(tokens, f"{prefix}.layer_norm2")
        tokens = graph.add_node("Add", tokens, graph.add_mlp(normalized, f"{prefix}.mlp", _GELU))
    return tokens


def _add_attention_pooling(graph: GraphBuilder, tokens: str, prefix: str) -> str:
    """Reduce the tokens to one, by attention from a learned query."""
    weights = graph.read_tensor(f"{prefix}.attention.in_proj_weight")
    biases = graph.read_tensor(f"{prefix}.attention.in_proj_bias")
    query_layer, key_layer, value_layer = zip(np.split(weights, 3), np.split(biases, 3), strict=True)
    attended = graph.add_attention(
        graph.add_float_linear(graph.read_tensor(f"{prefix}.probe"), *query_layer),
        graph.add_linear(tokens, *key_layer),
        graph.add_linear(tokens, *value_layer),
        _HEAD_COUNT,
    )
    pooled = graph.add_float_linear(attended, *graph.read_layer(f"{prefix}.attention.out_proj"))
    normalized = graph.add_layer_norm(pooled, f"{prefix}.layernorm")
    return graph.add_node("Add", pooled, graph.add_mlp(normalized, f"{prefix}.mlp", _GELU))
