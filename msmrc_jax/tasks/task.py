"""A task's three parts, set up for one config and backbone."""

import dataclasses
import functools
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.devices.numerics import choose_numerics
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.families import FAMILIES, family_of
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.features import Featurizer
from msmrc_jax.tasks.model import Model
from msmrc_jax.text.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class TaskParts:
    """The classes that make a task.

    Attributes:
        generative: Whether it writes its answers, and does not only copy spans.
        needs_decoder: Whether its backbone is an encoder-decoder, and not an encoder.
    """

    featurizer: type[Featurizer]
    model: type[Model]
    composer: type[Composer]
    generative: bool = False
    needs_decoder: bool = False


class Task:
    """Holds a `featurizer`, a `model` and a `composer`, which share a config and a tokenizer.

    `planned_device` is a device to compile the model for, in place of this process's own.
    `featurizer_fingerprint` changes with a plugin featurizer's source, and is otherwise empty.
    """

    def __init__(
        self,
        parts: TaskParts,
        config: ConfigDict,
        architecture: Architecture,
        tokenizer: Tokenizer,
        planned_device: Any = None,
        featurizer_fingerprint: str = "",
    ) -> None:
        _check_backbone(parts, config, architecture, tokenizer)
        self.config = config
        self.architecture = architecture
        self.tokenizer = tokenizer
        self.planned_device = planned_device
        self.featurizer_fingerprint = featurizer_fingerprint
        self.generative = parts.generative
        prompt = family_of(architecture).prompt
        self.featurizer = parts.featurizer(config, architecture, tokenizer, prompt)
        self.composer = parts.composer(config, architecture, tokenizer)
        self._model_class = parts.model

    @functools.cached_property
    def model(self) -> Model:
        """Made on first use, which checks the devices' kernels: all processes do that together."""
        numerics = choose_numerics(self.config, self.architecture, self.planned_device)
        return self._model_class(self.config, self.architecture, self.tokenizer, numerics)


def _check_backbone(
    parts: TaskParts, config: ConfigDict, architecture: Architecture, tokenizer: Tokenizer
) -> None:
    """Refuses a backbone that does not suit the task, the config or the tokenizer."""
    model = config.model
    if architecture.generative != parts.needs_decoder:
        suitable = [
            name for name, family in FAMILIES.items() if family.has_decoder == parts.needs_decoder
        ]
        raise InputError(
            f"task {config.task!r} needs a {' or '.join(suitable)} backbone, but"
            f" {model.backbone} is a {architecture.family}; change task or model.backbone"
        )
    if model.null_answer == "yes" and (parts.generative or not config.loss.boundary_weight):
        raise InputError(
            "model.null_answer needs a span reader with a pointer, whose loss.boundary_weight is"
            " above 0; set it to no"
        )
    if model.max_length > architecture.max_length:
        raise InputError(
            f"model.max_length is {model.max_length}, but {model.backbone} has only"
            f" {architecture.max_length} positions; lower it"
        )
    if tokenizer.size > architecture.vocab_size:
        raise InputError(
            f"{model.backbone}: the tokenizer has {tokenizer.size} ids but the model only"
            f" {architecture.vocab_size}; use the tokenizer that the model was trained with"
        )
