"""Writes a model and its card as one folder that opens offline, and names no local path."""

import contextlib
import dataclasses
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import jinja2
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from msmrc_jax import atomic, errors, locks, storage
from msmrc_jax.artifacts import hub, pretrained
from msmrc_jax.artifacts.damage import file_checksum
from msmrc_jax.artifacts.metadata import TrainingRecord, write_metadata
from msmrc_jax.artifacts.stored import StoredModel
from msmrc_jax.config.answering import Decoding, SpanDecoding
from msmrc_jax.config.key import Trait
from msmrc_jax.config.keys import KEYS
from msmrc_jax.config.source import DataSource
from msmrc_jax.dataset.named_splits import DATA_SETS
from msmrc_jax.errors import InfrastructureError, InputError
from msmrc_jax.table import Table

logger = logging.getLogger(__name__)

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_TERMS_OF_SPLIT = {name: known.terms for known in DATA_SETS.values() for name in known.files}
_METRICS = ("rouge_l", "bleu_1", "f1", "count")

# The name of some data, and the figures that `evaluate` gave on it.
Figures = tuple[str, Mapping[str, Any]]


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
    """Writes an export, whose backbone transformers loads too. `figures` go into its card."""
    check_export_folder(out)
    model = without_local_paths(model)
    try:
        with _staged_folder(storage.resolved(out)) as folder:
            _write_files(model, folder)
            # These are for other programs and for people to edit, so they have no checksums.
            for name, content in (extra_files or {}).items():
                (folder / name).write_bytes(content)
            card = _model_card(model, figures)
            (folder / "README.md").write_text(card, encoding="utf-8", errors="replace")
    except (OSError, safetensors.SafetensorError) as error:
        failure = f"{out} could not be written ({errors.summary(error)})"
        if errors.is_infrastructure_fault(error):
            raise InfrastructureError(f"{failure}; run the same command again") from error
        raise InputError(f"{failure}; free some space, or export to another folder") from error


def save_settings(model: StoredModel, folder: Path) -> None:
    """Writes a model's `msmrc.json`, after a copy of each of its rankers that `folder` lacks."""
    ranker_folders = {name: _folder_name(ranker) for name, ranker in model.rankers.items()}
    for name, ranker in model.rankers.items():
        copy = folder / ranker_folders[name]
        if not (copy / hub.WEIGHTS).exists():
            with _staged_folder(copy) as temporary:
                _write_files(ranker, temporary)
    write_metadata(folder, dataclasses.replace(model, ranker_folders=ranker_folders))


def without_local_paths(model: StoredModel) -> StoredModel:
    """Names each file without its folder, and a local ranker by its copy."""
    names = {
        name: name if ranker.backbone_commit else _folder_name(ranker)
        for name, ranker in model.rankers.items()
    }
    decoding = dataclasses.replace(
        model.decoding,
        ranker=names.get(model.decoding.ranker, model.decoding.ranker),
        shortlist_ranker=names.get(model.decoding.shortlist_ranker, SpanDecoding.shortlist_ranker),
    )
    if isinstance(decoding, SpanDecoding) and decoding.parser:
        is_needed = decoding.composer == "syntactic"
        if is_needed:
            logger.warning("An export holds no parser. Open it with --parser %s.", decoding.parser)
        parser = PurePath(decoding.parser).name if is_needed else ""
        decoding = dataclasses.replace(decoding, parser=parser)
    calibration = model.calibration
    if calibration:
        calibration = dataclasses.replace(calibration, ranker=decoding.ranker, step=None)
    return dataclasses.replace(
        model,
        decoding=decoding,
        calibration=calibration,
        rankers={names[name]: ranker for name, ranker in model.rankers.items()},
        training=model.training and _public_record(model.training, decoding, model.backbone_commit),
    )


@contextlib.contextmanager
def _staged_folder(path: Path) -> Iterator[Path]:
    """Also clears a killed export's hidden folder. Nothing is staged in a bucket."""
    lock = contextlib.nullcontext() if storage.is_remote(path) else locks.writing(path)
    with lock, atomic.staged(path) as folder:
        yield folder


def _public_record(
    record: TrainingRecord, decoding: Decoding, commit: str | None
) -> TrainingRecord:
    config = record.config
    public = {
        "model.backbone": _public_name(config["model.backbone"], commit),
        "data.train": list(map(_public_source, config["data.train"])),
        "data.dev": _public_source(config["data.dev"]),
        "data.cache_dir": "",
        "decode.ranker": decoding.ranker,
        "decode.shortlist_ranker": decoding.shortlist_ranker,
        "decode.parser": getattr(decoding, "parser", ""),
    }
    return dataclasses.replace(record, config=config | public, data={}, finished=True)


def _public_name(name: str, commit: str | None) -> str:
    """A Hub id as it is, or a folder's last name."""
    repository = name.partition("@")[0]
    if commit and _HUB_ID.fullmatch(repository):
        return repository
    return os.path.basename(name.rstrip("/"))


def _public_source(text: str) -> str:
    """A named split as it is, or a file without its folder. Either keeps its options."""
    path = DataSource.parse(text).path
    name = path if path in _TERMS_OF_SPLIT else PurePath(path).name
    return name + text.removeprefix(path)


def _folder_name(ranker: StoredModel) -> str:
    return hub.RANKER_PREFIX + ranker.weights_checksum


def _write_files(model: StoredModel, folder: Path) -> None:
    """Writes the weights, the tokenizer and the settings into a new local folder."""
    params = model.params
    # Only where the pointer gives the answer would transformers answer as this model does.
    pointer = params.get("pointer") if model.spec.task == "onespan" else None
    pretrained.save_backbone(folder, model.spec.architecture, params["backbone"], pointer)
    heads = flatten_dict({name: params[name] for name in params if name != "backbone"}, sep="/")
    tensors = {name: np.ascontiguousarray(array) for name, array in heads.items()}
    safetensors.numpy.save_file(tensors, folder / hub.HEADS)
    for weights in folder.glob("*.safetensors"):
        # safetensors makes its files private, whatever the user's umask.
        shutil.copymode(folder / hub.CONFIG, weights)
    model.tokenizer.save(folder)
    checksums = {path.name: file_checksum(path) for path in sorted(folder.iterdir())}
    save_settings(dataclasses.replace(model, checksums=checksums), folder)


def _model_card(model: StoredModel, figures: Sequence[Figures]) -> str:
    """Returns the card as Markdown. `model` has been through `without_local_paths`."""
    name = _public_name(model.name, model.commit)
    config: dict[str, Any] = {"model.backbone": name, "data.train": ()}
    config |= model.training.config if model.training else {}
    sources = [DataSource.parse(text).path for text in config["data.train"]]
    changed = {
        key: value
        for key, value in (config | model.settings()).items()
        if KEYS[key].check(value) != KEYS[key].default and Trait.PER_HOST not in KEYS[key].traits
    }
    rows = [
        {"data": _code(_public_source(data))} | {metric: values[metric] for metric in _METRICS}
        for data, values in figures
    ]
    template = Path(__file__).with_name("model_card.md").read_text(encoding="utf-8")
    return jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        code=_code,
        model=model,
        backbone=config["model.backbone"],
        sources=sources,
        figures=Table(rows),
        terms=dict.fromkeys(map(_terms, sources)),
        changed=json.dumps(changed, indent=2),
    )


def _terms(source: str) -> str:
    if source in _TERMS_OF_SPLIT:
        return _TERMS_OF_SPLIT[source]
    if source.startswith("sample:"):
        return "The sample that ships with msmrc_jax is model-written, and under the MIT licence."
    return (
        "The terms of the training files apply. If they hold rows of MS MARCO, those are for"
        " non-commercial research only."
    )


def _code(text: str) -> str:
    """A code span, which nothing in the text can end, nor the table's cell around it."""
    return "`" + re.sub(r"[`|\s]", " ", text) + "`"
