"""The tasks, by their name in a config's `task`."""

import inspect
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.config.answering import GeneratorDecoding, ModelSpec, SpanDecoding, fields_from
from msmrc_jax.config.source import knows_styles
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.plugins import Registry, source_fingerprint
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.features import Featurizer, RankerFeaturizer
from msmrc_jax.tasks.generators.compose import ReagComposer
from msmrc_jax.tasks.generators.features import ReagFeaturizer
from msmrc_jax.tasks.generators.model import ReagModel, Seq2SeqModel
from msmrc_jax.tasks.losses import EXTRA_LOSSES, WORD_LOSSES, extra_loss_weights
from msmrc_jax.tasks.model import Model
from msmrc_jax.tasks.ordered.compose import OrderedComposer
from msmrc_jax.tasks.ordered.features import OrderedFeaturizer
from msmrc_jax.tasks.ordered.model import OrderedModel
from msmrc_jax.tasks.spans.compose import ExtractiveComposer, MultiSpanComposer, OneSpanComposer
from msmrc_jax.tasks.spans.composers import COMPOSERS
from msmrc_jax.tasks.spans.features import ExtractiveFeaturizer, MultiSpanFeaturizer
from msmrc_jax.tasks.spans.model import ExtractiveModel, MultiSpanModel, OneSpanModel
from msmrc_jax.tasks.task import Task, TaskParts
from msmrc_jax.text.tokenizer import Tokenizer

BUILT_IN = {
    "multispan": TaskParts(MultiSpanFeaturizer, MultiSpanModel, MultiSpanComposer),
    "onespan": TaskParts(ExtractiveFeaturizer, OneSpanModel, OneSpanComposer),
    "ordered": TaskParts(OrderedFeaturizer, OrderedModel, OrderedComposer),
    "reag": TaskParts(ReagFeaturizer, ReagModel, ReagComposer, generative=True, needs_decoder=True),
    "seq2seq": TaskParts(ReagFeaturizer, Seq2SeqModel, ReagComposer, generative=True),
}
TASKS = Registry("task", "task", BUILT_IN)
# Ranks passages, and reads none.
CROSS_ENCODER = TaskParts(RankerFeaturizer, ExtractiveModel, ExtractiveComposer)


def task_parts(name: str) -> TaskParts:
    """Returns the classes of a registered task, which a new task can reuse or subclass."""
    return TASKS[name]


def register_task(
    name: str,
    *,
    featurizer: type[Featurizer],
    model: type[Model],
    composer: type[Composer],
    generative: bool = False,
    needs_decoder: bool = False,
) -> None:
    """Adds a task that a config can name as its `task`. The arguments are those of `TaskParts`."""
    for part, base in ((featurizer, Featurizer), (model, Model), (composer, Composer)):
        if not (inspect.isclass(part) and issubclass(part, base)):
            raise InputError(f"task {name!r} needs a subclass of {base.__name__}, not {part!r}")
        if missing := sorted(part.__abstractmethods__):
            raise InputError(f"task {name!r}: {part.__name__} must define {', '.join(missing)}")
    # Taken now, since the file may be edited while the process runs.
    fingerprint = source_fingerprint(featurizer.__mro__)
    TASKS.add(name, TaskParts(featurizer, model, composer, generative, needs_decoder, fingerprint))


def check_names(config: ConfigDict) -> None:
    """Refuses a config that can't be trained because its task, composer or a loss is unknown."""
    TASKS.require(config.task)
    COMPOSERS.require(config.decode.composer)
    for name in extra_loss_weights(config):
        EXTRA_LOSSES.require(name)
    word_losses = dict.fromkeys([*WORD_LOSSES, *EXTRA_LOSSES])
    Registry("loss", "loss.word", word_losses).require(config.loss.word)


def build_task(
    config: ConfigDict, architecture: Architecture, tokenizer: Tokenizer, planned_device: Any = None
) -> Task:
    """Sets up the task that a config trains."""
    parts = TASKS[config.task]
    can_learn_null = parts.needs_decoder if parts.generative else config.loss.boundary_weight
    if config.model.null_answer == "yes" and not can_learn_null:
        raise InputError(
            "model.null_answer needs a span reader with a pointer, whose loss.boundary_weight is"
            " above 0, or a T5 or BART; set it to no"
        )
    settings = fields_from(config, ModelSpec)
    spec = ModelSpec(architecture, parts.generative, knows_styles(config), **settings)
    decoding_class = GeneratorDecoding if parts.generative else SpanDecoding
    decoding = decoding_class(**fields_from(config, decoding_class))
    backend = config.model.attention_backend
    return Task(parts, spec, decoding, tokenizer, config, backend, planned_device)
