"""`msmrc.json`: all that a run or an export says about its model, weights and tokenizer apart."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import Annotated, Any

import pydantic
from ml_collections import ConfigDict

from msmrc_jax import atomic
from msmrc_jax.artifacts import migrate
from msmrc_jax.artifacts.damage import reporting_damage
from msmrc_jax.artifacts.hub import METADATA_FILE, RANKER_PREFIX
from msmrc_jax.config.answering import Calibration, Decoding, ModelSpec, as_config_values
from msmrc_jax.config.keys import KEYS
from msmrc_jax.config.loading import resolve
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.registry import TASKS

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3
# A downloaded model must not point outside its own folder.
_RankerFolder = Annotated[str, pydantic.Field(pattern=rf"^{RANKER_PREFIX}\w+$")]


@dataclasses.dataclass(frozen=True)
class TrainingRecord:
    """How a model was trained. Resuming and fine-tuning read it, and answering never does."""

    config: dict[str, Any]  # Every key's value, by its dotted name.
    chosen: list[str]  # The keys that were given. The others took a default, or were inherited.
    data: dict[str, list[str]]  # The fingerprints of `data.train` and `data.dev`.
    finished: bool = False
    backbone_checksum: str | None = None  # Of the weights that it started from.
    # Whether T5's last encoder norm is frozen with its layers, and so has no optimiser state.
    freezes_final_norm: bool = False
    selects_by: str = "overall_rouge_l"  # The dev figure that its checkpoints are ranked by.

    def as_config(self, overrides: dict[str, Any] | None = None) -> ConfigDict:
        chosen = {name: self.config[name] for name in self.chosen}
        return resolve(chosen | (overrides or {}), defaults=self.config)


@pydantic.with_config(extra="forbid")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Metadata:
    """The fields of `msmrc.json`."""

    spec: ModelSpec
    decoding: Decoding
    calibration: Calibration | None = None
    # For each cross-encoder that `decoding` names, the folder beside this file that holds a copy.
    ranker_folders: dict[str, _RankerFolder] = dataclasses.field(default_factory=dict)
    backbone_commit: str | None = None  # None if the backbone was a folder, and not on the Hub.
    # In an export: each other file's checksum. This file has none, so `tune` can rewrite it.
    checksums: dict[str, str] = dataclasses.field(default_factory=dict)
    training: TrainingRecord | None = None  # None for a model that we did not train.

    def settings(self) -> dict[str, Any]:
        """All that the model answers by, as config keys, with the threshold that is in force."""
        values = as_config_values(self.spec, self.decoding)
        if self.decoding.abstain_threshold is None:
            values["decode.abstain_threshold"] = getattr(self.calibration, "threshold", 0.5)
        return values


_SCHEMA = pydantic.TypeAdapter(Metadata)


def write_metadata(folder: Path, metadata: Metadata) -> None:
    fields = _SCHEMA.dump_python(metadata, mode="json")
    atomic.write_json(folder / METADATA_FILE, {"format_version": FORMAT_VERSION, **fields})


def read_metadata(folder: Path) -> Metadata:
    """Reads the `msmrc.json` in `folder`, in any format that has been released."""
    path = folder / METADATA_FILE
    with reporting_damage(path, "; restore it from a copy"):
        fields = json.loads(path.read_bytes())
        version = fields.pop("format_version")
        if version > FORMAT_VERSION:
            raise InputError(f"format version {version} is newer than this msmrc_jax; upgrade it")
        if version < FORMAT_VERSION:
            generative_tasks = [name for name in TASKS if TASKS[name].generative]
            fields, notices = migrate.upgrade(fields, generative_tasks)
            for notice in notices:
                logger.warning("%s: %s.", folder, notice)
        metadata = _SCHEMA.validate_python(fields)
        for name, value in metadata.settings().items():
            KEYS[name].check(value)
        return metadata
