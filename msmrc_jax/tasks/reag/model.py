"""An encoder-decoder, with a head on the encoder that marks the rationale."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from msmrc_jax.models import losses
from msmrc_jax.models.generator import Decoder, Generator, build_generator
from msmrc_jax.models.heads import TokenHead
from msmrc_jax.models.search import Rules
from msmrc_jax.tasks.model import (
    DeviceBatch,
    Loss,
    Model,
    Params,
    apply_head,
    dummy_inputs,
    encoder_inputs,
)


class ReagModel(Model):
    scheduled: ClassVar[Mapping[str, str]] = {"rationale": "beta"}

    @functools.cached_property
    def generator(self) -> Generator:
        return build_generator(self.architecture, self.numerics)

    def init(self, key: Array) -> Params:
        params = {"backbone": self.generator.init(key, *dummy_inputs())["params"]}
        if self.config.loss.beta_start or self.config.loss.beta_end:
            width = self.architecture.width
            head = TokenHead(1, width).init(jax.random.fold_in(key, 1), jnp.zeros((1, width)))
            params["rationale"] = head["params"]
        return params

    def loss(self, params: Params, batch: DeviceBatch, key: Array) -> dict[str, Loss]:
        def apply(method: str, stream: int, *inputs: Array) -> Any:
            rngs = {"dropout": jax.random.fold_in(key, stream)}
            variables = {"params": self.generator_params(params)}
            return self.generator.apply(variables, *inputs, train=True, rngs=rngs, method=method)

        hidden = apply("encode", 0, *encoder_inputs(batch))
        targets = [batch[f"target_{name}"] for name in ("inputs", "positions", "owners")]
        logits = apply("decode", 1, *_memory(hidden, batch), *targets)
        errors = losses.cross_entropy(logits, batch["target_tokens"])
        terms = {"generation": Loss.weighted(errors, batch["target_weights"])}
        if "rationale" in params:
            scores = apply_head(params["rationale"], hidden)[..., 0]
            errors = losses.binary_cross_entropy(scores, batch["rationale"])
            terms["rationale"] = Loss.weighted(errors, batch["rationale_weights"])
        return terms

    def coefficients(self, progress: Float[Array, ""]) -> Mapping[str, Float[Array, ""] | float]:
        start, end = self.config.loss.beta_start, self.config.loss.beta_end
        return {"generation": 1.0, "rationale": start + (end - start) * progress}

    def predict(self, params: Params, batch: DeviceBatch) -> dict[str, dict[str, Array]]:
        encode: Any = functools.partial(self.generator.apply, method="encode")
        hidden = encode({"params": self.generator_params(params)}, *encoder_inputs(batch))
        tokens = {"memory": hidden}
        if "rationale" in params:
            tokens["rationale"] = apply_head(params["rationale"], hidden)[..., 0]
        return {"token": tokens}

    def decoder(self) -> Decoder:
        decode, limit = self.config.decode, self.config.model.max_answer_length
        search = decode.beams, limit, decode.length_penalty, decode.early_stopping
        rules = Rules(
            self.architecture.decoder_prefix, self.tokenizer.pair_frame().after[-1], *search
        )
        return Decoder(self.generator, rules, self.tokenizer.size)


def _memory(
    hidden: Float[Array, "rows length width"], batch: DeviceBatch
) -> tuple[Float[Array, "groups memory width"], Array]:
    """All rows of a group, end to end: with fusion, every passage of one question."""
    groups = len(batch["target_owners"])
    return hidden.reshape(groups, -1, hidden.shape[-1]), batch["owners"].reshape(groups, -1)
