"""Opening a run, an export or a public checkpoint, and writing exports."""

import dataclasses
import os
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from msmrc_jax import atomic, storage
from msmrc_jax.artifacts import hub, pretrained
from msmrc_jax.artifacts.metadata import METADATA_FILE, ModelMetadata
from msmrc_jax.config import resolve
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.tasks.base import Params
from msmrc_jax.text.tokenizer import Tokenizer

_HEADS = "heads.safetensors"


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """`folder` is where our own metadata lies; a public checkpoint has none. `step` is a run's."""

    metadata: ModelMetadata
    tokenizer: Tokenizer
    params: Params
    folder: Path | None = None
    step: int | None = None


def is_run(folder: Path) -> bool:
    is_export = (folder / hub.WEIGHTS).exists() or (folder / _HEADS).exists()
    return (folder / METADATA_FILE).is_file() and not is_export


def open_model(name: str | os.PathLike[str], step: int | None = None) -> StoredModel:
    folder = storage.as_path(name)
    if is_run(folder):
        # Orbax takes seconds to import, and only runs need it.
        from msmrc_jax.artifacts.checkpoints import read_params

        metadata = ModelMetadata.load(folder)
        params, step = read_params(folder, step)
        return StoredModel(metadata, Tokenizer.load(folder), params, folder, step)
    if step is not None:
        raise InputError(f"{name} is not a run's folder, so it has no steps; leave the step out")
    if storage.is_remote(folder):
        return _open_through_copy(folder)
    folder = hub.resolve(os.fspath(name))
    if not (folder / METADATA_FILE).is_file():
        return _open_public(os.fspath(name), folder)
    metadata = ModelMetadata.load(folder)
    try:
        heads = unflatten_dict(safetensors.numpy.load_file(folder / _HEADS), sep="/")
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder / _HEADS} can't be read ({error}); export again") from error
    params = {"backbone": pretrained.load_backbone(folder, metadata.architecture), **heads}
    # The hub's cache is not ours to write to.
    own = folder if Path(name).expanduser().is_dir() else None
    return StoredModel(metadata, Tokenizer.load(folder), params, own)


def describe_model(name: str) -> tuple[Architecture, list[str]]:
    """A backbone's sizes, and whether it brings a relevance head, without reading any weights."""
    folder = storage.as_path(name)
    if (folder / METADATA_FILE).is_file():
        metadata = ModelMetadata.load(folder)
        return metadata.architecture, ["relevance"] * metadata.config.model.relevance_head
    config = hub.read_json(folder / "config.json" if folder.is_dir() else hub.config_file(name))
    ranks = "SequenceClassification" in str(config.get("architectures"))
    return Architecture.from_config(config), ["relevance"] * ranks


def check_export_folder(out: Path) -> None:
    if out.exists() and (not out.is_dir() or storage.children(out)):
        raise InputError(f"{out} already exists; export to a new or empty folder")


def export_model(model: StoredModel, out: Path) -> None:
    """Writes one folder that opens offline, and whose backbone transformers loads too."""
    check_export_folder(out)
    heads = {name: tree for name, tree in model.params.items() if name != "backbone"}
    tensors = {k: np.ascontiguousarray(v) for k, v in flatten_dict(heads, sep="/").items()}
    with atomic.staged(storage.resolved(out)) as folder:
        pretrained.save_backbone(folder, model.metadata.architecture, model.params["backbone"])
        safetensors.numpy.save_file(tensors, folder / _HEADS)
        model.tokenizer.save(folder)
        dataclasses.replace(model.metadata, data={}, finished=True).save(folder)


def _open_through_copy(remote: Path) -> StoredModel:
    """safetensors reads local files only."""
    files = [path for path in storage.children(remote) if path.is_file()]
    if "config.json" not in [path.name for path in files]:
        raise InputError(f"{remote} is neither a run nor an export; check the path")
    with tempfile.TemporaryDirectory() as scratch:
        for path in files:
            storage.copy_file(path, Path(scratch, path.name))
        try:
            model = open_model(scratch)
        except InputError as error:
            raise InputError(str(error).replace(scratch, str(remote))) from error
    return dataclasses.replace(model, folder=model.folder and remote)


def _open_public(name: str, folder: Path) -> StoredModel:
    architecture = pretrained.read_architecture(folder)
    params = {
        "backbone": pretrained.load_backbone(folder, architecture),
        **pretrained.load_heads(folder, architecture),
    }
    length = min(architecture.max_length, 512)
    config = {
        "task": "reag" if architecture.generative else "onespan",
        "model.backbone": name,
        "model.max_length": length,
        "model.max_question_length": min(64, length // 4),
        "model.window_overlap": length // 4,
        # SQuAD's answers are short, and its readers are usually decoded with this limit.
        "decode.max_span_length": 30,
    }
    return StoredModel(ModelMetadata(resolve(config), architecture), Tokenizer.load(folder), params)
