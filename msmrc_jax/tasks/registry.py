"""The methods, by their name in a config's `task`."""

from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.tasks.extractive.compose import ExtractiveComposer
from msmrc_jax.tasks.extractive.features import ExtractiveFeaturizer
from msmrc_jax.tasks.extractive.model import ExtractiveModel
from msmrc_jax.tasks.multispan.compose import MultiSpanComposer
from msmrc_jax.tasks.multispan.features import MultiSpanFeaturizer
from msmrc_jax.tasks.multispan.model import MultiSpanModel
from msmrc_jax.tasks.onespan.compose import OneSpanComposer
from msmrc_jax.tasks.onespan.model import OneSpanModel
from msmrc_jax.tasks.reag.compose import ReagComposer
from msmrc_jax.tasks.reag.features import ReagFeaturizer
from msmrc_jax.tasks.reag.model import ReagModel
from msmrc_jax.tasks.seq2seq.model import Seq2SeqModel
from msmrc_jax.tasks.task import Method, Task
from msmrc_jax.text.tokenizer import Tokenizer

TASKS: dict[str, Method] = {
    "multispan": Method(MultiSpanFeaturizer, MultiSpanModel, MultiSpanComposer),
    "onespan": Method(ExtractiveFeaturizer, OneSpanModel, OneSpanComposer),
    "reag": Method(ReagFeaturizer, ReagModel, ReagComposer, generative=True, needs_decoder=True),
    "seq2seq": Method(ReagFeaturizer, Seq2SeqModel, ReagComposer, generative=True),
}
# Ranks passages, and reads none.
CROSS_ENCODER = Method(ExtractiveFeaturizer, ExtractiveModel, ExtractiveComposer)


def build_task(
    config: ConfigDict, architecture: Architecture, tokenizer: Tokenizer, planned_device: Any = None
) -> Task:
    if config.task not in TASKS:
        raise InputError(f"task must be one of {', '.join(TASKS)}, not {config.task!r}")
    return Task(TASKS[config.task], config, architecture, tokenizer, planned_device)
