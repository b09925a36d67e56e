"""Opens a model wherever it is stored: in a run, an export or a public checkpoint."""

import dataclasses
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors
from ml_collections import ConfigDict

from msmrc_jax import atomic, errors, storage
from msmrc_jax.artifacts import exports, hub, pretrained
from msmrc_jax.artifacts.hub import METADATA_FILE
from msmrc_jax.artifacts.metadata import ModelMetadata
from msmrc_jax.artifacts.model_card import MODEL_CARD, Figures, model_card
from msmrc_jax.artifacts.pretrained import Params
from msmrc_jax.config import resolve
from msmrc_jax.errors import InfrastructureError, InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.families import architecture_from_config
from msmrc_jax.text.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """A model in the host's memory, and where it came from."""

    metadata: ModelMetadata
    tokenizer: Tokenizer
    params: Params
    # The run or export whose metadata `tune` may rewrite. None for any other model.
    folder: Path | None = None
    # The checkpoint's step, for a run.
    step: int | None = None
    # The commit that was read, for a model on the Hub.
    commit: str | None = None


def is_run(folder: Path) -> bool:
    """Whether `folder` is a training run's. An export has metadata too, beside its weights."""
    is_export = (folder / hub.WEIGHTS).exists() or (folder / hub.HEADS).exists()
    return (folder / METADATA_FILE).is_file() and not is_export


def open_model(
    name: str | os.PathLike[str], step: int | None = None, revision: str | None = None
) -> StoredModel:
    """Reads a run, an export, or a Hugging Face folder or id.

    A run opens at `step`, or else at its best checkpoint. `revision` pins a model on the Hub to a
    branch, tag or commit; None and "" both mean the main branch.
    """
    name = os.fspath(name)
    folder = storage.as_path(name)
    is_folder = storage.is_remote(folder) or folder.is_dir()
    if is_folder:
        hub.refuse_revision(name, revision)
    if is_run(folder):
        return _open_run(folder, step)
    if step is not None:
        raise InputError(f"{name} is not a run's folder, so it has no steps; leave the step out")
    if storage.is_remote(folder):
        return _open_through_copy(folder)
    if is_folder:
        return _open_folder(name, folder)

    snapshot = hub.resolve(name, revision)
    commit = snapshot.name  # The Hub's client names each snapshot for its commit.
    model = _open_folder(name, snapshot, commit)
    # The Hub's cache is not ours to write to.
    return dataclasses.replace(model, folder=None, commit=commit)


def backbone_revision(config: ConfigDict, workdir: Path) -> str | None:
    """The revision of `model.backbone` that a run in `workdir` must start from.

    A run that has begun keeps the commit that it began with, even if the branch has moved since.
    """
    if is_run(workdir):
        earlier = ModelMetadata.load(workdir)
        is_same_backbone = all(
            earlier.config.model[key] == config.model[key] for key in ("backbone", "revision")
        )
        if is_same_backbone and earlier.backbone_commit:
            return earlier.backbone_commit
    return config.model.revision or None


def describe_model(name: str, revision: str | None = None) -> tuple[Architecture, list[str]]:
    """Returns a backbone's sizes and the names of the heads that it brings. Reads no weights."""
    folder = storage.as_path(name)
    if storage.is_remote(folder) or folder.is_dir():
        hub.refuse_revision(name, revision)
        config_path = folder / hub.CONFIG
    else:
        config_path = hub.config_file(name, revision)

    if (folder / METADATA_FILE).is_file():
        metadata = ModelMetadata.load(folder)
        architecture = metadata.architecture
        has_relevance_head = metadata.config.model.relevance_head
    else:
        config = hub.read_json(config_path)
        architecture = architecture_from_config(config)
        has_relevance_head = "SequenceClassification" in str(config.get("architectures"))
    return architecture, ["relevance"] if has_relevance_head else []


def check_export_folder(out: Path) -> None:
    """Refuses a place where an export would replace something."""
    if out.exists() and (not out.is_dir() or storage.children(out)):
        raise InputError(f"{out} already exists; export to a new or empty folder")


def export_model(
    model: StoredModel,
    out: Path,
    figures: Sequence[Figures] = (),
    extra_files: Mapping[str, bytes] | None = None,
) -> None:
    """Writes one folder that opens offline, and whose backbone transformers loads too.

    `figures` go into its model card.
    """
    check_export_folder(out)
    try:
        with atomic.staged(storage.resolved(out)) as folder:
            exports.write_files(folder, model.metadata, model.tokenizer, model.params)
            # These are for other programs, and opening the export does not wait to check them.
            for name, content in (extra_files or {}).items():
                (folder / name).write_bytes(content)
            # The card is there to be edited, so it has no checksum.
            card = model_card(model.metadata, list(figures))
            (folder / MODEL_CARD).write_text(card, encoding="utf-8", errors="replace")
    except (OSError, safetensors.SafetensorError) as error:
        failure = f"{out} could not be written ({errors.summary(error)})"
        if errors.is_infrastructure_fault(error):
            raise InfrastructureError(f"{failure}; run the same command again") from error
        raise InputError(f"{failure}; free some space, or export to another folder") from error


def _open_run(folder: Path, step: int | None) -> StoredModel:
    # Orbax takes seconds to import, and only runs need it.
    from msmrc_jax.artifacts.checkpoints import read_params

    metadata = ModelMetadata.load(folder)
    if metadata.checksums:
        raise InputError(f"{folder / hub.WEIGHTS} is missing; copy or export the model again")
    params, step = read_params(folder, step)
    return StoredModel(metadata, Tokenizer.load(folder), params, folder, step)


def _open_folder(name: str, folder: Path, commit: str | None = None) -> StoredModel:
    """Opens the export or public checkpoint in a local folder."""
    if (folder / METADATA_FILE).is_file():
        metadata = ModelMetadata.load(folder)
        params = exports.read_params(folder, metadata)
        return StoredModel(metadata, Tokenizer.load(folder), params, folder)
    if (folder / hub.HEADS).exists():
        # Taken for a public checkpoint, it would answer without its heads and its settings.
        raise InputError(f"{folder / METADATA_FILE} is missing; copy or export the model again")

    architecture = pretrained.read_architecture(hub.resolve(folder))
    params = {
        "backbone": pretrained.load_backbone(folder, architecture),
        **pretrained.load_heads(folder, architecture),
    }
    config = _public_config(name, architecture)
    metadata = ModelMetadata(config, architecture, backbone_commit=commit)
    return StoredModel(metadata, Tokenizer.load(folder), params)


def _public_config(name: str, architecture: Architecture) -> ConfigDict:
    """The settings with which a checkpoint that we did not train answers questions."""
    length = min(architecture.max_length, 512)
    values = {
        "task": "reag" if architecture.generative else "onespan",
        "model.backbone": name,
        "model.dtype": "auto",
        "model.null_answer": "no" if architecture.generative else "auto",
        "model.max_length": length,
        "model.max_question_length": min(64, length // 4),
        "model.window_overlap": length // 4,
        # SQuAD's answers are short, and its readers are usually decoded with this limit.
        "decode.max_span_length": 30,
    }
    return resolve(values)


def _open_through_copy(remote: Path) -> StoredModel:
    """Opens a folder in an object store. safetensors reads local files only."""
    files = [path for path in storage.children(remote) if path.is_file()]
    if hub.CONFIG not in [path.name for path in files]:
        raise InputError(f"{remote} is neither a run nor an export; check the path")
    with tempfile.TemporaryDirectory() as scratch:
        for path in files:
            storage.copy_file(path, Path(scratch, path.name))
        try:
            model = _open_folder(str(remote), Path(scratch))
        except InputError as error:
            raise InputError(str(error).replace(scratch, str(remote))) from error
    return dataclasses.replace(model, folder=remote if model.folder else None)
