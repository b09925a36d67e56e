"""A task's middle part: its parameters, losses and prediction, as pure functions of a batch."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from msmrc_jax.dataset.supervision import Counts
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Numerics
from msmrc_jax.models.generator import Searcher
from msmrc_jax.tasks.features import TaskPart
from msmrc_jax.tasks.losses import ForwardPass, Loss, extra_loss, extra_loss_weights

# "backbone", and one entry for each head.
Params = dict[str, Any]
DeviceBatch = Mapping[str, Array]
# What each mean loss is multiplied by.
Coefficients = Mapping[str, Float[Array, ""] | float]


class Model(TaskPart, abc.ABC):
    """The part of a task that runs on the devices. Its methods are traced by `jax.jit`.

    A subclass defines `init`, `forward`, `task_losses`, `task_coefficients` and `predict`. Training
    calls `loss` and `coefficients`, which add the config's `loss.extra` to the task's own.
    """

    # For each loss whose coefficient changes during training, the name that it is logged under.
    scheduled: ClassVar[Mapping[str, str]] = {}

    def __init__(self, *part: Any, numerics: Numerics) -> None:
        super().__init__(*part)
        self.numerics = numerics

    @abc.abstractmethod
    def init(self, key: Array) -> Params:
        """Returns random parameters. Training keeps those that the backbone's checkpoint lacks."""

    @abc.abstractmethod
    def forward(self, params: Params, batch: DeviceBatch, key: Array) -> ForwardPass:
        """Runs the model on a labelled batch. `key` is for dropout."""

    @abc.abstractmethod
    def task_losses(self, forward: ForwardPass) -> dict[str, Loss]:
        """Returns each of the task's own losses, by name."""

    @abc.abstractmethod
    def task_coefficients(self, progress: Float[Array, ""]) -> Coefficients:
        """Returns what each of those is multiplied by, as `progress` goes from 0 to 1."""

    @abc.abstractmethod
    def predict(self, params: Params, batch: DeviceBatch) -> dict[str, dict[str, Array]]:
        """Returns the named arrays that the composer needs.

        Those under "token" are [rows, length, ...]. Those under "slot" are [rows, slots, ...], with
        one slot for each of the sequences that are packed into a row.
        """

    def loss(self, params: Params, batch: DeviceBatch, key: Array) -> dict[str, Loss]:
        """Returns every loss of a labelled batch, by name."""
        forward = self.forward(params, batch, key)
        losses = self.task_losses(forward)
        for name in extra_loss_weights(self.config):
            if name in losses:
                raise InputError(f"task {self.spec.task!r} has a loss {name!r} of its own")
            losses[name] = extra_loss(name, forward)
        return losses

    def coefficients(self, progress: Float[Array, ""]) -> Coefficients:
        """Returns the coefficient of every loss."""
        return {**self.task_coefficients(progress), **extra_loss_weights(self.config)}

    def searcher(self) -> Searcher | None:
        """Returns a generator's search, or None for a task that generates nothing.

        The search reads the "memory" that `predict` gives for each token. Its result joins the
        outputs of the question's first row.
        """
        return None

    def generator_params(self, params: Params) -> Params:
        """Returns the parameters of the model that `searcher` searches with."""
        return params["backbone"]

    def teacher_params(self, initial: Params) -> Params | None:
        """Returns the starting parameters that `add_distillation_targets` needs, if any."""
        return None

    def add_distillation_targets(self, teacher: Params, batch: DeviceBatch) -> DeviceBatch:
        """Returns the batch, with the labels that come from the starting model."""
        return batch

    def heads_without_labels(self, counts: Counts) -> list[str]:
        """Names the heads that have nothing to learn from data with these labelling counts."""
        return []


def dummy_inputs() -> tuple[Array, ...]:
    """Returns inputs with which to initialise an encoder."""
    return (jnp.zeros((1, 8), jnp.int32),) * 4
