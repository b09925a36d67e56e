"""Run folders that hold settings and figures, but no weights."""

from msmrc_jax.artifacts.metadata import Metadata, TrainingRecord, write_metadata
from msmrc_jax.config.loading import flatten
from msmrc_jax.models.families import architecture_from_config
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.text.tokenizer import Tokenizer


def write_run(folder, config, family="bert"):
    """Returns the settings that an evaluation of the run would keep."""
    architecture = architecture_from_config({"model_type": family})
    task = build_task(config, architecture, Tokenizer.placeholder())
    record = TrainingRecord(flatten(config), chosen=[], data={}, finished=True)
    metadata = Metadata(spec=task.spec, decoding=task.decoding, training=record)
    write_metadata(folder, metadata)
    return metadata.settings()
