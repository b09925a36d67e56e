"""The tasks, by their name in a config's `task`."""

import inspect
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.plugins import Registry, source_fingerprint
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.extractive.compose import ExtractiveComposer
from msmrc_jax.tasks.extractive.features import ExtractiveFeaturizer, RankerFeaturizer
from msmrc_jax.tasks.extractive.model import ExtractiveModel
from msmrc_jax.tasks.features import Featurizer
from msmrc_jax.tasks.losses import EXTRA_LOSSES, extra_loss_weights
from msmrc_jax.tasks.model import Model
from msmrc_jax.tasks.multispan.compose import MultiSpanComposer
from msmrc_jax.tasks.multispan.composers import COMPOSERS
from msmrc_jax.tasks.multispan.features import MultiSpanFeaturizer
from msmrc_jax.tasks.multispan.model import MultiSpanModel
from msmrc_jax.tasks.onespan.compose import OneSpanComposer
from msmrc_jax.tasks.onespan.model import OneSpanModel
from msmrc_jax.tasks.ordered.compose import OrderedComposer
from msmrc_jax.tasks.ordered.features import OrderedFeaturizer
from msmrc_jax.tasks.ordered.model import OrderedModel
from msmrc_jax.tasks.reag.compose import ReagComposer
from msmrc_jax.tasks.reag.features import ReagFeaturizer
from msmrc_jax.tasks.reag.model import ReagModel
from msmrc_jax.tasks.seq2seq.model import Seq2SeqModel
from msmrc_jax.tasks.task import Task, TaskParts
from msmrc_jax.text.tokenizer import Tokenizer

_BUILT_IN = {
    "multispan": TaskParts(MultiSpanFeaturizer, MultiSpanModel, MultiSpanComposer),
    "onespan": TaskParts(ExtractiveFeaturizer, OneSpanModel, OneSpanComposer),
    "ordered": TaskParts(OrderedFeaturizer, OrderedModel, OrderedComposer),
    "reag": TaskParts(ReagFeaturizer, ReagModel, ReagComposer, generative=True, needs_decoder=True),
    "seq2seq": TaskParts(ReagFeaturizer, Seq2SeqModel, ReagComposer, generative=True),
}
TASKS = Registry("task", "task", _BUILT_IN)
# Ranks passages, and reads none.
CROSS_ENCODER = TaskParts(RankerFeaturizer, ExtractiveModel, ExtractiveComposer)

# Taken when a task is registered, since its file may be edited while the process runs.
_featurizer_fingerprints: dict[str, str] = {}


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
    TASKS.add(name, TaskParts(featurizer, model, composer, generative, needs_decoder))
    _featurizer_fingerprints[name] = source_fingerprint(featurizer.__mro__)


def check_names(config: ConfigDict) -> None:
    """Refuses a config that can't be trained because its task, composer or a loss is unknown."""
    TASKS.require(config.task)
    COMPOSERS.require(config.decode.composer)
    for name in extra_loss_weights(config):
        EXTRA_LOSSES.require(name)


def build_task(
    config: ConfigDict, architecture: Architecture, tokenizer: Tokenizer, planned_device: Any = None
) -> Task:
    """Sets up the config's task. Its extra losses need be registered only if it is trained."""
    parts = TASKS[config.task]
    COMPOSERS.require(config.decode.composer)
    fingerprint = _featurizer_fingerprints.get(config.task, "")
    return Task(parts, config, architecture, tokenizer, planned_device, fingerprint)
