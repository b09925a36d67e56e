"""Opens a model wherever it is stored: in a run, an export or a public checkpoint."""

import dataclasses
import functools
import logging
import os
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import unflatten_dict

from msmrc_jax import storage
from msmrc_jax.artifacts import hub, pretrained
from msmrc_jax.artifacts.damage import reporting_damage, verify_checksums
from msmrc_jax.artifacts.hub import METADATA_FILE
from msmrc_jax.artifacts.metadata import Metadata, read_metadata
from msmrc_jax.config.answering import Decoding, GeneratorDecoding, ModelSpec, SpanDecoding
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.families import architecture_from_config
from msmrc_jax.tasks import overrides
from msmrc_jax.tasks.model import Params
from msmrc_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_T5_VOCABULARY_SIZES = range(32_100, 33_000)  # With any added tokens. mT5's is far larger.


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredModel(Metadata):
    """All that a model needs to answer: its `spec`, `decoding` and `calibration`, and these."""

    params: Params
    tokenizer: Tokenizer
    # The cross-encoders that `decoding` names. `open_weights` leaves them out.
    rankers: Mapping[str, "StoredModel"] = dataclasses.field(default_factory=dict)

    # Where it came from, which is never stored.
    name: str = ""
    folder: Path | None = None
    step: int | None = None  # Of a run's checkpoint.
    commit: str | None = None  # Of a model on the Hub.

    @property
    def is_writable(self) -> bool:
        """Whether it is the user's own run or export, which can keep settings and figures."""
        return bool(self.folder and not self.commit and (self.folder / METADATA_FILE).exists())

    @functools.cached_property
    def weights_checksum(self) -> str:
        checksum = 0
        for array in jax.tree.leaves(self.params):
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return f"{checksum:08x}"

    def params_up_to(self, layers: int) -> Params:
        """Without the higher layers, and then without the heads, which learnt to read the top."""
        dropped = {f"layer_{index}" for index in range(layers, self.spec.architecture.layers)}
        kept = {name: part for name, part in self.params["backbone"].items() if name not in dropped}
        return {"backbone": kept} if dropped else self.params

    def with_settings(self, settings: Mapping[str, Any]) -> "StoredModel":
        """Applies keywords of `Reader.load`, and refuses one that this model would not read."""
        spec, decoding = overrides.with_settings(self.spec, self.decoding, settings)
        if settings:
            overrides.refuse_unread(settings, spec, [decoding], self.params)
        calibration = self.calibration
        if calibration and calibration.ranker != decoding.ranker:
            calibration = None
        return dataclasses.replace(self, spec=spec, decoding=decoding, calibration=calibration)


def open_model(
    name: str | os.PathLike[str],
    step: int | None = None,
    revision: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> StoredModel:
    """Reads a run, an export, or a Hugging Face folder or id, with the rankers that it needs.

    A run opens at `step`, or else at its best checkpoint. `revision` pins a model on the Hub to a
    branch, tag or commit. `settings` are keywords of `Reader.load`.
    """
    model = open_weights(name, step, revision).with_settings(settings or {})
    return dataclasses.replace(model, rankers=open_rankers(model.decoding, model, model.folder))


def open_weights(
    name: str | os.PathLike[str], step: int | None = None, revision: str | None = None
) -> StoredModel:
    """Like `open_model`, but reads no other model."""
    name = os.fspath(name)
    folder = storage.as_path(name)
    is_folder = _is_folder(folder, revision)
    commit = None
    if is_run(folder):
        model = _open_run(folder, step)
    elif step is not None:
        raise InputError(f"{name} is not a run's folder, so it has no steps; leave the step out")
    elif storage.is_remote(folder):
        model = _open_through_copy(folder)
    elif is_folder:
        model = _open_folder(folder)
    else:
        folder = hub.resolve(name, revision)
        commit = folder.name  # The Hub's client names each snapshot for its commit.
        model = _open_folder(folder, commit)
    return dataclasses.replace(model, name=name, folder=folder, commit=commit)


def open_rankers(
    decoding: Decoding, holder: Metadata, holder_folder: Path | None
) -> dict[str, StoredModel]:
    """The cross-encoders that `decoding` names: the copies that `holder` has, or else by name."""
    rankers = {}
    for name in decoding.cross_encoders():
        if holder_folder and name in holder.ranker_folders:
            copy = holder_folder / holder.ranker_folders[name]
            if not (copy / METADATA_FILE).is_file():
                raise InputError(f"{copy} is missing; copy or export the model again")
            rankers[name] = open_weights(copy)
        else:
            rankers[name] = _as_ranker(open_weights(name))
    return rankers


def is_run(folder: Path) -> bool:
    """Whether `folder` is a training run's. An export has metadata too, beside its weights."""
    is_export = (folder / hub.WEIGHTS).exists() or (folder / hub.HEADS).exists()
    return (folder / METADATA_FILE).is_file() and not is_export


def describe_model(name: str, revision: str | None = None) -> tuple[Architecture, list[str]]:
    """Returns a backbone's sizes and the names of the heads that it brings. Reads no weights."""
    folder = storage.as_path(name)
    if not _is_folder(folder, revision):
        folder = hub.config_folder(name, revision)
    if (folder / METADATA_FILE).is_file():
        metadata = read_metadata(folder)
        architecture = metadata.spec.architecture
        has_relevance_head = metadata.training and metadata.training.config["model.relevance_head"]
    else:
        config = hub.read_json(folder / hub.CONFIG)
        architecture = architecture_from_config(config)
        has_relevance_head = "SequenceClassification" in str(config.get("architectures"))
    return architecture, ["relevance"] if has_relevance_head else []


def kept_architecture(whole: Architecture, layers: int) -> Architecture:
    """A backbone's sizes once it is cut to its lowest `layers`. 0 keeps them all."""
    if layers and whole.generative:
        raise InputError("model.layers cuts only encoders, and this backbone has a decoder")
    if layers > whole.layers:
        raise InputError(f"model.layers is {layers}, but the backbone has only {whole.layers}")
    return dataclasses.replace(whole, layers=layers or whole.layers)


def _is_folder(path: Path, revision: str | None) -> bool:
    """Anything else is an id on the Hub. A revision of a folder would pin nothing."""
    is_folder = storage.is_remote(path) or path.is_dir()
    if is_folder and revision:
        raise InputError(
            f"{path} is a folder, and only a model on Hugging Face has revisions;"
            f" leave out the revision {revision!r}"
        )
    return is_folder


def _as_ranker(model: StoredModel) -> StoredModel:
    """Keeps only what ranking needs, and the commit that it was read at."""
    if "relevance" not in model.params:
        raise InputError(
            f"{model.name} can't rank passages: it has no one-label relevance head. Use a"
            " cross-encoder such as cross-encoder/ms-marco-MiniLM-L6-v2. `ranker` may also be"
            " 'model' or 'order'"
        )
    return StoredModel(
        spec=model.spec,
        decoding=SpanDecoding(),
        backbone_commit=model.commit,
        params={part: model.params[part] for part in ("backbone", "relevance")},
        tokenizer=model.tokenizer,
    )


def _open_run(folder: Path, step: int | None) -> StoredModel:
    # Orbax takes seconds to import, and only runs need it.
    from msmrc_jax.artifacts import checkpoints

    metadata = read_metadata(folder)
    if metadata.checksums:
        raise InputError(f"{folder / hub.WEIGHTS} is missing; copy or export the model again")
    params, step = checkpoints.read_params(folder, step)
    if metadata.calibration:
        calibrated_step = metadata.calibration.step or checkpoints.best_step(folder)
        if step != calibrated_step:
            logger.warning("%s was calibrated at step %d, not %d.", folder, calibrated_step, step)
            metadata = dataclasses.replace(metadata, calibration=None)
    return StoredModel(**vars(metadata), params=params, tokenizer=Tokenizer.load(folder), step=step)


def _open_folder(folder: Path, commit: str | None = None) -> StoredModel:
    """Opens the export or public checkpoint in a local folder."""
    if (folder / METADATA_FILE).is_file():
        metadata = read_metadata(folder)
        verify_checksums(folder, metadata.checksums)
        architecture = metadata.spec.architecture
        with reporting_damage(folder / hub.HEADS):
            heads = unflatten_dict(safetensors.numpy.load_file(folder / hub.HEADS), sep="/")
    elif (folder / hub.HEADS).exists():
        # Taken for a public checkpoint, it would answer without its heads and its settings.
        raise InputError(f"{folder / METADATA_FILE} is missing; copy or export the model again")
    elif not (folder / hub.CONFIG).is_file():
        raise InputError(f"{folder} has no {hub.CONFIG}. Give a model's folder or Hugging Face id.")
    else:
        architecture = pretrained.read_architecture(folder)
        heads = pretrained.load_heads(folder, architecture)
        metadata = _public_metadata(architecture, commit)
        if "pointer" in heads and metadata.spec.max_length > 384:
            # SQuAD's readers are trained on such windows, and find nothing beyond them.
            spec = dataclasses.replace(metadata.spec, max_length=384, window_overlap=128)
            metadata = dataclasses.replace(metadata, spec=spec)
    params = {"backbone": pretrained.load_backbone(folder, architecture), **heads}
    return StoredModel(**vars(metadata), params=params, tokenizer=Tokenizer.load(folder))


def _public_metadata(architecture: Architecture, commit: str | None) -> Metadata:
    """How a checkpoint that we did not train answers questions."""
    generative = architecture.generative
    length = min(architecture.max_length, 512)
    # Flan-T5's files are those of any T5 1.1, so only trying the model can tell the two apart.
    may_be_flan = architecture.gated and architecture.vocab_size in _T5_VOCABULARY_SIZES
    spec = ModelSpec(
        architecture,
        generative,
        task="reag" if generative else "onespan",
        null_answer="no" if generative and not may_be_flan else "auto",
        max_length=min(architecture.max_length, 1024) if generative else length,
        max_question_length=min(64, length // 4),
        window_overlap=length // 4,
    )
    decoding = GeneratorDecoding() if generative else SpanDecoding(max_span_length=0)
    return Metadata(spec=spec, decoding=decoding, backbone_commit=commit)


def _open_through_copy(remote: Path) -> StoredModel:
    """Opens a folder in an object store. safetensors reads local files only."""
    if not (remote / hub.CONFIG).exists():
        raise InputError(f"{remote} is neither a run nor an export; check the path")
    with tempfile.TemporaryDirectory() as scratch:
        for path in storage.children(remote):
            if path.is_file():
                storage.copy_file(path, Path(scratch, path.name))
        try:
            return _open_folder(Path(scratch))
        except InputError as error:
            raise InputError(str(error).replace(scratch, str(remote))) from error
