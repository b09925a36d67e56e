"""The multi-span reader's heads, and a pointer for each span of the answer in turn."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from msmrc_jax.models.heads import cross_entropy
from msmrc_jax.tasks.losses import ForwardPass, Loss
from msmrc_jax.tasks.model import Coefficients, DeviceBatch
from msmrc_jax.tasks.ordered.sentences import PHRASES
from msmrc_jax.tasks.spans.model import Head, MultiSpanModel, pointer_errors

_LINK_WIDTH = 64


class OrderedModel(MultiSpanModel):
    """Adds these heads, each with outputs for every token.

    | Head | Outputs |
    |---|---|
    | spans | The logits of the first span's start and end, then the second's, and so on |
    | links | A query and two keys. A span's last token asks where the next starts and ends |
    | added | Logits of the phrase to add after a span that ends here, and before one that starts |
    """

    def heads(self) -> dict[str, Head]:
        heads = super().heads() | {"spans": Head(2 * self.config.model.max_spans)}
        if self.config.model.adds_words:
            heads["links"] = Head(3 * _LINK_WIDTH)
            heads["added"] = Head(2 * len(PHRASES), hidden=self.architecture.width)
        return heads

    def task_losses(self, forward: ForwardPass) -> dict[str, Loss]:
        losses = super().task_losses(forward)
        logits = forward.logits["spans"]
        batch = forward.batch
        spans = self.config.model.max_spans
        if self.config.model.adds_words:
            starts = _places(batch, "start", spans)
            ends = _places(batch, "end", spans)
            # The first span follows the sequence's first token.
            previous_ends = jnp.concatenate([batch["first_tokens"][..., None], ends[..., :-1]], -1)
            logits += _link_logits(forward.logits["links"], previous_ends, batch)
            losses["added"] = _added_loss(forward.logits["added"], previous_ends, starts, batch)
        return losses | {"order": _order_loss(logits, batch)}

    def task_coefficients(self, progress: Float[Array, ""]) -> Coefficients:
        return {**super().task_coefficients(progress), "order": 1.0, "added": 1.0}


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


def _link_logits(
    links: Float[Array, "rows length 3*link"],
    previous_ends: Int[Array, "rows slots spans"],
    batch: DeviceBatch,
) -> Float[Array, "rows length 2*spans"]:
    """What the end of the span before adds to each pointer's logits."""
    rows, length, _ = links.shape
    vectors = links.reshape(rows, length, 3, _LINK_WIDTH)
    queries = _at(vectors[:, :, 0], previous_ends)
    own_slot = jnp.maximum(batch["segments"] - 1, 0)
    own_queries = jnp.take_along_axis(queries, own_slot[..., None, None], axis=1)
    logits = jnp.einsum("rlnd,rlkd->rlnk", own_queries, vectors[:, :, 1:]) / _LINK_WIDTH**0.5
    return logits.reshape(rows, length, -1)


def _added_loss(
    logits: Float[Array, "rows length 2*phrases"],
    previous_ends: Int[Array, "rows slots spans"],
    starts: Int[Array, "rows slots spans"],
    batch: DeviceBatch,
) -> Loss:
    """The cross-entropies of the phrases before an answer's spans, summed within an answer."""
    spans = starts.shape[-1]
    after, before = jnp.split(logits, 2, axis=-1)
    targets = jnp.stack([batch[f"added_{number}"] for number in range(spans)], axis=-1)
    errors = cross_entropy(_at(after, previous_ends) + _at(before, starts), targets)
    count = batch["span_count"][..., None]
    total = jnp.where(jnp.arange(spans) < count, errors, 0).sum()
    return Loss(total, (count > 0).sum(dtype=jnp.float32))


def _places(batch: DeviceBatch, side: str, spans: int) -> Int[Array, "rows slots spans"]:
    """Where each span starts or ends, counted from the start of the row."""
    places = jnp.stack([batch[f"{side}_{number}"] for number in range(spans)], axis=-1)
    return places + batch["first_tokens"][..., None]


def _at(
    values: Float[Array, "rows length width"], places: Int[Array, "rows slots spans"]
) -> Float[Array, "rows slots spans width"]:
    return values[jnp.arange(len(values))[:, None, None], places]
