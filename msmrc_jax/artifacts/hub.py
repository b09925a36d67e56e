"""Finds a checkpoint's files, in a folder or on the Hugging Face Hub."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msmrc_jax.errors import InputError

WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model")
_WANTED = [
    "config.json",
    WEIGHTS,
    _INDEX,
    "model-*-of-*.safetensors",
    *_VOCABULARIES,
    "merges.txt",
    "sentencepiece.bpe.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
]


def resolve(id_or_folder: str | Path) -> Path:
    """A local folder with the model's config, tokenizer and safetensors weights."""
    name = str(id_or_folder)
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if folder.exists() or name.startswith((".", "/", "~")) or name.count("/") > 1:
            raise InputError(f"{name} is not a folder. Give a model's folder or Hugging Face id.")
        folder = _download(name)
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} has no config.json. Give a model's folder or Hugging Face id.")
    if not weight_files(folder):
        raise InputError(
            f"{name} has no {WEIGHTS}. Pickled weights such as pytorch_model.bin are never read, "
            "since they can run code: if you trust them, load the model in transformers and call "
            "save_pretrained, which writes safetensors."
        )
    return folder


def config_file(name: str) -> Path:
    """A Hugging Face model's config.json, fetched alone."""
    import huggingface_hub

    with _fetching(name):
        cached = huggingface_hub.try_to_load_from_cache(name, "config.json")
        is_cached = isinstance(cached, str)
        return Path(
            str(cached) if is_cached else huggingface_hub.hf_hub_download(name, "config.json")
        )


def weight_files(folder: Path) -> list[Path]:
    """The safetensors files that the folder should have; empty if it has no such weights."""
    if (folder / WEIGHTS).is_file():
        return [folder / WEIGHTS]
    if (folder / _INDEX).is_file():
        shards = read_json(folder / _INDEX).get("weight_map", {}).values()
        return [folder / shard for shard in sorted(set(shards))]
    return []


def read_json(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read {path} ({error}). Fetch or copy it again.") from error
    if not isinstance(contents, dict):
        raise InputError(f"{path} is not a JSON object. Fetch or copy it again.")
    return contents


def _download(name: str) -> Path:
    # Imported late: opening a local folder should not pay for an HTTP client.
    import huggingface_hub

    with _fetching(name):
        config = huggingface_hub.try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and _complete(Path(config).parent):
            return Path(config).parent
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=_WANTED))


@contextlib.contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client's errors share no base class across its versions.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"{name} is not a folder, and can't be fetched from Hugging Face ({cause}). "
            "Check the name and the network; a private model needs `hf auth login`."
        ) from error


def _complete(folder: Path) -> bool:
    weights = weight_files(folder)
    has_vocabulary = any((folder / name).is_file() for name in _VOCABULARIES)
    return has_vocabulary and bool(weights) and all(path.is_file() for path in weights)
