"""`msmrc.json`: all that a run or an export says about its model, weights and tokenizer apart."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax import atomic
from msmrc_jax.config import flatten, resolve
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture

METADATA_FILE = "msmrc.json"
FORMAT_VERSION = 1
# These shape training too, but no weight depends on them, so a reader may change them.
_MODEL_SETTINGS = {name: f"model.{name}" for name in ("fusion", "max_answer_length")}


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The score is sigmoid(relevance * r + confidence * c + bias), for logits from `ranker`."""

    ranker: str
    relevance: float
    confidence: float
    bias: float


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    config: ConfigDict
    architecture: Architecture
    # The `decode` settings that tuning chose. They apply over the config's.
    tuned: dict[str, Any] = dataclasses.field(default_factory=dict)
    calibration: Calibration | None = None
    # A run's: the fingerprints of its data, and whether training has ended.
    data: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    finished: bool = False

    def settings(self, overrides: dict[str, Any]) -> ConfigDict:
        """The config with the tuned `decode` settings, then `overrides`, applied."""
        given = {
            _MODEL_SETTINGS.get(name, f"decode.{name}"): value
            for name, value in (self.tuned | overrides).items()
        }
        return resolve(flatten(self.config) | given)

    def save(self, folder: Path) -> None:
        fields = dataclasses.asdict(self) | {"config": flatten(self.config)}
        atomic.write_json(folder / METADATA_FILE, {"format_version": FORMAT_VERSION, **fields})

    @classmethod
    def load(cls, folder: Path) -> "ModelMetadata":
        path = folder / METADATA_FILE
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields.pop("format_version")) > FORMAT_VERSION:
                raise InputError(
                    f"format version {version} is newer than this msmrc_jax; upgrade the package"
                )
            fields["config"] = resolve(fields["config"])
            fields["architecture"] = Architecture(**fields["architecture"])
            fields["calibration"] = fields["calibration"] and Calibration(**fields["calibration"])
            return cls(**fields)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error!r}); restore it from a copy") from error
