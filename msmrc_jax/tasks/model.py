"""A task's middle part: its parameters, loss and prediction, as pure functions of a batch."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, cast

import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.generator import Decoder
from msmrc_jax.models.heads import TokenHead
from msmrc_jax.tasks.features import Counts
from msmrc_jax.text.tokenizer import Tokenizer

# "backbone", and one entry for each head.
Params = dict[str, Any]
DeviceBatch = Mapping[str, Array]


class Loss(NamedTuple):
    """A loss as a sum and its weight, so that hosts and microbatches add up exactly."""

    total: Float[Array, ""]
    weight: Float[Array, ""]

    @classmethod
    def weighted(cls, errors: Float[Array, "*shape"], weights: Float[Array, "*shape"]) -> "Loss":
        return cls(jnp.sum(errors * weights), weights.sum())


class Model(abc.ABC):
    """The part of a task that runs on the devices."""

    # Losses whose coefficient changes during training, and the name that it is logged under.
    scheduled: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self,
        config: ConfigDict,
        architecture: Architecture,
        tokenizer: Tokenizer,
        numerics: Numerics,
    ) -> None:
        self.config = config
        self.architecture = architecture
        self.tokenizer = tokenizer
        self.numerics = numerics

    @abc.abstractmethod
    def init(self, key: Array) -> Params:
        """Random parameters. Training keeps those that the backbone's checkpoint lacks."""

    @abc.abstractmethod
    def loss(self, params: Params, batch: DeviceBatch, key: Array) -> dict[str, Loss]:
        """Each loss of a labelled batch, by name. `key` is for dropout."""

    @abc.abstractmethod
    def coefficients(self, progress: Float[Array, ""]) -> Mapping[str, Float[Array, ""] | float]:
        """What each mean loss is multiplied by, as training goes from 0 to 1."""

    @abc.abstractmethod
    def predict(self, params: Params, batch: DeviceBatch) -> dict[str, dict[str, Array]]:
        """Named arrays: under "token" those for each token, under "slot" for each sequence."""

    def decoder(self) -> Decoder | None:
        """A generator's search.

        It reads the "memory" that `predict` gives for each token, and its result joins the outputs
        of the question's first row.
        """
        return None

    def generator_params(self, params: Params) -> Params:
        """The parameters of the decoder's model."""
        return params["backbone"]

    def teacher_params(self, initial: Params) -> Params | None:
        """The starting parameters that `add_distillation_targets` needs, if any."""
        return None

    def add_distillation_targets(self, teacher: Params, batch: DeviceBatch) -> DeviceBatch:
        """The batch, with the labels that come from the starting model."""
        return batch

    def heads_without_labels(self, counts: Counts) -> list[str]:
        """The heads that the prepared data gives nothing to learn from."""
        return []


def encoder_inputs(batch: DeviceBatch) -> tuple[Array, Array, Array, Array]:
    return batch["tokens"], batch["types"], batch["positions"], batch["segments"]


def dummy_inputs() -> tuple[Array, ...]:
    """An encoder's inputs, for `init`."""
    return (jnp.zeros((1, 8), jnp.int32),) * 4


def apply_head(
    params: Params, x: Float[Array, "*batch width"], activation: str = "relu"
) -> Float[Array, "*batch outputs"]:
    """Sizes come from the parameters: a public checkpoint's head may be shallower than ours."""
    hidden = params["hidden"]["bias"].size if "hidden" in params else 0
    head = TokenHead(params["out"]["bias"].size, hidden, activation)
    return cast(Array, head.apply({"params": params}, x))
