"""How much useful work a step does, and how much of the hardware's peak that is."""

from collections.abc import Mapping

import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float

from msmrc_jax.devices.chips import chip_of
from msmrc_jax.tasks.base import DeviceBatch, Task
from msmrc_jax.training.optimizer import frozen_layers

Count = Float[Array, ""]


def work_done(task: Task, batch: DeviceBatch) -> dict[str, Count]:
    """Real tokens, and the FLOPs that they need. docs/scale.md gives the formula."""
    a = task.architecture
    inner = a.heads * a.head_width
    projection = float(a.width * inner)
    layer = 4 * projection + (2 + a.gated) * a.width * a.mlp_width
    tokens, pairs = _tokens_and_pairs(batch["segments"], batch["positions"])
    # A backward pass costs two forward passes, and a frozen layer has none.
    passes = 3 * a.layers - 2 * frozen_layers(task)
    products, size = passes * (layer * tokens + 2 * inner * pairs), batch["segments"].size
    if "target_owners" in batch:
        owners = batch["target_owners"]
        targets, target_pairs = _tokens_and_pairs(owners, batch["target_positions"])
        seen = owners[:, :, None] == batch["owners"].reshape(len(owners), 1, -1)
        target_pairs += jnp.sum(seen & (owners[:, :, None] > 0), dtype=jnp.float32)
        each = layer * targets + 2 * projection * (targets + tokens) + 2 * inner * target_pairs
        lstm = 0 if a.generative else 9 * a.width
        products += 3 * (a.decoder_layers * each + float(a.width * (a.vocab_size + lstm)) * targets)
        tokens, size = tokens + targets, size + owners.size
    return {"tokens": tokens, "model_flops": 2 * products, "padding_share": 1 - tokens / size}


def with_rates(
    means: Mapping[str, float], steps_per_second: float, task: Task, mesh: Mesh
) -> dict[str, float]:
    """A log line: the means of some steps' metrics, with their work turned into rates."""
    line, train = dict(means), task.config.train
    line["questions_per_second"] = train.batch_size * steps_per_second
    line["tokens_per_second"] = line.pop("tokens") * steps_per_second
    line["model_tflops"] = line.pop("model_flops") * steps_per_second / 1e12
    chip = chip_of(mesh.devices.flat[0])
    if peak := train.peak_tflops or (chip and chip.peak_tflops):
        line["mfu"] = line["model_tflops"] / (peak * mesh.size)
    return line


def _tokens_and_pairs(segments: Array, positions: Array) -> tuple[Count, Count]:
    """The sum of the sequences' lengths, and that of their squares: 1 + 3 + 5 + ..."""
    real = (segments > 0).astype(jnp.float32)
    return real.sum(), jnp.sum(real * (2 * positions + 1))
