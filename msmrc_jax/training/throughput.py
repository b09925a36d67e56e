"""How much useful work a step does, and what share of the hardware's peak that is."""

from collections.abc import Mapping

import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from msmrc_jax.devices.chips import chip_named
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.tasks.model import DeviceBatch
from msmrc_jax.tasks.task import Task
from msmrc_jax.training.optimizer import frozen_layers

Count = Float[Array, ""]

# A backward pass costs two forward passes.
_PASSES = 3


def work_done(task: Task, batch: DeviceBatch) -> dict[str, Count]:
    """A batch's real tokens, and the FLOPs that they need. docs/scale.md gives the formula."""
    sizes = task.architecture
    tokens, pairs = _tokens_and_pairs(batch["segments"], batch["positions"])
    if sizes.local_reach:
        # The pairs that attend to each other become a mean over local and global layers.
        within_reach = 2 * jnp.minimum(batch["positions"], sizes.local_reach) + 1
        local_pairs = jnp.sum(within_reach * (batch["segments"] > 0), dtype=jnp.float32)
        global_share = len(range(0, sizes.layers, sizes.global_every)) / sizes.layers
        pairs = global_share * pairs + (1 - global_share) * local_pairs
    token_slots = batch["segments"].size
    # A frozen layer has no backward pass.
    layer_passes = _PASSES * sizes.layers - (_PASSES - 1) * frozen_layers(task)
    multiplications = layer_passes * _layer_cost(sizes, tokens, pairs)
    if "target_owners" in batch:
        target_tokens, cost = _decoder_cost(sizes, batch, tokens)
        multiplications += _PASSES * cost
        tokens += target_tokens
        token_slots += batch["target_owners"].size
    return {
        "tokens": tokens,
        "model_flops": 2 * multiplications,
        "padding_share": 1 - tokens / token_slots,
    }


def with_rates(
    means: Mapping[str, float], steps_per_second: float, task: Task, mesh: Mesh
) -> dict[str, float]:
    """A log line: the means of some steps' metrics, with their work turned into rates."""
    train = task.config.train
    line = dict(means)
    line["questions_per_second"] = train.batch_size * steps_per_second
    line["tokens_per_second"] = line.pop("tokens") * steps_per_second
    line["model_tflops"] = line.pop("model_flops") * steps_per_second / 1e12
    chip = chip_named(mesh.devices.flat[0].device_kind)
    if peak := train.peak_tflops or (chip and chip.peak_tflops):
        line["mfu"] = line["model_tflops"] / (peak * mesh.size)
    return line


def _layer_cost(sizes: Architecture, tokens: Count, pairs: Count) -> Count:
    """The multiplications in one forward pass of self-attention and an MLP."""
    all_heads = sizes.heads * sizes.head_width
    mlp_matrices = 3 if sizes.gated else 2
    weights = float(4 * sizes.width * all_heads + mlp_matrices * sizes.width * sizes.mlp_width)
    return weights * tokens + 2 * all_heads * pairs


def _decoder_cost(sizes: Architecture, batch: DeviceBatch, inputs: Count) -> tuple[Count, Count]:
    """The number of target tokens, and the multiplications in the decoder's forward pass."""
    segments = batch["target_owners"]
    targets, pairs = _tokens_and_pairs(segments, batch["target_positions"])
    memory_segments = batch["owners"].reshape(len(segments), 1, -1)
    attends = (segments[:, :, None] == memory_segments) & (segments[:, :, None] > 0)
    pairs += jnp.sum(attends, dtype=jnp.float32)
    projection = float(sizes.width * sizes.heads * sizes.head_width)
    cross_projections = 2 * projection * (targets + inputs)
    layers = sizes.decoder_layers * (_layer_cost(sizes, targets, pairs) + cross_projections)
    # An encoder with no decoder of its own gets an LSTM, which has nine square matrices.
    lstm = 0 if sizes.generative else 9 * sizes.width**2
    return targets, layers + float(sizes.width * sizes.vocab_size + lstm) * targets


def _tokens_and_pairs(
    segments: Int[Array, "rows length"], positions: Int[Array, "rows length"]
) -> tuple[Count, Count]:
    """The sum of the sequences' lengths, and the sum of their squares."""
    is_real = (segments > 0).astype(jnp.float32)
    # n² = 1 + 3 + 5 + ... + (2n - 1).
    return is_real.sum(), jnp.sum(is_real * (2 * positions + 1))
