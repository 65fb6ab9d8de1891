"""Builds ONNX Runtime sessions for transformer encoders, directly from their safetensors weights.

A graph takes one sequence and returns one vector. Its batch size is always 1,
because dynamic quantization would make each vector depend on the other inputs in its batch.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from safetensors import safe_open

# ONNX Runtime reads this variable when it is imported, and sends telemetry unless it is set.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()

INPUT = "input"
CONTRIB_DOMAIN = "com.microsoft"
_CUDA_PROVIDER = "CUDAExecutionProvider"
_LAYER_NORM_EPSILON = 1e-6
# Weights use 7 bits. With 8, the 16-bit sums of processors without VNNI saturate, and vectors would
# depend on the processor.
_MAX_QUANTIZED_WEIGHT = 63
# GELU is never below -0.17, so a token's maximum bounds its magnitude once it is raised to this value.
_MIN_GELU_SCALE = np.float32(0.2)

# The name of a node's output, or a constant.
type Operand = str | np.ndarray | np.generic


class Encoder:
    """A compiled graph. Several threads may run it at once."""

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session

    def compute_vector(self, tokens: np.ndarray) -> np.ndarray:
        """Return the unit-length float32 vector for `tokens`, a sequence of patches or of token ids."""
        vector = self._session.run(None, {INPUT: tokens[None]})[0].ravel()
        return vector / np.linalg.norm(vector)


class GraphBuilder:
    """Accumulates the nodes of one graph. Each `add_` method returns the name of its output.

    Args:
        weights_path: A safetensors file, in which a `prefix` names `PREFIX.weight` and `PREFIX.bias`.
        quantize: Whether linear layers multiply in int8. It is ignored on CUDA, which lacks that operator.
        input_dtype: The dtype of the graph's input, whose name is `INPUT`.
    """

    def __init__(self, weights_path: Path, *, quantize: bool, input_dtype: DTypeLike = np.float32) -> None:
        self._weights = safe_open(weights_path, "numpy")
        self._uses_cuda = _CUDA_PROVIDER in onnxruntime.get_available_providers()
        self._quantize = quantize and not self._uses_cuda
        input_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(input_dtype))
        graph_input = onnx.helper.make_tensor_value_info(INPUT, input_type, None)
        self._model = onnx.helper.make_model(
            onnx.helper.make_graph([], "encoder", [graph_input], []),
            opset_imports=[onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid(CONTRIB_DOMAIN, 1)],
            ir_version=10,
        )
        self._graph = self._model.graph

    def read_tensor(self, name: str) -> np.ndarray:
        """Return a tensor of the weights file."""
        return self._weights.get_tensor(name)

    def read_layer(self, prefix: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight and the bias of a layer."""
        return self.read_tensor(f"{prefix}.weight"), self.read_tensor(f"{prefix}.bias")

    def add_node(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Add an ONNX operator that has one output."""
        output = f"node{len(self._graph.node)}"
        inputs = [
            operand if isinstance(operand, str) else self._add_constant(operand) for operand in operands
        ]
        self._graph.node.append(onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_layer_norm(self, tokens: str, prefix: str) -> str:
        """Add a layer normalization."""
        weight, bias = self.read_layer(prefix)
        return self.add_node("LayerNormalization", tokens, weight, bias, epsilon=_LAYER_NORM_EPSILON)

    def add_float_linear(self, tokens: Operand, weight: np.ndarray, bias: np.ndarray) -> str:
        """Add a float32 linear layer. `weight` has the shape (outputs, inputs)."""
        return self.add_node("Add", self.add_node("MatMul", tokens, weight.T), bias)

    def add_linear(self, tokens: str, weight: np.ndarray, bias: np.ndarray) -> str:
        """Add a linear layer that is quantized if the graph is. `weight` has the shape (outputs, inputs)."""
        if not self._quantize:
            return self.add_float_linear(tokens, weight, bias)
        return self._add_quantized_product(tokens, weight, bias)

    def add_attention(self, query: str, key: str, value: str, head_count: int) -> str:
        """Add unmasked multi-head attention over projected tokens."""
        return self.add_node(
            "MultiHeadAttention", query, key, value, num_heads=head_count, domain=CONTRIB_DOMAIN
        )

    def add_self_attention(
        self, tokens: str, input_prefixes: Sequence[str], output_prefix: str, head_count: int
    ) -> str:
        """Add self-attention. `input_prefixes` names the query, key and value projections."""
        query, key, value = (self.add_linear(tokens, *self.read_layer(prefix)) for prefix in input_prefixes)
        return self.add_linear(
            self.add_attention(query, key, value, head_count), *self.read_layer(output_prefix)
        )

    def add_mlp(self, tokens: str, prefix: str, gelu_operator: str) -> str:
        """Add the layers `PREFIX.fc1` and `PREFIX.fc2`, with `Gelu` or `FastGelu` between them."""
        hidden = self.add_linear(tokens, *self.read_layer(f"{prefix}.fc1"))
        hidden = self.add_node(gelu_operator, hidden, domain=CONTRIB_DOMAIN)
        weight, bias = self.read_layer(f"{prefix}.fc2")
        if not self._quantize:
            return self.add_float_linear(hidden, weight, bias)
        # A few tokens have outliers here, which would leave the others with few quantization levels.
        # Scaling each token by its own maximum halves the error of the final vector.
        scales = self.add_node("Max", self.add_node("ReduceMax", hidden, np.array([-1])), _MIN_GELU_SCALE)
        product = self._add_quantized_product(self.add_node("Div", hidden, scales), weight)
        return self.add_node("Add", self.add_node("Mul", product, scales), bias)

    def compile_encoder(self, output: str, thread_count: int) -> Encoder:
        """Return the encoder that computes `output`, with `thread_count` threads for each call."""
        self._graph.output.append(onnx.helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        # Idle threads would otherwise spin, and take cores from the search that follows a text query.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = [_CUDA_PROVIDER] * self._uses_cuda + ["CPUExecutionProvider"]
        return Encoder(onnxruntime.InferenceSession(self._model.SerializeToString(), options, providers))

    def _add_constant(self, value: np.ndarray | np.generic) -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def _add_quantized_product(self, tokens: str, weight: np.ndarray, bias: Operand = "") -> str:
        """Multiply in int8, with a scale for each output of `weight` and a dynamic one for `tokens`."""
        scales = np.abs(weight).max(axis=1) / _MAX_QUANTIZED_WEIGHT
        codes = np.rint(weight / scales[:, None]).astype(np.int8)
        no_zero_point = ""
        return self.add_node(
            "DynamicQuantizeMatMul", tokens, codes.T, scales, no_zero_point, bias, domain=CONTRIB_DOMAIN
        )


def split_patches(pixels: np.ndarray, patch_px: int) -> np.ndarray:
    """Return a square image of shape (side, side, 3) as one row for each patch, in row-major order.

    A row is ordered by channel, then y, then x, like a flattened convolution kernel.
    """
    grid_size = len(pixels) // patch_px
    patches = pixels.reshape(grid_size, patch_px, grid_size, patch_px, 3).transpose(0, 2, 4, 1, 3)
    return patches.reshape(grid_size**2, -1)
