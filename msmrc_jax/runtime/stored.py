"""Opening a run, an export or a public checkpoint, and writing exports."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from msmrc_jax import atomic
from msmrc_jax.config import resolve
from msmrc_jax.data.tokenizer import Tokenizer
from msmrc_jax.errors import InputError
from msmrc_jax.models import hub, pretrained
from msmrc_jax.runtime.card import CARD, Card
from msmrc_jax.tasks.base import Params

_HEADS = "heads.safetensors"


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """`folder` is where our own card lies; a public checkpoint has none. `step` is a run's."""

    card: Card
    tokenizer: Tokenizer
    params: Params
    folder: Path | None = None
    step: int | None = None


def open_model(name: str | os.PathLike[str], step: int | None = None) -> StoredModel:
    folder = Path(name).expanduser()
    is_run = (folder / CARD).is_file() and not (folder / hub.WEIGHTS).exists()
    if is_run and not (folder / _HEADS).exists():
        # Orbax takes seconds to import, and only runs need it.
        from msmrc_jax.runtime.checkpoints import read_params

        card = Card.load(folder)
        params, step = read_params(folder, step)
        return StoredModel(card, Tokenizer.load(folder), params, folder, step)
    if step is not None:
        raise InputError(f"{name} is not a run's folder, so it has no steps; leave the step out")
    folder = hub.resolve(os.fspath(name))
    if not (folder / CARD).is_file():
        return _open_public(os.fspath(name), folder)
    card = Card.load(folder)
    try:
        heads = unflatten_dict(safetensors.numpy.load_file(folder / _HEADS), sep="/")
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder / _HEADS} can't be read ({error}); export again") from error
    params = {"backbone": pretrained.load_backbone(folder, card.architecture), **heads}
    # The hub's cache is not ours to write to.
    own = folder if Path(name).expanduser().is_dir() else None
    return StoredModel(card, Tokenizer.load(folder), params, own)


def check_export_folder(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists; export to a new or empty folder")


def export_model(model: StoredModel, out: Path) -> None:
    """Writes one folder that opens offline, and whose backbone transformers loads too."""
    check_export_folder(out)
    heads = {name: tree for name, tree in model.params.items() if name != "backbone"}
    tensors = {k: np.ascontiguousarray(v) for k, v in flatten_dict(heads, sep="/").items()}
    with atomic.staged(out.resolve()) as folder:
        pretrained.save_backbone(folder, model.card.architecture, model.params["backbone"])
        safetensors.numpy.save_file(tensors, folder / _HEADS)
        model.tokenizer.save(folder)
        dataclasses.replace(model.card, data={}, finished=True).save(folder)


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
    return StoredModel(Card(resolve(config), architecture), Tokenizer.load(folder), params)
