"""`msmrc.json`: all that a run or an export says about its model, weights and tokenizer apart."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax import atomic, errors
from msmrc_jax.artifacts.hub import METADATA_FILE
from msmrc_jax.config import flatten, resolve, with_settings
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture

FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The score is sigmoid(relevance * r + confidence * c + bias), for logits from `ranker`."""

    ranker: str
    relevance: float
    confidence: float
    bias: float


@dataclasses.dataclass(frozen=True)
class ConfidenceCalibration:
    """The weight of each signal of an answer's confidence, for passages that `ranker` ranks."""

    ranker: str
    weights: dict[str, float]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    """How a model was configured, how it is built, and what tuning chose for it."""

    config: ConfigDict
    architecture: Architecture
    # The `decode` settings that tuning chose. They apply over the config's.
    tuned: dict[str, Any] = dataclasses.field(default_factory=dict)
    calibration: Calibration | None = None
    confidence_calibration: ConfidenceCalibration | None = None
    # In a run: the fingerprints of its data, and whether training has ended.
    data: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    finished: bool = False
    # The Hub commit that `model.backbone` was read from. None if it was a folder.
    backbone_commit: str | None = None
    # In an export: the checksum of each other file, by name. This file has none of its own, so
    # `tune` can rewrite it.
    checksums: dict[str, str] = dataclasses.field(default_factory=dict)
    # In a run: the shipped configs that its config was built on, as they were when it started.
    # None in a run from the first release, which did not record them.
    shipped_configs: dict[str, dict[str, Any]] | None = None

    def settings(self, overrides: dict[str, Any]) -> ConfigDict:
        """Returns the config with the tuned `decode` settings, then `overrides`, applied."""
        return with_settings(self.config, self.tuned | overrides)

    def save(self, folder: Path) -> None:
        """Writes `msmrc.json` in `folder`, in the newest format."""
        fields = dataclasses.asdict(self) | {"config": flatten(self.config)}
        atomic.write_json(folder / METADATA_FILE, {"format_version": FORMAT_VERSION, **fields})

    @classmethod
    def load(cls, folder: Path) -> "ModelMetadata":
        """Reads the `msmrc.json` in `folder`, in any format that has been released."""
        path = folder / METADATA_FILE
        try:
            fields = _migrated(json.loads(path.read_bytes()))
            fields["config"] = resolve(fields["config"])
            fields["architecture"] = Architecture(**fields["architecture"])
            if fields["calibration"]:
                fields["calibration"] = Calibration(**fields["calibration"])
            if stored := fields.get("confidence_calibration"):
                fields["confidence_calibration"] = ConfidenceCalibration(**stored)
            fields["checksums"] = dict(fields["checksums"])
            return cls(**fields)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            if errors.is_infrastructure_fault(error):
                raise
            raise InputError(f"{path} is damaged ({error!r}); restore it from a copy") from error


def _migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """Brings a stored file's fields up to the newest format."""
    version = fields.pop("format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"format version {version} is newer than this msmrc_jax; upgrade the package"
        )
    if version < 2:
        fields |= {"backbone_commit": None, "checksums": {}}
    config = fields["config"]
    if "decode.joining" not in config and _is_papers_recipe(config):
        config["decode.joining"] = "plain"
    return fields


def _is_papers_recipe(config: dict[str, Any]) -> bool:
    """The multi-span paper's shipped configs all started from its n-gram or syntactic composer."""
    return config.get("decode.composer") in ("ngram", "syntactic")
