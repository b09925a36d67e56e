"""The tasks, by their name in a config."""

from ml_collections import ConfigDict

from msmrc_jax.models.architecture import Architecture
from msmrc_jax.tasks.base import Task
from msmrc_jax.tasks.multispan import MultiSpan
from msmrc_jax.tasks.onespan import OneSpan
from msmrc_jax.tasks.reag import Reag
from msmrc_jax.tasks.seq2seq import Seq2Seq
from msmrc_jax.text.tokenizer import Tokenizer

TASKS: dict[str, type[Task]] = {
    "multispan": MultiSpan,
    "onespan": OneSpan,
    "reag": Reag,
    "seq2seq": Seq2Seq,
}


def build_task(config: ConfigDict, architecture: Architecture, tokenizer: Tokenizer) -> Task:
    return TASKS[config.task](config, architecture, tokenizer)
