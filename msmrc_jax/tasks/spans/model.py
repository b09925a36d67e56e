"""An encoder with heads, and their losses: word scores, a pointer, relevance and yes/no."""

import functools
from typing import ClassVar, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.dataset.supervision import Counts
from msmrc_jax.models.attention.inputs import MASKED
from msmrc_jax.models.families import family_of
from msmrc_jax.models.heads import TokenHead, binary_cross_entropy, cross_entropy
from msmrc_jax.models.products import float32_einsum
from msmrc_jax.tasks.losses import ForwardPass, Loss, extra_loss, plugin_word_loss
from msmrc_jax.tasks.model import Coefficients, DeviceBatch, Model, Params, dummy_inputs
from msmrc_jax.tasks.spans.features import YES_NO_COUNT


class Head(NamedTuple):
    """The sizes of a head on the encoder. With `hidden` above 0, it has a second dense layer."""

    outputs: int
    hidden: int = 0


class ExtractiveModel(Model):
    """An encoder with heads, and every head's loss.

    Its own heads rank passages and say yes or no. Subclasses add those that find spans.
    """

    # These heads read one vector for each sequence. The others read every token.
    sequence_heads: ClassVar[tuple[str, ...]] = ("relevance", "yes_no")

    @functools.cached_property
    def encoder(self) -> nn.Module:
        return family_of(self.architecture).module(self.architecture, self.numerics)

    def heads(self) -> dict[str, Head]:
        """Returns the heads to train, by the name of their parameters and logits."""
        settings = self.config.model
        width = self.architecture.width
        heads = {}
        if settings.relevance_head:
            heads["relevance"] = Head(1, hidden=width if settings.relevance_hidden_layer else 0)
        if settings.yes_no_head:
            heads["yes_no"] = Head(3, hidden=width)
        return heads

    def init(self, key: Array) -> Params:
        params = {"backbone": self.encoder.init(key, *dummy_inputs())["params"]}
        vector = jnp.zeros((1, self.architecture.width))
        for index, (name, head) in enumerate(self.heads().items()):
            module = TokenHead(head.outputs, head.hidden)
            params[name] = module.init(jax.random.fold_in(key, index), vector)["params"]
        return params

    def forward(self, params: Params, batch: DeviceBatch, key: Array | None = None) -> ForwardPass:
        """Runs the encoder, and each head that `params` has. Without a key, dropout is off."""
        hidden = self.encoder.apply(
            {"params": params["backbone"]},
            *encoder_inputs(batch),
            train=key is not None,
            rngs=None if key is None else {"dropout": key},
        )
        hidden = cast(Array, hidden)
        # In a joint row any token may open a passage, so the heads read them all.
        is_joint = self.spec.joint_passages
        pooled = hidden if is_joint else _pooled(hidden, batch, self.architecture.pooling)
        pooler_activation = family_of(self.architecture).pooler_activation
        logits = {}
        for name, head_params in params.items():
            if name in self.sequence_heads:
                logits[name] = apply_head(head_params, pooled, pooler_activation)
            elif name != "backbone":
                logits[name] = apply_head(head_params, hidden)
        return ForwardPass(params, batch, hidden, logits)

    def task_losses(self, forward: ForwardPass) -> dict[str, Loss]:
        batch = forward.batch
        logits = forward.logits
        losses = {}
        if "words" in logits and (name := plugin_word_loss(self.config)):
            losses["word"] = extra_loss(name, forward)
        elif "words" in logits:
            errors = word_errors(
                logits["words"][..., 0], batch["word_labels"], self.config.loss.word
            )
            # Summed within a passage, and averaged over passages.
            losses["word"] = Loss(jnp.sum(errors * batch["word_mask"]), batch["span_weight"].sum())
        if "pointer" in logits:
            losses["boundary"] = boundary_loss(logits["pointer"], batch)
        if "teacher_margins" in batch:
            losses["null_anchor"] = _null_anchor_loss(logits["pointer"], batch)
        if "relevance" in logits:
            relevance = logits["relevance"][..., 0]
            errors = binary_cross_entropy(relevance, batch["relevant"])
            losses["relevance"] = Loss.weighted(errors, batch["relevance_weight"])
            if "teacher_relevance" in batch:
                errors = (relevance - batch["teacher_relevance"]) ** 2
                losses["anchor"] = Loss.weighted(errors, batch["relevance_weight"])
        if "yes_no" in logits:
            errors = cross_entropy(logits["yes_no"], batch["answer_kind"])
            losses["yes_no"] = Loss.weighted(errors, batch["kind_weight"])
        return losses

    def task_coefficients(self, progress: Float[Array, ""]) -> Coefficients:
        settings = self.config.loss
        return {
            "word": settings.word_weight,
            "boundary": settings.boundary_weight,
            "relevance": settings.relevance_weight,
            "anchor": settings.anchor_weight,
            "null_anchor": settings.null_anchor_weight,
            "yes_no": settings.yes_no_weight,
        }

    def predict(self, params: Params, batch: DeviceBatch) -> dict[str, dict[str, Array]]:
        outputs: dict[str, dict[str, Array]] = {"token": {}, "slot": {}}
        slot_heads = () if self.spec.joint_passages else self.sequence_heads
        for name, logits in self.forward(params, batch).logits.items():
            outputs["slot" if name in slot_heads else "token"][name] = logits
        return outputs

    def heads_without_labels(self, counts: Counts) -> list[str]:
        needed = {"relevance": "negative passages", "yes_no": YES_NO_COUNT}
        return [head for head, count_name in needed.items() if not counts[count_name]]

    def teacher_params(self, initial: Params) -> Params | None:
        """The starting model is kept, so that training stays near its ranking and its refusals."""
        weights = {"relevance": self.config.loss.anchor_weight}
        if self.spec.null_answer == "yes":
            weights["pointer"] = self.config.loss.null_anchor_weight
        heads = [name for name in self.heads() if name in initial and weights.get(name)]
        return {name: initial[name] for name in ("backbone", *heads)} if heads else None

    def add_distillation_targets(self, teacher: Params, batch: DeviceBatch) -> DeviceBatch:
        logits = self.forward(teacher, batch).logits
        targets = {}
        if "relevance" in logits:
            targets["teacher_relevance"] = logits["relevance"][..., 0]
        if "pointer" in logits:
            targets["teacher_margins"] = _null_margins(logits["pointer"], batch)
        return {**batch, **targets}


class OneSpanModel(ExtractiveModel):
    """Adds a two-layer pointer to the span's start and end."""

    def heads(self) -> dict[str, Head]:
        return {"pointer": Head(2, hidden=self.architecture.width)} | super().heads()


class MultiSpanModel(ExtractiveModel):
    """Adds a score for each word, and a pointer as an auxiliary task."""

    def heads(self) -> dict[str, Head]:
        heads = {"words": Head(1)}
        if self.config.loss.boundary_weight:
            heads["pointer"] = Head(2)
        return heads | super().heads()


def encoder_inputs(batch: DeviceBatch) -> tuple[Array, Array, Array, Array]:
    return batch["tokens"], batch["types"], batch["positions"], batch["segments"]


def apply_head(
    params: Params, x: Float[Array, "*batch width"], activation: str = "relu"
) -> Float[Array, "*batch outputs"]:
    """Applies a head whose sizes are read from `params`: a public checkpoint's may not be ours."""
    hidden = params["hidden"]["bias"].size if "hidden" in params else 0
    has_norm = "norm" in params
    activation = "gelu" if has_norm else activation
    head = TokenHead(params["out"]["bias"].size, hidden, activation, has_norm)
    return cast(Array, head.apply({"params": params}, x))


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
    is_candidate = can_point_at | (batch["positions"] == 0)[..., None]
    in_softmax = _in_sequence(batch)[..., None] & is_candidate[:, None]
    masked_logits = jnp.where(in_softmax, logits[:, None], MASKED)
    log_normalizers = jax.nn.logsumexp(masked_logits, axis=2)

    # Targets count from the start of their sequence, and logits from the start of the row.
    places = targets + batch["first_tokens"][..., None]
    return log_normalizers - jnp.take_along_axis(logits, places, axis=1)


def _null_anchor_loss(logits: Float[Array, "rows length 2"], batch: DeviceBatch) -> Loss:
    """The squared distance from the starting model's margins, wherever their sign was right."""
    targets = batch["teacher_margins"]
    was_right = (targets > 0) == (batch["start"] > 0)
    errors = jnp.where(was_right, _null_margins(logits, batch) - targets, 0) ** 2
    return Loss.weighted(errors, batch["boundary_weight"])


def _null_margins(
    logits: Float[Array, "rows length 2"], batch: DeviceBatch
) -> Float[Array, "rows slots"]:
    """The log odds that a sequence's start and end lie in its passage, and not on "no answer"."""
    in_passage = _in_sequence(batch) & (batch["in_passage"] > 0)[:, None]
    spans = jax.nn.logsumexp(jnp.where(in_passage[..., None], logits[:, None], MASKED), axis=2)
    null = jnp.take_along_axis(logits, batch["first_tokens"][..., None], axis=1)
    return jnp.where(in_passage.any(-1), (spans - null).sum(-1), 0)


def _pooled(
    hidden: Float[Array, "rows length width"], batch: DeviceBatch, pooling: str
) -> Float[Array, "rows slots width"]:
    """Each sequence's first vector, or the mean of its vectors."""
    if pooling != "mean":
        return jnp.take_along_axis(hidden, batch["first_tokens"][..., None], axis=1)
    in_sequence = _in_sequence(batch)
    lengths = jnp.maximum(in_sequence.sum(-1, keepdims=True), 1)
    totals = float32_einsum("rsl,rlw->rsw", in_sequence.astype(hidden.dtype), hidden)
    return (totals / lengths).astype(hidden.dtype)


def _in_sequence(batch: DeviceBatch) -> Bool[Array, "rows slots length"]:
    segment_ids = jnp.arange(1, batch["first_tokens"].shape[1] + 1)
    return batch["segments"][:, None, :] == segment_ids[:, None]
