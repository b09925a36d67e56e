"""What a loss is given and returns, and the extra losses that plugins add to any task."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from msmrc_jax.errors import InputError
from msmrc_jax.plugins import Registry, check_name

# The built-in tasks log their own losses under these names.
_TASK_LOSSES = (
    *("word", "boundary", "relevance", "anchor", "null_anchor", "yes_no"),
    *("order", "added", "generation", "rationale"),
)
WORD_LOSSES = ("squared", "cross_entropy")


class Loss(NamedTuple):
    """A loss as a sum and its weight. Training minimises `total / weight`.

    Both add up over hosts and microbatches, so the mean is the same however a batch is cut. For
    that, `weight` must be a sum over the batch's rows that does not depend on the parameters.
    """

    total: Float[Array, ""]
    weight: Float[Array, ""]

    @classmethod
    def weighted(cls, errors: Float[Array, "*shape"], weights: Float[Array, "*shape"]) -> "Loss":
        """The weighted mean of `errors`. Give padding a weight of 0."""
        errors, weights = jnp.broadcast_arrays(errors, weights)
        weights = weights.astype(jnp.float32)
        return cls(jnp.sum(errors * weights), weights.sum())


@dataclasses.dataclass(frozen=True)
class ForwardPass:
    """A training step's inputs and outputs, from which its losses are computed.

    Attributes:
        params: The model's parameters: "backbone", and one entry for each head.
        batch: The packed rows and their labels, by name.
        hidden: The encoder's output.
        logits: The output of each head, by its name.
    """

    params: Mapping[str, Any]
    batch: Mapping[str, Array]
    hidden: Float[Array, "rows length width"]
    logits: Mapping[str, Array]


LossFunction = Callable[[ForwardPass], Loss]

EXTRA_LOSSES = Registry[LossFunction]("loss", "each name in loss.extra", built_in={})


def register_loss(name: str) -> Callable[[LossFunction], LossFunction]:
    """Returns a decorator for a function from a `ForwardPass` to a `Loss`.

    A config adds that loss to its task's own with `loss.extra = ["NAME=WEIGHT"]`. Its mean is
    logged as `NAME_loss`. With `loss.word = "NAME"` it replaces the loss on word scores.
    """
    check_name("loss", name)
    if name in _TASK_LOSSES + WORD_LOSSES:
        raise InputError(f"{name!r} is a built-in loss; choose another name")

    def register(function: LossFunction) -> LossFunction:
        EXTRA_LOSSES.add(name, function)
        return function

    return register


def plugin_word_loss(config: ConfigDict) -> str | None:
    """Returns the name of the registered loss that stands in for the word loss, if any."""
    return None if config.loss.word in WORD_LOSSES else config.loss.word


def extra_loss_weights(config: ConfigDict) -> dict[str, float]:
    """Returns the weight of each loss that `loss.extra` names."""
    pairs = (pair.split("=") for pair in config.loss.extra)
    return {name.strip(): float(weight) for name, weight in pairs}


def extra_loss(name: str, forward: ForwardPass) -> Loss:
    """Computes a registered loss, and explains the mistakes that a new one is likely to make."""
    function = EXTRA_LOSSES[name]
    try:
        loss = function(forward)
    except KeyError as error:
        raise InputError(
            f"the loss {name!r} asks for {error}. This task's logits are"
            f" {', '.join(forward.logits)}, and its batch has {', '.join(sorted(forward.batch))}"
        ) from error
    if not isinstance(loss, Loss) or jnp.ndim(loss.total) or jnp.ndim(loss.weight):
        raise InputError(
            f"the loss {name!r} must return a Loss of two scalars, such as"
            " Loss.weighted(errors, weights)"
        )
    return Loss(jnp.asarray(loss.total, jnp.float32), jnp.asarray(loss.weight, jnp.float32))
