"""The transformer layer and the embeddings that every family is built from.

Activations are flat, [rows * length, width], so that every dense layer is one matrix product.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from msmrc_jax.models.activations import ACTIVATIONS, approximate_gelu, gelu, recomputed
from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.attention import attend
from msmrc_jax.models.attention.inputs import Bias, Dropout, Keys, LocalMask, Mask
from msmrc_jax.models.dropout import drop
from msmrc_jax.models.products import few_rows_matmul

Hidden = Float[Array, "tokens width"]
Ids = Int[Array, "rows length"]


@dataclasses.dataclass(frozen=True)
class LayerStyle:
    """How one family's layer differs from another's. The defaults are BERT's."""

    pre_norm: bool = False  # Normalise each branch's input, and not the sum after it.
    rms_norm: bool = False
    use_bias: bool = True
    scale_queries: bool = True  # Otherwise the scale is part of the queries' weights.
    mlp_dropout: bool = False  # Dropout after the MLP's activation too.


class KeysValues(NamedTuple):
    """One layer's part of a decoder's cache. Heads come first, as the products read them."""

    keys: Float[Array, "groups heads k d"]
    values: Float[Array, "groups heads k d"]


class Block(nn.Module):
    """Any part of a network that knows the network's sizes, and how it is computed."""

    architecture: Architecture
    numerics: Numerics

    def dropout(self, x: Float[Array, "*shape"], train: bool) -> Float[Array, "*shape"]:
        rate = self.numerics.dropout
        return drop(x, self.make_rng("dropout"), rate) if train and rate else x


def make_norm(architecture: Architecture, numerics: Numerics, style: LayerStyle) -> nn.Module:
    if style.rms_norm:
        return nn.RMSNorm(architecture.norm_epsilon, dtype=numerics.dtype)
    return nn.LayerNorm(architecture.norm_epsilon, dtype=numerics.dtype, use_bias=style.use_bias)


def make_embedding(rows: int, width: int, deviation: float = 0.02) -> nn.Embed:
    return nn.Embed(rows, width, embedding_init=nn.initializers.normal(deviation))


def make_dense(outputs: int, numerics: Numerics, style: LayerStyle) -> nn.Dense:
    def product(x: Hidden, kernel: Array, *_: object, **__: object) -> Hidden:
        return matmul(x, kernel, numerics)

    return nn.Dense(outputs, use_bias=style.use_bias, dtype=numerics.dtype, dot_general=product)


def matmul(
    x: Float[Array, "tokens inputs"], kernel: Float[Array, "inputs outputs"], numerics: Numerics
) -> Float[Array, "tokens outputs"]:
    return few_rows_matmul(x, kernel) if numerics.few_rows else x @ kernel


class Projection(nn.Module):
    """The parameters of a dense layer, exposed so that several can share one matrix product."""

    inputs: int
    outputs: int
    use_bias: bool
    variance: float = 1.0  # Of the initial outputs, for inputs of variance 1.

    def setup(self) -> None:
        initializer = nn.initializers.variance_scaling(self.variance, "fan_in", "truncated_normal")
        self.kernel = self.param("kernel", initializer, (self.inputs, self.outputs))
        if self.use_bias:
            self.bias = self.param("bias", nn.initializers.zeros, (self.outputs,))


class MultiHeadAttention(Block):
    """The projections around `attention.attend`."""

    style: LayerStyle

    def setup(self) -> None:
        sizes = self.architecture
        projection = functools.partial(
            Projection, sizes.width, sizes.heads * sizes.head_width, self.style.use_bias
        )
        # Either way, the logits start with a deviation of 1.
        self.query = projection(variance=1 if self.style.scale_queries else 1 / sizes.head_width)
        self.key = projection()
        self.value = projection()
        self.out = make_dense(sizes.width, self.numerics, self.style)

    def __call__(
        self, x: Hidden, memory: Hidden | None, mask: Mask, bias: Bias | None, train: bool
    ) -> Hidden:
        """Attends from `x` to `memory`, or to `x` itself if there is none."""
        rows = len(jax.tree.leaves(mask)[0])
        if memory is None:
            queries, keys, values = self._project(x, [self.query, self.key, self.value], rows)
        else:
            (queries,) = self._project(x, [self.query], rows)
            keys, values = self._project(memory, [self.key, self.value], rows)
        return self._attend(queries, keys, values, mask, bias, train)

    def cache_entries(self, x: Hidden, groups: int) -> KeysValues:
        """The keys and values of `x`, in the layout of a cache."""
        (keys,) = self._project(x, [self.key], groups)
        (values,) = self._project(x, [self.value], groups)
        return KeysValues(keys.swapaxes(1, 2), values.swapaxes(1, 2))

    def attend_to_cache(
        self, x: Hidden, cache: KeysValues, mask: Mask, bias: Bias | None
    ) -> Hidden:
        (queries,) = self._project(x, [self.query], len(cache.keys))
        keys = cache.keys.swapaxes(1, 2)
        values = cache.values.swapaxes(1, 2)
        return self._attend(queries, keys, values, mask, bias, train=False)

    def _project(self, x: Hidden, projections: Sequence[Projection], rows: int) -> list[Keys]:
        """Applies each projection, and splits its output into rows and heads."""
        if len(projections) > 1 and not self.numerics.joint_projection:
            return [self._project(x, [projection], rows)[0] for projection in projections]
        dtype = self.numerics.dtype
        kernel = jnp.concatenate([p.kernel.astype(dtype) for p in projections], axis=-1)
        output = matmul(x.astype(dtype), kernel, self.numerics)
        if self.style.use_bias:
            output += jnp.concatenate([p.bias.astype(dtype) for p in projections])
        sizes = self.architecture
        output = output.reshape(rows, -1, len(projections) * sizes.heads, sizes.head_width)
        return jnp.split(output, len(projections), axis=2)

    def _attend(
        self,
        queries: Keys,
        keys: Keys,
        values: Keys,
        mask: Mask | LocalMask,
        bias: Bias | None,
        train: bool,
    ) -> Hidden:
        numerics = self.numerics
        if self.style.scale_queries:
            queries *= self.architecture.head_width**-0.5
        dropout = None
        if train and numerics.attention_dropout:
            dropout = Dropout(self.make_rng("dropout"), numerics.attention_dropout)
        # Initialisation needs only shapes, and its dummy input may not suit a kernel.
        fused = None if self.is_initializing() else numerics.fused_attention
        unfused = numerics.unfused_attention
        output = attend(queries, keys, values, mask, bias, dropout, unfused=unfused, fused=fused)
        rows, length, heads, head_width = output.shape
        return self.out(output.reshape(rows * length, heads * head_width))


class Mlp(Block):
    style: LayerStyle

    def setup(self) -> None:
        sizes = self.architecture
        self.up = make_dense(sizes.mlp_width, self.numerics, self.style)
        self.gate = make_dense(sizes.mlp_width, self.numerics, self.style)
        self.down = Projection(sizes.mlp_width, sizes.width, self.style.use_bias)

    def __call__(self, x: Hidden, train: bool) -> Hidden:
        numerics = self.numerics
        activation = ACTIVATIONS[self.architecture.activation]
        if activation is gelu and numerics.approximate_gelu:
            activation = approximate_gelu

        def finish(up: Hidden, gate: Hidden | None, key: Array | None, kernel: Array) -> Hidden:
            hidden = activation(up) if gate is None else up * activation(gate)
            if key is not None:
                hidden = drop(hidden, key, numerics.dropout)
            return matmul(hidden, kernel, numerics)

        gate = self.gate(x) if self.architecture.gated else None
        has_dropout = train and self.style.mlp_dropout and numerics.dropout
        key = self.make_rng("dropout") if has_dropout else None
        kernel = self.down.kernel.astype(numerics.dtype)
        run = recomputed(finish) if numerics.recompute_activation else finish
        output = run(self.up(x), gate, key, kernel)
        return output + self.down.bias.astype(numerics.dtype) if self.style.use_bias else output


class BaseLayer(Block):
    """Self-attention and an MLP, each a residual branch with a norm. A subclass connects them."""

    style: LayerStyle
    attention_class: ClassVar[type[Any]] = MultiHeadAttention

    def setup(self) -> None:
        settings = (self.architecture, self.numerics, self.style)
        self.attention = self.attention_class(*settings)
        self.attention_norm = make_norm(*settings)
        self.mlp = Mlp(*settings)
        self.mlp_norm = make_norm(*settings)

    def _feed_forward(self, x: Hidden, train: bool) -> Hidden:
        branch = self.mlp(self._branch_input(x, self.mlp_norm), train)
        return self._add_branch(x, branch, self.mlp_norm, train)

    def _branch_input(self, x: Hidden, norm: nn.Module) -> Hidden:
        return norm(x) if self.style.pre_norm else x

    def _add_branch(self, x: Hidden, branch: Hidden, norm: nn.Module, train: bool) -> Hidden:
        x += self.dropout(branch, train)
        return x if self.style.pre_norm else norm(x)


class Layer(BaseLayer):
    """Self-attention, then attention to an encoder's output if there is one, then an MLP."""

    def setup(self) -> None:
        super().setup()
        self.cross_attention = MultiHeadAttention(self.architecture, self.numerics, self.style)
        self.cross_attention_norm = make_norm(self.architecture, self.numerics, self.style)

    def __call__(
        self,
        x: Hidden,
        mask: Mask,
        bias: Bias | None,
        memory: Hidden | None,
        memory_mask: Mask | None,
        train: bool,
    ) -> Hidden:
        # Or the compiler may keep sharded weights still, and move the far larger activations.
        x = nn.with_logical_constraint(x, ("batch", None))
        branch = self._branch_input(x, self.attention_norm)
        branch = self.attention(branch, None, mask, bias, train)
        x = self._add_branch(x, branch, self.attention_norm, train)
        if memory_mask is not None:
            branch = self._branch_input(x, self.cross_attention_norm)
            branch = self.cross_attention(branch, memory, memory_mask, None, train)
            x = self._add_branch(x, branch, self.cross_attention_norm, train)
        return self._feed_forward(x, train)

    def step(
        self,
        x: Float[Array, "groups*t width"],
        past: KeysValues,
        slots: Int[Array, "groups t"],
        mask: Mask,
        bias: Bias | None,
        memory: KeysValues,
        memory_mask: Mask,
    ) -> tuple[Float[Array, "groups*t width"], KeysValues]:
        """Decodes `t` tokens for each group. Returns their output, and `past` with them."""

        def write(old: Array, new: Array) -> Array:
            groups = jnp.arange(len(slots))[:, None]
            return old.at[groups, :, slots].set(
                new.swapaxes(1, 2), mode="drop", unique_indices=True
            )

        branch = self._branch_input(x, self.attention_norm)
        past = jax.tree.map(write, past, self.attention.cache_entries(branch, len(past.keys)))
        branch = self.attention.attend_to_cache(branch, past, mask, bias)
        x = self._add_branch(x, branch, self.attention_norm, train=False)

        branch = self._branch_input(x, self.cross_attention_norm)
        branch = self.cross_attention.attend_to_cache(branch, memory, memory_mask, None)
        x = self._add_branch(x, branch, self.cross_attention_norm, train=False)
        return self._feed_forward(x, train=False), past


def make_layers(
    architecture: Architecture, numerics: Numerics, style: LayerStyle, count: int
) -> list[Layer]:
    # Counting `self`, argument 6 is `train`.
    layer = nn.remat(Layer, static_argnums=(6,)) if numerics.remat else Layer
    return [layer(architecture, numerics, style) for _ in range(count)]


def run_layers(
    layers: Sequence[Layer],
    x: Hidden,
    mask: Mask,
    bias: Bias | None = None,
    memory: Hidden | None = None,
    memory_mask: Mask | None = None,
    *,
    train: bool,
) -> Hidden:
    """Applies the layers from `make_layers` in turn."""
    if train or layers[0].is_initializing():
        for layer in layers:
            x = layer(x, mask, bias, memory, memory_mask, train)
        return x

    # The layers differ only in their weights, so one trace serves them all. Tracing is most of
    # the time that it takes to load a compiled program from the cache.
    unbound = layers[0].clone(parent=None)

    @jax.jit
    def apply(variables: Mapping[str, Any], x: Hidden) -> Hidden:
        return cast(Hidden, unbound.apply(variables, x, mask, bias, memory, memory_mask, False))

    for layer in layers:
        x = apply(layer.variables, x)
    return x
