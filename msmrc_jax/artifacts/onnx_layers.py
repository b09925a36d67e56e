"""Builds ONNX graphs from our parameters, layer by layer. Needs the `onnx` extra."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from msmrc_jax.artifacts.pretrained import release_pages
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.tasks.model import Params

try:
    from onnx import ModelProto, TensorProto, helper, numpy_helper
except ModuleNotFoundError as error:
    raise InputError(
        'ONNX needs an extra. In a clone of this project, run: pip install ".[onnx]"'
    ) from error

RUNTIME = "com.microsoft"  # The domain of ONNX Runtime's own operators.
_OPSETS = {"": 20, RUNTIME: 1}
_IR_VERSION = 9
_MAX_BYTES = 2**31 - 2**24  # A protocol buffer's limit, less room for the nodes.
# Seven bits. With eight, a pair of products can overflow on a CPU that has AVX2 but not VNNI.
_MAX_QUANTIZED_WEIGHT = 63

# The name of a tensor in the graph.
Tensor = str
Axes = Sequence[str | int] | None


class Graph:
    """With `int8`, `dense` quantises its weights and its inputs."""

    def __init__(self, sizes: Architecture, int8: bool) -> None:
        self.sizes = sizes
        self.weights: dict[Tensor, np.ndarray] = {}  # The constants that are matrices.
        self.int8 = int8
        self._graph = helper.make_graph([], "reader", [], [])
        self._names = (f"t{number}" for number in itertools.count())

    def model(self, with_weights: bool) -> ModelProto:
        """Without its weights, which a session then takes apart, a model may be of any size."""
        if with_weights and sum(array.nbytes for array in self.weights.values()) > _MAX_BYTES:
            raise InputError("the model is larger than an ONNX file's 2 GB")
        opsets = list(itertools.starmap(helper.make_opsetid, _OPSETS.items()))
        model = helper.make_model(
            self._graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="msmrc_jax"
        )
        for name, array in self.weights.items():
            if with_weights:
                model.graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            weight = model.graph.initializer.add(name=name, dims=array.shape, data_type=kind)
            weight.data_location = TensorProto.EXTERNAL
            weight.external_data.add(key="location", value=name)
        return model

    def input(self, name: str, dtype: type = np.float32, axes: Axes = None) -> Tensor:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, kind, axes))
        return name

    def output(self, name: str, x: Tensor, axes: Axes = None) -> None:
        self._graph.node.append(helper.make_node("Identity", [x], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, axes))

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        """An input is a tensor's name, or the value of a constant."""
        return self.node_with_outputs(1, operator, *inputs, **attributes)[0]

    def node_with_outputs(
        self, count: int, operator: str, *inputs: Any, **attributes: Any
    ) -> list[Tensor]:
        outputs = list(itertools.islice(self._names, count))
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._graph.node.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def head(self, params: Params, x: Tensor, activation: str) -> Tensor:
        """A `TokenHead`, which is never quantised."""
        if "hidden" in params:
            x = self.activate(self.dense(params["hidden"], x, exact=True), activation)
        return self.dense(params["out"], x, exact=True)

    def dense(self, params: Params, x: Tensor, exact: bool = False) -> Tensor:
        if self.int8 and not exact:
            product = self.int8_product(x, params["kernel"])
        else:
            product = self.node("MatMul", x, params["kernel"])
        release_pages(params["kernel"])
        return self.node("Add", product, params["bias"]) if "bias" in params else product

    def split_heads(self, x: Tensor, order: Sequence[int] = (0, 2, 1, 3)) -> Tensor:
        """Gives [rows, length, heads, head width], with its axes in that `order`."""
        shape = [0, 0, self.sizes.heads, self.sizes.head_width]  # 0 keeps an axis as it is.
        return self.node("Transpose", self.node("Reshape", x, shape), perm=order)

    def norm(self, params: Params, x: Tensor) -> Tensor:
        epsilon = self.sizes.norm_epsilon
        return self.node("LayerNormalization", x, params["scale"], params["bias"], epsilon=epsilon)

    def activate(self, x: Tensor, name: str) -> Tensor:
        if name in ("relu", "tanh"):
            return self.node(name.capitalize(), x)
        if name == "silu":
            return self.node("Mul", x, self.node("Sigmoid", x))
        return self.node("Gelu", x, approximate="none" if name == "gelu" else "tanh")

    def int8_product(self, x: Tensor, kernel: np.ndarray) -> Tensor:
        """In standard operators, which give all of `x` one scale."""
        kernel, kernel_scale = quantize(kernel)
        quantized, scale, zero_point = self.node_with_outputs(3, "DynamicQuantizeLinear", x)
        product = self.node("MatMulInteger", quantized, kernel, zero_point, np.int8(0))
        product = self.node("Cast", product, to=TensorProto.FLOAT)
        return self.node("Mul", product, self.node("Mul", scale, kernel_scale))

    def _constant(self, value: Any) -> Tensor:
        name = next(self._names)
        array = np.asarray(value, np.int64 if isinstance(value, list) else None, order="C")
        if array.ndim == 2:
            self.weights[name] = array
        else:
            self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def quantize(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the kernel as integers, and each column's scale."""
    scale = np.maximum(np.abs(kernel).max(axis=0), 1e-12).astype(np.float32) / _MAX_QUANTIZED_WEIGHT
    return np.round(kernel / scale).astype(np.int8), scale
