"""T5 or BART as three graphs for ONNX Runtime. Their callers look up the tokens' embeddings."""

import math
from collections.abc import Callable

import numpy as np
import scipy.linalg

from msmrc_jax.artifacts.onnx_layers import RUNTIME, Graph, Tensor, quantize
from msmrc_jax.models.attention.inputs import MASKED
from msmrc_jax.models.families import family_of
from msmrc_jax.models.generator import Searcher
from msmrc_jax.tasks.model import Params

_ROTATED_CHANNELS = 32


def encoder(searcher: Searcher, params: Params, int8: bool) -> Graph:
    """From one sequence's `embeddings` and `positions` to its "memory" and each head's logits."""
    stack = _Stack(searcher, params["backbone"], "encoder", int8)
    bias = stack.position_bias(stack.positions)
    memory = stack.run(lambda layer, x, _: stack.attend(layer, x, stack.project(layer, x), bias)[0])
    stack.output("memory", memory)
    for name in sorted(params.keys() & {"rationale", "pointer"}):
        stack.output(name, stack.head(params[name], memory, "relu"))
    return stack


def memory_projection(searcher: Searcher, params: Params, int8: bool) -> Graph:
    """From `memory` to the keys and values that each layer of the decoder attends to."""
    graph = _TokenwiseGraph(searcher.model.architecture, int8)
    memory = graph.input("memory")
    for index in range(graph.sizes.decoder_layers):
        attention = params["backbone"]["decoder"][f"layer_{index}"]["cross_attention"]
        for part in ("key", "value"):
            projected = graph.split_heads(graph.dense(attention[part], memory))
            graph.output(f"memory_{part}_{index}", projected)
    return graph


def decoder(searcher: Searcher, params: Params, int8: bool) -> Graph:
    """One pass over [groups, t] tokens. Gives their logits, and the past with them at its end.

    `visible` says which of those keys each token sees, and `memory_visible` which of the memory's.
    """
    backbone = params["backbone"]
    stack = _Stack(searcher, backbone, "decoder", int8)
    sizes = stack.sizes
    bias = stack.mask_bias("visible")
    if position_bias := stack.position_bias(stack.input("key_positions", np.int64)):
        bias = stack.node("Add", bias, position_bias)
    memory_bias = stack.mask_bias("memory_visible")

    def cached(kind: str, index: int) -> list[Tensor]:
        return [stack.input(f"{kind}_{part}_{index}") for part in ("key", "value")]

    def attend_to_past(layer: Params, x: Tensor, index: int) -> Tensor:
        past = cached("past", index)
        output, *new_past = stack.attend(layer, x, stack.project(layer, x), bias, *past)
        for name, tensor in zip(past, new_past, strict=True):
            stack.output(f"new_{name}", tensor)
        return output

    def attend_to_memory(layer: Params, x: Tensor, index: int) -> Tensor:
        return stack.attend(layer, x, cached("memory", index), memory_bias)[0]

    x = stack.run(attend_to_past, attend_to_memory)
    if sizes.scale_output:
        x = stack.node("Mul", x, np.float32(sizes.width**-0.5))
    head = backbone.get("lm_head", {})
    kernel = backbone["tokens"]["embedding"].T if sizes.tied else head["kernel"]
    is_valid = np.arange(sizes.padded_vocab_size) < searcher.valid_ids
    logit_bias = np.where(is_valid, head.get("bias", 0), MASKED).astype(np.float32)
    stack.output("logits", stack.dense_with_outliers({"kernel": kernel, "bias": logit_bias}, x))
    return stack


class _TokenwiseGraph(Graph):
    def int8_product(self, x: Tensor, kernel: np.ndarray) -> Tensor:
        """Each token has its own scale, so neither a draft nor the batch changes its rounding."""
        kernel, kernel_scale = quantize(kernel)
        step = np.float32(1 / 127)
        zero = np.uint8(128)
        peak = self.node("ReduceMax", self.node("Abs", x), [-1])
        quantized = self.node("QuantizeLinear", self.node("Div", x, peak), step, zero)
        inputs = (quantized, kernel, step, kernel_scale, zero)
        return self.node("Mul", self.node("MatMulIntegerToFloat", *inputs, domain=RUNTIME), peak)

    def dense_with_outliers(self, params: Params, x: Tensor) -> Tensor:
        """For an input whose few huge channels would leave int8 no precision for the others.

        Each channel is scaled by how much it matters, and a rotation then spreads it over its
        neighbours. The kernel undoes both.
        """
        if not self.int8:
            return self.dense(params, x)
        kernel = params["kernel"]
        norms = np.maximum(np.linalg.norm(kernel, axis=1), 1e-6)
        size = math.gcd(len(kernel), _ROTATED_CHANNELS)
        rotation = scipy.linalg.hadamard(size, np.float32) * size**-0.5  # Its own inverse.
        blocks = self.node("Reshape", self.node("Mul", x, norms), [-1, size])
        rotated = self.node("Reshape", self.node("MatMul", blocks, rotation), self.node("Shape", x))
        undone = (kernel.T / norms).reshape(-1, size) @ rotation
        return self.dense(params | {"kernel": undone.reshape(-1, len(kernel)).T}, rotated)


class _Stack(_TokenwiseGraph):
    """Adds the nodes of `encoder_decoder.Stack`."""

    def __init__(self, searcher: Searcher, backbone: Params, side: str, int8: bool) -> None:
        super().__init__(searcher.model.architecture, int8)
        self.positions = self.input("positions", np.int64)
        self._module = getattr(searcher.model.bind({"params": backbone}), side)
        self._params = backbone[side]
        self._style = family_of(self.sizes).style

    def run(self, *attentions: Callable[[Params, Tensor, int], Tensor]) -> Tensor:
        """Each layer's attentions get their parameters, their input and the layer's number."""
        sizes = self.sizes
        params = self._params
        x = self.input("embeddings")
        if sizes.scale_embedding:
            x = self.node("Mul", x, np.float32(sizes.width**0.5))
        if "positions" in params:
            table = params["positions"]["embedding"][sizes.position_offset :]
            positions = self.node("Min", self.positions, np.int64(len(table) - 1))  # For a draft.
            x = self.node("Add", x, self.node("Gather", table, positions))

        branches = dict(zip(("attention", "cross_attention"), attentions, strict=False))
        branches["mlp"] = self._mlp
        pre_norm = self._style.pre_norm
        x = x if pre_norm else self.norm(params["norm"], x)
        for index in range(sizes.decoder_layers if self._module.causal else sizes.layers):
            layer = params[f"layer_{index}"]
            for name, branch in branches.items():
                norm = layer[f"{name}_norm"]
                output = branch(layer[name], self.norm(norm, x) if pre_norm else x, index)
                x = self.node("Add", output, x)
                x = x if pre_norm else self.norm(norm, x)
        return self.norm(params["norm"], x) if pre_norm else x

    def project(self, params: Params, x: Tensor) -> list[Tensor]:
        return [self.dense(params[part], x) for part in ("key", "value")]

    def attend(
        self, params: Params, x: Tensor, keys_values: list[Tensor], bias: Tensor, *past: Tensor
    ) -> list[Tensor]:
        """Returns the output, and any `past` keys and values with the new ones after them."""
        inputs = (self.dense(params["query"], x), *keys_values, "", "", bias, *past)
        scale = self.sizes.head_width**-0.5 if self._style.scale_queries else 1.0
        settings = {"num_heads": self.sizes.heads, "scale": scale, "domain": RUNTIME}
        mixed, *new_past = self.node_with_outputs(
            1 + len(past), "MultiHeadAttention", *inputs, **settings
        )
        return [self.dense(params["out"], mixed), *new_past]

    def mask_bias(self, name: str) -> Tensor:
        """From a new input, which is [groups, q, k]."""
        visible = self.node("Unsqueeze", self.input(name, np.bool_), [1])
        return self.node("Where", visible, np.float32(0), np.float32(MASKED))

    def position_bias(self, key_positions: Tensor) -> Tensor:
        """[groups, heads, q, k], or an empty name if the family has none."""
        reach = self.sizes.max_distance  # All greater distances have its bias.
        by_distance = self._module.position_bias(np.arange(-reach, reach + 1)[None])
        if by_distance is None:
            return ""
        keys = self.node("Unsqueeze", key_positions, [1])
        distances = self.node("Sub", keys, self.node("Unsqueeze", self.positions, [2]))
        distances = self.node("Clip", distances, np.int64(-reach), np.int64(reach))
        table = np.asarray(by_distance)[:, 0].T
        bias = self.node("Gather", table, self.node("Add", distances, np.int64(reach)))
        return self.node("Transpose", bias, perm=[0, 3, 1, 2])

    def norm(self, params: Params, x: Tensor) -> Tensor:
        if not self._style.rms_norm:
            return super().norm(params, x)
        epsilon = self.sizes.norm_epsilon
        return self.node("SimplifiedLayerNormalization", x, params["scale"], epsilon=epsilon)

    def _mlp(self, params: Params, x: Tensor, _: int) -> Tensor:
        up = self.dense(params["up"], x)
        if self.sizes.gated:
            gate = self.activate(self.dense(params["gate"], x), self.sizes.activation)
            return self.dense_with_outliers(params["down"], self.node("Mul", up, gate))
        return self.dense_with_outliers(params["down"], self.activate(up, self.sizes.activation))
