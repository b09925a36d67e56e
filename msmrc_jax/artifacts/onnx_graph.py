"""A span reader or cross-encoder as an ONNX graph, in standard operators. Needs the `onnx` extra.

The graph takes `input_ids`, `token_type_ids` and `attention_mask`, each [rows, length], and gives
the logits of each head under that head's name.
"""

import itertools
from typing import Any

import jax
import numpy as np

from msmrc_jax.errors import InputError
from msmrc_jax.models.attention.inputs import MASKED
from msmrc_jax.models.families import bert, family_of
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.spans.model import ExtractiveModel
from msmrc_jax.tasks.task import Task

try:
    from onnx import ModelProto, TensorProto, helper, numpy_helper
except ModuleNotFoundError as error:
    raise InputError(
        'ONNX needs an extra. In a clone of this project, run: pip install ".[onnx]"'
    ) from error

INPUTS = ("input_ids", "token_type_ids", "attention_mask")
_OPSET = 17
_IR_VERSION = 8
_MAX_BYTES = 2**31 - 2**24  # A protocol buffer's limit, less room for the nodes.
# Seven bits. With eight, a pair of products can overflow on a CPU that has AVX2 but not VNNI.
_MAX_QUANTIZED_WEIGHT = 63

# The name of a tensor in the graph.
Tensor = str


def check_supported(task: Task) -> None:
    model = type(task.model)
    has_our_heads = all(
        getattr(model, name) is getattr(ExtractiveModel, name) for name in ("forward", "predict")
    )
    if not has_our_heads or family_of(task.architecture).module is not bert.Encoder:
        raise InputError(
            "ONNX is for span readers and rankers on BERT, DistilBERT, RoBERTa, XLM-R or ELECTRA,"
            f" not for task {task.spec.task} on {task.architecture.family}"
        )


def build(task: Task, params: Params, int8: bool) -> ModelProto:
    """With `int8`, the encoder's dense layers quantise their weights and their inputs."""
    check_supported(task)
    params = jax.device_get(params)
    if sum(array.nbytes for array in jax.tree.leaves(params)) > _MAX_BYTES:
        raise InputError("the model is larger than an ONNX file's 2 GB")
    heads = {name: tree for name, tree in params.items() if name != "backbone"}
    # Their logits are [rows, outputs]. The others' are [rows, length, outputs].
    sequence_heads = () if task.spec.joint_passages else ExtractiveModel.sequence_heads
    pooled_heads = heads.keys() & set(sequence_heads)

    graph = _Encoder(task, int8)
    hidden = graph.encode(params["backbone"], first_token_only=pooled_heads == heads.keys())
    first_tokens = graph.node("Gather", hidden, np.int64(0), axis=1)
    outputs = []
    for name, head in heads.items():
        if name in pooled_heads:
            logits = graph.head(head, first_tokens, family_of(task.architecture).pooler_activation)
        else:
            logits = graph.head(head, hidden, "relu")
        graph.nodes.append(helper.make_node("Identity", [logits], [name]))
        axes = ["rows"] if name in pooled_heads else ["rows", "length"]
        shape = [*axes, head["out"]["bias"].size]
        outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "length"])
        for name in INPUTS
    ]
    return helper.make_model(
        helper.make_graph(graph.nodes, "reader", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="msmrc_jax",
    )


class _Encoder:
    """Adds the nodes of `bert.Encoder` and of `TokenHead`, in forms that ONNX Runtime fuses."""

    def __init__(self, task: Task, int8: bool) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._sizes = task.architecture
        self._int8 = int8
        self._names = (f"t{number}" for number in itertools.count())

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        """An input is a tensor's name, or the value of a constant."""
        output = next(self._names)
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def encode(self, params: Params, first_token_only: bool) -> Tensor:
        """With `first_token_only`, the last layer computes no other token's output."""
        x = self._embed(params)
        is_real = self.node("Cast", "attention_mask", to=TensorProto.BOOL)
        mask_bias = self.node("Where", is_real, np.float32(0), np.float32(MASKED))
        mask_bias = self.node("Unsqueeze", mask_bias, [1, 2])
        for index in range(self._sizes.layers):
            layer = params[f"layer_{index}"]
            memory = x
            if first_token_only and index == self._sizes.layers - 1:
                x = self.node("Gather", x, [0], axis=1)
            attended = self._attend(layer["attention"], x, memory, mask_bias)
            x = self._norm(layer["attention_norm"], self.node("Add", attended, x))
            up = self._activate(self._dense(layer["mlp"]["up"], x), self._sizes.activation)
            down = self._dense(layer["mlp"]["down"], up)
            x = self._norm(layer["mlp_norm"], self.node("Add", down, x))
        return x

    def head(self, params: Params, x: Tensor, activation: str) -> Tensor:
        if "hidden" in params:
            x = self._activate(self._float_dense(params["hidden"], x), activation)
        return self._float_dense(params["out"], x)

    def _embed(self, params: Params) -> Tensor:
        sizes = self._sizes
        length = self.node("Shape", "input_ids", start=1)
        position_table = params["positions"]["embedding"][sizes.position_offset :]
        positions = self.node("Slice", position_table, [0], length)
        tokens = self.node("Gather", params["tokens"]["embedding"], "input_ids")
        x = self.node("Add", tokens, positions)
        if sizes.type_count:
            types = self.node("Min", "token_type_ids", np.int64(sizes.type_count - 1))
            x = self.node("Add", x, self.node("Gather", params["types"]["embedding"], types))
        x = self._norm(params["norm"], x)
        return self._dense(params["embedding_projection"], x) if sizes.embedding_width else x

    def _attend(self, params: Params, x: Tensor, memory: Tensor, mask_bias: Tensor) -> Tensor:
        sizes = self._sizes

        def project(weights: Params, source: Tensor, order: list[int]) -> Tensor:
            shape = [0, 0, sizes.heads, sizes.head_width]  # 0 keeps an axis as it is.
            split = self.node("Reshape", self._dense(weights, source), shape)
            return self.node("Transpose", split, perm=order)

        scale = np.float32(sizes.head_width**-0.5)
        scaled_query = {name: array * scale for name, array in params["query"].items()}
        queries = project(scaled_query, x, [0, 2, 1, 3])
        keys = project(params["key"], memory, [0, 2, 3, 1])
        values = project(params["value"], memory, [0, 2, 1, 3])
        logits = self.node("Add", self.node("MatMul", queries, keys), mask_bias)
        mixed = self.node("MatMul", self.node("Softmax", logits, axis=-1), values)
        mixed = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        joined = self.node("Reshape", mixed, [0, 0, sizes.heads * sizes.head_width])
        return self._dense(params["out"], joined)

    def _dense(self, params: Params, x: Tensor) -> Tensor:
        if not self._int8:
            return self._float_dense(params, x)
        column_max = np.maximum(np.abs(params["kernel"]).max(axis=0), 1e-12)
        kernel_scale = (column_max / _MAX_QUANTIZED_WEIGHT).astype(np.float32)
        kernel = np.round(params["kernel"] / kernel_scale).astype(np.int8)
        quantized, scale, zero_point = itertools.islice(self._names, 3)
        self.nodes.append(
            helper.make_node("DynamicQuantizeLinear", [x], [quantized, scale, zero_point])
        )
        product = self.node("MatMulInteger", quantized, kernel, zero_point, np.int8(0))
        product = self.node("Cast", product, to=TensorProto.FLOAT)
        product = self.node("Mul", product, self.node("Mul", scale, kernel_scale))
        return self.node("Add", product, params["bias"])

    def _float_dense(self, params: Params, x: Tensor) -> Tensor:
        return self.node("Add", self.node("MatMul", x, params["kernel"]), params["bias"])

    def _norm(self, params: Params, x: Tensor) -> Tensor:
        epsilon = self._sizes.norm_epsilon
        return self.node("LayerNormalization", x, params["scale"], params["bias"], epsilon=epsilon)

    def _activate(self, x: Tensor, name: str) -> Tensor:
        if name in ("relu", "tanh"):
            return self.node(name.capitalize(), x)
        if name == "silu":
            return self.node("Mul", x, self.node("Sigmoid", x))
        if name == "gelu":
            sign = self.node("Erf", self.node("Div", x, np.float32(2**0.5)))
        else:  # Its tanh form.
            cube = self.node("Mul", self.node("Pow", x, np.float32(3)), np.float32(0.044715))
            scale = np.float32((2 / np.pi) ** 0.5)
            sign = self.node("Tanh", self.node("Mul", self.node("Add", x, cube), scale))
        doubled = self.node("Mul", x, self.node("Add", sign, np.float32(1)))
        return self.node("Mul", doubled, np.float32(0.5))

    def _constant(self, value: Any) -> Tensor:
        name = next(self._names)
        array = np.asarray(value, np.int64 if isinstance(value, list) else None)
        self.constants.append(numpy_helper.from_array(array, name))
        return name
