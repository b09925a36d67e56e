"""An encoder-decoder, with a head on the encoder that marks the rationale."""

import functools
from collections.abc import Mapping
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from msmrc_jax.config.answering import GeneratorDecoding
from msmrc_jax.models.generator import Generator, Searcher, build_generator
from msmrc_jax.models.heads import TokenHead, binary_cross_entropy, cross_entropy
from msmrc_jax.models.search import Rules
from msmrc_jax.tasks.generators.features import NULL_WORD
from msmrc_jax.tasks.losses import ForwardPass, Loss, extra_loss, plugin_word_loss
from msmrc_jax.tasks.model import Coefficients, DeviceBatch, Model, Params, dummy_inputs
from msmrc_jax.tasks.spans.model import apply_head, boundary_loss, encoder_inputs, word_errors


class ReagModel(Model):
    """Its loss is generation + beta * rationale. With beta always 0 it has no rationale head."""

    scheduled: ClassVar[Mapping[str, str]] = {"rationale": "beta"}
    decoding: GeneratorDecoding

    @functools.cached_property
    def generator(self) -> Generator:
        return build_generator(self.architecture, self.numerics)

    def init(self, key: Array) -> Params:
        params = {"backbone": self.generator.init(key, *dummy_inputs())["params"]}
        loss = self.config.loss
        if not loss.beta_start and not loss.beta_end:
            return params
        width = self.architecture.width
        vector = jnp.zeros((1, width))
        variables = TokenHead(1, hidden=width).init(jax.random.fold_in(key, 1), vector)
        params["rationale"] = variables["params"]
        if loss.rationale_boundary_weight:
            variables = TokenHead(2, hidden=width).init(jax.random.fold_in(key, 2), vector)
            params["pointer"] = variables["params"]
        if self.spec.rationale_feedback:
            # At 0, the decoder starts with the memory that it was pretrained on.
            params["feedback"] = {"vector": jnp.zeros(width)}
        return params

    def forward(self, params: Params, batch: DeviceBatch, key: Array) -> ForwardPass:
        hidden = self._apply("encode", params, jax.random.fold_in(key, 0), *encoder_inputs(batch))
        logits = _head_logits(params, hidden)
        # The decoder attends to all the rows of a group, laid end to end. With fusion, those are
        # the passages of one question.
        groups = len(batch["target_owners"])
        memory = _memory(params, batch, hidden, logits).reshape(groups, -1, hidden.shape[-1])
        memory_owners = batch["owners"].reshape(groups, -1)
        logits["vocabulary"] = self._apply(
            "decode",
            params,
            jax.random.fold_in(key, 1),
            memory,
            memory_owners,
            batch["target_inputs"],
            batch["target_positions"],
            batch["target_owners"],
        )
        return ForwardPass(params, batch, hidden, logits)

    def task_losses(self, forward: ForwardPass) -> dict[str, Loss]:
        batch = forward.batch
        errors = cross_entropy(forward.logits["vocabulary"], batch["target_tokens"])
        losses = {"generation": Loss.weighted(errors, batch["target_weights"])}
        if "rationale" in forward.logits:
            losses["rationale"] = self._rationale_loss(forward)
        if "pointer" in forward.logits:
            losses["boundary"] = boundary_loss(forward.logits["pointer"], batch)
        return losses

    def task_coefficients(self, progress: Float[Array, ""]) -> Coefficients:
        settings = self.config.loss
        beta = settings.beta_start + (settings.beta_end - settings.beta_start) * progress
        boundary = beta * settings.rationale_boundary_weight
        return {"generation": 1.0, "rationale": beta, "boundary": boundary}

    def predict(self, params: Params, batch: DeviceBatch) -> dict[str, dict[str, Array]]:
        hidden = self._apply("encode", params, None, *encoder_inputs(batch))
        logits = _head_logits(params, hidden)
        return {"token": {"memory": _memory(params, batch, hidden, logits), **logits}}

    def searcher(self) -> Searcher:
        settings = self.decoding
        end_id = self.tokenizer.pair_frame().after[-1]
        null_ids = self.tokenizer.encode(NULL_WORD, mid_text=True).ids[
            : self.spec.max_answer_length
        ]
        rules = Rules(
            self.architecture.decoder_prefix,
            end_id,
            settings.beams,
            self.spec.max_answer_length,
            settings.length_penalty,
            settings.early_stopping,
            wants_all=settings.prefer_supported,
            null_ids=() if self.spec.null_answer == "no" else tuple(null_ids.tolist()),
        )
        return Searcher(self.generator, rules, self.tokenizer.size)

    def _rationale_loss(self, forward: ForwardPass) -> Loss:
        settings = self.config.loss
        batch = forward.batch
        logits = forward.logits["rationale"][..., 0]
        weights = batch["rationale_weights"]
        if settings.rationale == "token_mean":
            return Loss.weighted(binary_cross_entropy(logits, batch["rationale"]), weights)
        if name := plugin_word_loss(self.config):
            loss = extra_loss(name, forward)
            return Loss(settings.word_weight * loss.total, loss.weight)
        errors = settings.word_weight * word_errors(logits, batch["rationale"], settings.word)
        # A question's weights sum to 1, so this is a sum over its tokens and a mean over questions.
        return Loss(jnp.sum(errors * (weights > 0)), weights.sum())

    def _apply(self, method: str, params: Params, key: Array | None, *inputs: Array) -> Array:
        """Calls the generator's "encode" or "decode". Without a key, dropout is off."""
        output = self.generator.apply(
            {"params": self.generator_params(params)},
            *inputs,
            train=key is not None,
            rngs=None if key is None else {"dropout": key},
            method=method,
        )
        return cast(Array, output)


class Seq2SeqModel(ReagModel):
    """Only the encoder is pretrained, so the decoder's parameters stand beside "backbone"."""

    def init(self, key: Array) -> Params:
        params = super().init(key)
        generator = dict(params.pop("backbone"))
        encoder = generator.pop("encoder")
        return {"backbone": encoder, **generator, **params}

    def generator_params(self, params: Params) -> Params:
        return {
            "encoder": params["backbone"],
            "decoder": params["decoder"],
            "lm_head": params["lm_head"],
        }


def _head_logits(params: Params, hidden: Float[Array, "rows length width"]) -> dict[str, Array]:
    heads = [name for name in ("rationale", "pointer") if name in params]
    return {name: apply_head(params[name], hidden) for name in heads}


def _memory(
    params: Params,
    batch: DeviceBatch,
    hidden: Float[Array, "rows length width"],
    logits: Mapping[str, Array],
) -> Float[Array, "rows length width"]:
    """What the decoder attends to.

    Keys are linear in the memory, so feedback gives each attention head a learned bias toward the
    rationale. The generation loss does not reach the scores, which therefore stay probabilities.
    """
    if "feedback" not in params:
        return hidden
    scores = jax.nn.sigmoid(jax.lax.stop_gradient(logits["rationale"]))
    scores *= batch["in_passage"][..., None]
    return hidden + (scores * params["feedback"]["vector"]).astype(hidden.dtype)
