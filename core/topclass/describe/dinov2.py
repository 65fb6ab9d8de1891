"""The `dinov2-small` describer: the class token of facebook/dinov2-small, at unit length.

It is not quantized, so that its vectors equal those that transformers computes.
"""

import math
import threading

import numpy as np
from cachetools import cached
from PIL import Image, ImageOps

from topclass.describe.onnx_graph import INPUT, Encoder, GraphBuilder, split_patches
from topclass.describe.weights import ModelFile, fetch_model_file

WEIGHTS = ModelFile(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    name="model.safetensors",
    size_bytes=88_249_960,
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)

_SIDE_PX = 224
_PATCH_PX = 14
_LAYER_COUNT = 12
_HEAD_COUNT = 6
# The statistics of the R, G and B values that the network was trained on.
_CHANNEL_MEANS = np.array([0.485, 0.456, 0.406], np.float32)
_CHANNEL_DEVIATIONS = np.array([0.229, 0.224, 0.225], np.float32)


def describe_image(image: Image.Image) -> np.ndarray:
    """Return the vector of the central square of an RGB image."""
    pixels = np.asarray(ImageOps.fit(image, (_SIDE_PX, _SIDE_PX), Image.Resampling.BICUBIC), np.float32)
    patches = split_patches((pixels / 255 - _CHANNEL_MEANS) / _CHANNEL_DEVIATIONS, _PATCH_PX)
    return load_image_encoder().compute_vector(patches)


@cached({}, condition=threading.Condition())
def load_image_encoder() -> Encoder:
    """Return the encoder. It uses one thread a call, since callers run one image on each core."""
    graph = GraphBuilder(fetch_model_file(WEIGHTS), quantize=False)
    tokens = _add_embeddings(graph)
    for layer in range(_LAYER_COUNT):
        prefix = f"encoder.layer.{layer}"
        attended = graph.add_self_attention(
            graph.add_layer_norm(tokens, f"{prefix}.norm1"),
            [f"{prefix}.attention.attention.{name}" for name in ("query", "key", "value")],
            f"{prefix}.attention.output.dense",
            _HEAD_COUNT,
        )
        tokens = _add_scaled_residual(graph, tokens, attended, f"{prefix}.layer_scale1")
        transformed = graph.add_mlp(graph.add_layer_norm(tokens, f"{prefix}.norm2"), f"{prefix}.mlp", "Gelu")
        tokens = _add_scaled_residual(graph, tokens, transformed, f"{prefix}.layer_scale2")
    class_token = graph.add_node("Gather", tokens, np.array([0]), axis=1)
    return graph.compile_encoder(graph.add_layer_norm(class_token, "layernorm"), thread_count=1)


def _add_embeddings(graph: GraphBuilder) -> str:
    """Add the class token followed by the patch tokens, each with its position embedding."""
    kernels, bias = graph.read_layer("embeddings.patch_embeddings.projection")
    width = len(kernels)
    positions = graph.read_tensor("embeddings.position_embeddings")[0]
    class_token = graph.read_tensor("embeddings.cls_token") + positions[0]
    # The stored positions are for a larger grid. ONNX's cubic filter is torch's, whereas Pillow's is not.
    stored_grid_size = math.isqrt(len(positions) - 1)
    grid_size = _SIDE_PX // _PATCH_PX
    stored_grid = positions[1:].T.reshape(1, width, stored_grid_size, stored_grid_size)
    grid = graph.add_node(
        "Resize", stored_grid, "", "", np.array([1, width, grid_size, grid_size]), mode="cubic"
    )
    patch_positions = graph.add_node("Transpose", graph.add_node("Reshape", grid, np.array([width, -1])))
    patches = graph.add_float_linear(INPUT, kernels.reshape(width, -1), bias)
    return graph.add_node("Concat", class_token, graph.add_node("Add", patches, patch_positions), axis=1)


def _add_scaled_residual(graph: GraphBuilder, tokens: str, residual: str, prefix: str) -> str:
    return graph.add_node(
        "Add", tokens, graph.add_node("Mul", residual, graph.read_tensor(f"{prefix}.lambda1"))
    )
