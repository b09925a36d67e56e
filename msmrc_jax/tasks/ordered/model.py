"""The multi-span reader's heads, and a pointer for each span of the answer in turn."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from msmrc_jax.tasks.losses import ForwardPass, Loss
from msmrc_jax.tasks.model import Coefficients, DeviceBatch
from msmrc_jax.tasks.spans.model import Head, MultiSpanModel, pointer_errors


class OrderedModel(MultiSpanModel):
    """The head "spans" gives the logits of the first span's start and end, then the second's..."""

    def heads(self) -> dict[str, Head]:
        return super().heads() | {"spans": Head(2 * self.config.model.max_spans)}

    def task_losses(self, forward: ForwardPass) -> dict[str, Loss]:
        order = _order_loss(forward.logits["spans"], forward.batch)
        return super().task_losses(forward) | {"order": order}

    def task_coefficients(self, progress: Float[Array, ""]) -> Coefficients:
        return {**super().task_coefficients(progress), "order": 1.0}


def _order_loss(logits: Float[Array, "rows length 2*spans"], batch: DeviceBatch) -> Loss:
    """The cross-entropies of an answer's spans and of stopping, summed within an answer.

    As in decoding, a span can't take a token of an earlier one.
    """
    spans = logits.shape[-1] // 2
    names = [f"{side}_{number}" for number in range(spans) for side in ("start", "end")]
    targets = jnp.stack([batch[name] for name in names], axis=-1)
    earlier_spans = jnp.arange(spans).repeat(2)
    span_number = batch["span_number"][..., None]
    is_taken = (span_number > 0) & (span_number <= earlier_spans)
    is_text = (batch["in_question"] + batch["in_passage"])[..., None] > 0
    errors = pointer_errors(logits, targets, is_text & ~is_taken, batch)

    count = batch["span_count"][..., None]
    is_taught = (count > 0) & (earlier_spans <= count)
    return Loss(jnp.where(is_taught, errors, 0).sum() / 2, (count > 0).sum(dtype=jnp.float32))
