"""An encoder-decoder, with a head on the encoder that marks the rationale."""

import functools
from collections.abc import Mapping
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from msmrc_jax.models.generator import Generator, Searcher, build_generator
from msmrc_jax.models.heads import TokenHead
from msmrc_jax.models.losses import binary_cross_entropy, cross_entropy
from msmrc_jax.models.search import Rules
from msmrc_jax.tasks.losses import ForwardPass, Loss
from msmrc_jax.tasks.model import (
    Coefficients,
    DeviceBatch,
    Model,
    Params,
    apply_head,
    dummy_inputs,
    encoder_inputs,
)


class ReagModel(Model):
    """Its loss is generation + beta * rationale. With beta always 0 it has no rationale head."""

    scheduled: ClassVar[Mapping[str, str]] = {"rationale": "beta"}

    @functools.cached_property
    def generator(self) -> Generator:
        return build_generator(self.architecture, self.numerics)

    def init(self, key: Array) -> Params:
        params = {"backbone": self.generator.init(key, *dummy_inputs())["params"]}
        if self.config.loss.beta_start or self.config.loss.beta_end:
            width = self.architecture.width
            head = TokenHead(1, hidden=width)
            variables = head.init(jax.random.fold_in(key, 1), jnp.zeros((1, width)))
            params["rationale"] = variables["params"]
        return params

    def forward(self, params: Params, batch: DeviceBatch, key: Array) -> ForwardPass:
        hidden = self._apply("encode", params, jax.random.fold_in(key, 0), *encoder_inputs(batch))
        # The decoder attends to all the rows of a group, laid end to end. With fusion, those are
        # the passages of one question.
        groups = len(batch["target_owners"])
        memory = hidden.reshape(groups, -1, hidden.shape[-1])
        memory_owners = batch["owners"].reshape(groups, -1)
        vocabulary_logits = self._apply(
            "decode",
            params,
            jax.random.fold_in(key, 1),
            memory,
            memory_owners,
            batch["target_inputs"],
            batch["target_positions"],
            batch["target_owners"],
        )
        logits = {"vocabulary": vocabulary_logits}
        if "rationale" in params:
            logits["rationale"] = apply_head(params["rationale"], hidden)
        return ForwardPass(params, batch, hidden, logits)

    def task_losses(self, forward: ForwardPass) -> dict[str, Loss]:
        batch = forward.batch
        errors = cross_entropy(forward.logits["vocabulary"], batch["target_tokens"])
        losses = {"generation": Loss.weighted(errors, batch["target_weights"])}
        if "rationale" in forward.logits:
            errors = binary_cross_entropy(forward.logits["rationale"][..., 0], batch["rationale"])
            losses["rationale"] = Loss.weighted(errors, batch["rationale_weights"])
        return losses

    def task_coefficients(self, progress: Float[Array, ""]) -> Coefficients:
        settings = self.config.loss
        beta = settings.beta_start + (settings.beta_end - settings.beta_start) * progress
        return {"generation": 1.0, "rationale": beta}

    def predict(self, params: Params, batch: DeviceBatch) -> dict[str, dict[str, Array]]:
        hidden = self._apply("encode", params, None, *encoder_inputs(batch))
        outputs = {"memory": hidden}
        if "rationale" in params:
            outputs["rationale"] = apply_head(params["rationale"], hidden)[..., 0]
        return {"token": outputs}

    def searcher(self) -> Searcher:
        settings = self.config.decode
        end_id = self.tokenizer.pair_frame().after[-1]
        rules = Rules(
            self.architecture.decoder_prefix,
            end_id,
            settings.beams,
            self.config.model.max_answer_length,
            settings.length_penalty,
            settings.early_stopping,
        )
        return Searcher(self.generator, rules, self.tokenizer.size)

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
