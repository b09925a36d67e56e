"""A span reader or cross-encoder as an ONNX graph, in standard operators. Needs the `onnx` extra.

The graph takes `input_ids`, `token_type_ids` and `attention_mask`, each [rows, length], and gives
the logits of each head under that head's name.
"""

import jax
import numpy as np

from msmrc_jax.artifacts.onnx_layers import Graph, Tensor
from msmrc_jax.errors import InputError
from msmrc_jax.models.attention.inputs import MASKED
from msmrc_jax.models.families import bert, family_of
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.spans.model import ExtractiveModel
from msmrc_jax.tasks.task import Task

INPUTS = ("input_ids", "token_type_ids", "attention_mask")


def check_supported(task: Task) -> None:
    model = type(task.model)
    has_our_heads = all(
        getattr(model, name) is getattr(ExtractiveModel, name) for name in ("forward", "predict")
    )
    if not has_our_heads or family_of(task.architecture).module is not bert.Encoder:
        raise InputError(
            "ONNX is for span readers and rankers on BERT, DistilBERT, RoBERTa, XLM-R or ELECTRA,"
            f" not for task {task.spec.task} on {task.architecture.family}. Task reag runs in it"
            " too, but is not exported"
        )


def build(task: Task, params: Params, int8: bool) -> Graph:
    """With `int8`, the encoder's dense layers quantise their weights and their inputs."""
    check_supported(task)
    params = jax.device_get(params)
    heads = {name: tree for name, tree in params.items() if name != "backbone"}
    # Their logits are [rows, outputs]. The others' are [rows, length, outputs].
    sequence_heads = () if task.spec.joint_passages else ExtractiveModel.sequence_heads
    pooled_heads = heads.keys() & set(sequence_heads)

    graph = _Encoder(task.architecture, int8)
    for name in INPUTS:
        graph.input(name, np.int64, ["rows", "length"])
    hidden = graph.encode(params["backbone"], first_token_only=pooled_heads == heads.keys())
    first_tokens = graph.node("Gather", hidden, np.int64(0), axis=1)
    for name, head in heads.items():
        if name in pooled_heads:
            logits = graph.head(head, first_tokens, family_of(task.architecture).pooler_activation)
        else:
            logits = graph.head(head, hidden, "relu")
        axes = ["rows"] if name in pooled_heads else ["rows", "length"]
        graph.output(name, logits, [*axes, head["out"]["bias"].size])
    return graph


class _Encoder(Graph):
    """Adds the nodes of `bert.Encoder`, in forms that ONNX Runtime fuses."""

    def encode(self, params: Params, first_token_only: bool) -> Tensor:
        """With `first_token_only`, the last layer computes no other token's output."""
        x = self._embed(params)
        is_real = self.node("Greater", "attention_mask", np.int64(0))
        mask_bias = self.node("Where", is_real, np.float32(0), np.float32(MASKED))
        mask_bias = self.node("Unsqueeze", mask_bias, [1, 2])
        for index in range(self.sizes.layers):
            layer = params[f"layer_{index}"]
            memory = x
            if first_token_only and index == self.sizes.layers - 1:
                x = self.node("Gather", x, [0], axis=1)
            attended = self._attend(layer["attention"], x, memory, mask_bias)
            x = self.norm(layer["attention_norm"], self.node("Add", attended, x))
            up = self.activate(self.dense(layer["mlp"]["up"], x), self.sizes.activation)
            down = self.dense(layer["mlp"]["down"], up)
            x = self.norm(layer["mlp_norm"], self.node("Add", down, x))
        return x

    def _embed(self, params: Params) -> Tensor:
        sizes = self.sizes
        length = self.node("Shape", "input_ids", start=1)
        position_table = params["positions"]["embedding"][sizes.position_offset :]
        positions = self.node("Slice", position_table, [0], length)
        tokens = self.node("Gather", params["tokens"]["embedding"], "input_ids")
        x = self.node("Add", tokens, positions)
        if sizes.type_count:
            types = self.node("Min", "token_type_ids", np.int64(sizes.type_count - 1))
            x = self.node("Add", x, self.node("Gather", params["types"]["embedding"], types))
        x = self.norm(params["norm"], x)
        return self.dense(params["embedding_projection"], x) if sizes.embedding_width else x

    def _attend(self, params: Params, x: Tensor, memory: Tensor, mask_bias: Tensor) -> Tensor:
        sizes = self.sizes
        scale = np.float32(sizes.head_width**-0.5)
        scaled_query = {name: array * scale for name, array in params["query"].items()}
        queries = self.split_heads(self.dense(scaled_query, x))
        keys = self.split_heads(self.dense(params["key"], memory), order=(0, 2, 3, 1))
        values = self.split_heads(self.dense(params["value"], memory))
        logits = self.node("Add", self.node("MatMul", queries, keys), mask_bias)
        mixed = self.node("MatMul", self.node("Softmax", logits, axis=-1), values)
        mixed = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        joined = self.node("Reshape", mixed, [0, 0, sizes.heads * sizes.head_width])
        return self.dense(params["out"], joined)
