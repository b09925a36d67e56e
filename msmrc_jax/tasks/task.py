"""A task's three parts, set up for one model."""

import dataclasses
import functools
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.config.answering import Decoding, ModelSpec
from msmrc_jax.devices import numerics
from msmrc_jax.devices.platforms import platform_of, prefers_onnx
from msmrc_jax.errors import InputError
from msmrc_jax.models.families import FAMILIES, family_of
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.features import Featurizer
from msmrc_jax.tasks.generators.model import ReagModel
from msmrc_jax.tasks.model import Model
from msmrc_jax.text.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class TaskParts:
    """The classes that make a task.

    Attributes:
        generative: Whether it writes its answers, and does not only copy spans.
        needs_decoder: Whether its backbone is an encoder-decoder, and not an encoder.
        fingerprint: Changes with the source of a plugin's featurizer, and is otherwise empty.
    """

    featurizer: type[Featurizer]
    model: type[Model]
    composer: type[Composer]
    generative: bool = False
    needs_decoder: bool = False
    fingerprint: str = ""


@dataclasses.dataclass(eq=False)
class Task:
    """Holds a `featurizer`, a `model` and a `composer`.

    Only a task that is trained has a `config`. `planned_device` is a device to compile the model
    for, in place of this process's own.
    """

    parts: TaskParts
    spec: ModelSpec
    decoding: Decoding
    tokenizer: Tokenizer
    config: ConfigDict = dataclasses.field(default_factory=ConfigDict)
    attention_backend: str = "auto"
    planned_device: Any = None

    def __post_init__(self) -> None:
        _check_backbone(self.parts, self.spec, self.tokenizer)
        self.architecture = self.spec.architecture
        part = (self.spec, self.decoding, self.tokenizer, self.config)
        self.featurizer = self.parts.featurizer(*part)
        self.featurizer.family_prompt = family_of(self.architecture).prompt
        self.composer = self.parts.composer(*part)

    @functools.cached_property
    def model(self) -> Model:
        """Made on first use, which checks the devices' kernels: all processes do that together."""
        deterministic = bool(self.config) and self.config.train.deterministic
        chosen = numerics.choose_numerics(
            self.spec, self.attention_backend, self.planned_device, deterministic
        )
        if self.config:
            chosen = numerics.for_training(chosen, self.config)
        part = (self.spec, self.decoding, self.tokenizer, self.config)
        return self.parts.model(*part, numerics=chosen)

    @property
    def suits_onnx_generator(self) -> bool:
        """A plugin's model may compute something else than the graphs do."""
        return self.parts.model is ReagModel

    @functools.cached_property
    def engine(self) -> str:
        """`decode.engine`, where `auto` is the fastest installed one that changes no answer."""
        if self.decoding.engine != "auto":
            return self.decoding.engine
        suits = self.suits_onnx_generator and self.model.numerics.dtype == "float32"
        return "onnx" if suits and prefers_onnx() else "jax"

    def describe(self) -> str:
        """How the model is computed, in a few words for the log."""
        dtype = self.model.numerics.dtype
        if not self.config and self.engine != "jax":
            return f"with the CPU's engine {self.engine}"
        if not platform_of(self.planned_device).fused_attention:
            return f"in {dtype}"
        reason = self.why_unfused()
        attention = f"unfused attention, since {reason}" if reason else "fused attention"
        return f"in {dtype}, with {attention}"

    def why_unfused(self) -> str | None:
        """Why attention does not run in a fused kernel, or None if it does."""
        backend = self.attention_backend
        return numerics.why_unfused(self.spec, self.model.numerics, backend, self.planned_device)


def _check_backbone(parts: TaskParts, spec: ModelSpec, tokenizer: Tokenizer) -> None:
    """Refuses a backbone that does not suit the task, the lengths or the tokenizer."""
    architecture = spec.architecture
    if architecture.generative != parts.needs_decoder:
        suitable = [
            name for name, family in FAMILIES.items() if family.has_decoder == parts.needs_decoder
        ]
        raise InputError(
            f"task {spec.task!r} needs a {' or '.join(suitable)} backbone, but this one is a"
            f" {architecture.family}; change task or model.backbone"
        )
    if spec.max_length > architecture.max_length:
        raise InputError(
            f"model.max_length is {spec.max_length}, but the backbone has only"
            f" {architecture.max_length} positions; lower it"
        )
    if tokenizer.size > architecture.vocab_size:
        raise InputError(
            f"the tokenizer has {tokenizer.size} ids but the backbone only"
            f" {architecture.vocab_size}; use the tokenizer that the model was trained with"
        )
