"""An encoder with heads: word scores, a pointer, relevance and yes/no."""

import functools
from collections.abc import Mapping
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from msmrc_jax.models import losses
from msmrc_jax.models.attention.inputs import MASKED
from msmrc_jax.models.families import family_of
from msmrc_jax.models.heads import TokenHead
from msmrc_jax.tasks.extractive.labels import YES_NO_COUNT
from msmrc_jax.tasks.features import Counts
from msmrc_jax.tasks.model import (
    DeviceBatch,
    Loss,
    Model,
    Params,
    apply_head,
    dummy_inputs,
    encoder_inputs,
)

# These read a sequence's first token; the others read every token.
_SEQUENCE_HEADS: tuple[str, ...] = ("relevance", "yes_no")


class ExtractiveModel(Model):
    """Subclasses add the heads that read a passage."""

    @functools.cached_property
    def encoder(self) -> nn.Module:
        return family_of(self.architecture).module(self.architecture, self.numerics)

    def heads(self) -> dict[str, TokenHead]:
        heads = {}
        if self.config.model.relevance_head:
            heads["relevance"] = TokenHead(1, self.architecture.width)
        if self.config.model.yes_no_head:
            heads["yes_no"] = TokenHead(3, self.architecture.width)
        return heads

    def init(self, key: Array) -> Params:
        params = {"backbone": self.encoder.init(key, *dummy_inputs())["params"]}
        vector = jnp.zeros((1, self.architecture.width))
        for index, (name, head) in enumerate(self.heads().items()):
            params[name] = head.init(jax.random.fold_in(key, index), vector)["params"]
        return params

    def heads_without_labels(self, counts: Counts) -> list[str]:
        needed = {"relevance": "negative passages", "yes_no": YES_NO_COUNT}
        return [head for head, count_name in needed.items() if not counts[count_name]]

    def teacher_params(self, initial: Params) -> Params | None:
        """A starting model that can rank keeps the relevance head near its own scores."""
        both_rank = self.config.model.relevance_head and "relevance" in initial
        if both_rank and self.config.loss.anchor_weight:
            return {name: initial[name] for name in ("backbone", "relevance")}
        return None

    def add_distillation_targets(self, teacher: Params, batch: DeviceBatch) -> DeviceBatch:
        return {**batch, "anchor_relevance": self.logits(teacher, batch)["relevance"][..., 0]}

    def loss(self, params: Params, batch: DeviceBatch, key: Array) -> dict[str, Loss]:
        logits = self.logits(params, batch, key)
        terms = {}
        if "words" in logits:
            terms["word"] = self._word_loss(logits["words"][..., 0], batch)
        if "pointer" in logits:
            terms["boundary"] = _boundary_loss(logits["pointer"], batch)
        if "relevance" in logits:
            relevance = logits["relevance"][..., 0]
            errors = losses.binary_cross_entropy(relevance, batch["relevant"])
            terms["relevance"] = Loss.weighted(errors, batch["relevance_weight"])
            if "anchor_relevance" in batch:
                errors = (relevance - batch["anchor_relevance"]) ** 2
                terms["anchor"] = Loss.weighted(errors, batch["relevance_weight"])
        if "yes_no" in logits:
            errors = losses.cross_entropy(logits["yes_no"], batch["answer_kind"])
            terms["yes_no"] = Loss.weighted(errors, batch["kind_weight"])
        return terms

    def coefficients(self, progress: Float[Array, ""]) -> Mapping[str, float]:
        names = ("word", "boundary", "relevance", "anchor")
        return {name: self.config.loss[f"{name}_weight"] for name in names} | {"yes_no": 1.0}

    def predict(self, params: Params, batch: DeviceBatch) -> dict[str, dict[str, Array]]:
        logits = self.logits(params, batch)
        per_sequence = {name: logits.pop(name) for name in _SEQUENCE_HEADS if name in logits}
        return {"token": logits, "slot": per_sequence}

    def logits(
        self, params: Params, batch: DeviceBatch, key: Array | None = None
    ) -> dict[str, Float[Array, "rows tokens_or_slots outputs"]]:
        """The outputs of the heads that `params` has. With a key, dropout is on."""
        hidden = self.encoder.apply(
            {"params": params["backbone"]},
            *encoder_inputs(batch),
            train=key is not None,
            rngs=None if key is None else {"dropout": key},
        )
        hidden = cast(Array, hidden)
        first_tokens = jnp.take_along_axis(hidden, batch["first_tokens"][..., None], axis=1)
        pooler_activation = family_of(self.architecture).pooler_activation
        logits = {}
        for name, head in params.items():
            if name in _SEQUENCE_HEADS:
                logits[name] = apply_head(head, first_tokens, pooler_activation)
            elif name != "backbone":
                logits[name] = apply_head(head, hidden)
        return logits

    def _word_loss(self, logits: Float[Array, "rows length"], batch: DeviceBatch) -> Loss:
        """Summed within a passage, and averaged over passages."""
        if self.config.loss.word == "squared":
            errors = (jax.nn.sigmoid(logits) - batch["word_labels"]) ** 2
        else:
            errors = losses.binary_cross_entropy(logits, batch["word_labels"])
        return Loss(jnp.sum(errors * batch["word_mask"]), batch["span_weight"].sum())


def _boundary_loss(logits: Float[Array, "rows length 2"], batch: DeviceBatch) -> Loss:
    """Cross-entropy of start and end. A sequence's first token stands for "not in this window"."""
    segment_ids = jnp.arange(batch["first_tokens"].shape[1]) + 1
    is_candidate = (batch["in_passage"] > 0) | (batch["positions"] == 0)
    # A row holds several sequences, and each has a softmax over its own tokens.
    in_softmax = (batch["segments"][:, None] == segment_ids[:, None]) & is_candidate[:, None]
    log_totals = jax.nn.logsumexp(jnp.where(in_softmax[..., None], logits[:, None], MASKED), axis=2)
    targets = jnp.stack([batch["start"], batch["end"]], -1) + batch["first_tokens"][..., None]
    errors = log_totals - jnp.take_along_axis(logits, targets, axis=1)
    return Loss.weighted(errors.mean(-1), batch["boundary_weight"])
