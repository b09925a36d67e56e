"""The losses that teach where a span lies, for the span readers and for a rationale."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.models.attention.inputs import MASKED
from msmrc_jax.models.losses import binary_cross_entropy
from msmrc_jax.tasks.losses import Loss
from msmrc_jax.tasks.model import DeviceBatch


def word_errors(
    logits: Float[Array, "rows length"], labels: Int[Array, "rows length"], kind: str
) -> Float[Array, "rows length"]:
    """The error of each token's score. `kind` is a value of `loss.word`."""
    if kind == "squared":
        return (jax.nn.sigmoid(logits) - labels) ** 2
    return binary_cross_entropy(logits, labels)


def boundary_loss(logits: Float[Array, "rows length 2"], batch: DeviceBatch) -> Loss:
    """The mean of the cross-entropies of the span's start and of its end."""
    targets = jnp.stack([batch["start"], batch["end"]], -1)
    errors = pointer_errors(logits, targets, batch["in_passage"][..., None] > 0, batch)
    return Loss.weighted(errors.mean(-1), batch["boundary_weight"])


def pointer_errors(
    logits: Float[Array, "rows length pointers"],
    targets: Int[Array, "rows slots pointers"],
    can_point_at: Bool[Array, "rows length #pointers"],
    batch: DeviceBatch,
) -> Float[Array, "rows slots pointers"]:
    """The cross-entropy of each pointer in each of the sequences that are packed into a row.

    A sequence's softmax is over the tokens that it `can_point_at`, and over its first token, which
    stands for "not here".
    """
    slots = batch["first_tokens"].shape[1]
    segment_ids = jnp.arange(1, slots + 1)
    in_sequence = batch["segments"][:, None, :] == segment_ids[:, None]  # [rows, slots, length]
    is_candidate = can_point_at | (batch["positions"] == 0)[..., None]
    in_softmax = in_sequence[..., None] & is_candidate[:, None]
    masked_logits = jnp.where(in_softmax, logits[:, None], MASKED)
    log_normalizers = jax.nn.logsumexp(masked_logits, axis=2)

    # Targets count from the start of their sequence, and logits from the start of the row.
    places = targets + batch["first_tokens"][..., None]
    return log_normalizers - jnp.take_along_axis(logits, places, axis=1)
