"""The names of a model's files, and fetching them from the Hugging Face Hub."""

import contextlib
import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msmrc_jax import errors
from msmrc_jax.artifacts.damage import reporting_damage
from msmrc_jax.errors import InfrastructureError, InputError

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
# An export adds these two files to those that transformers reads.
HEADS = "heads.safetensors"
METADATA_FILE = "msmrc.json"
# A stored model's ranker is an export within it, in a folder whose name starts like this.
RANKER_PREFIX = "ranker-"

_WEIGHTS_INDEX = "model.safetensors.index.json"
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "sp*.model", "sentencepiece*.model")
_MODEL_FILES = (CONFIG, WEIGHTS, HEADS, METADATA_FILE, _WEIGHTS_INDEX, "model-*-of-*.safetensors")
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_FILES = (*_MODEL_FILES, *_VOCABULARIES, "merges.txt", *_TOKENIZER_SETTINGS)
# The HTTP client's names for a download that began and was cut off.
_BROKEN_DOWNLOAD = ("ReadTimeout", "ReadError", "RemoteProtocolError")
NO_PICKLES = (
    "Pickled weights such as pytorch_model.bin are never read, since they can run code. If you"
    " trust them, convert them to safetensors with transformers' save_pretrained"
)


def resolve(name: str, revision: str | None = None) -> Path:
    """Returns a local folder with the config, tokenizer and safetensors weights of a Hub id.

    `revision` is a branch, tag or commit. It overrules one that is given as `NAME@REVISION`.
    """
    patterns = [*_FILES, *(f"{RANKER_PREFIX}*/{file}" for file in _FILES)]
    folder = _snapshot(name, revision, patterns, lambda cached: not _missing_files(cached))
    if missing := _missing_files(folder):
        message = (
            f"{name} lacks {', '.join(missing)}. If it is only partly downloaded, run this once"
            " with a network, and without HF_HUB_OFFLINE."
        )
        if WEIGHTS in missing:
            converted = f"{name.partition('@')[0]}@refs/pr/N"
            message += f" {NO_PICKLES}, or give {converted} if pull request N has done that."
        raise InputError(message)
    return folder


def bytes_to_download(name: str, revision: str | None = None) -> int:
    """How much `resolve` would fetch: 0 for a folder, for a cached model, or if it would fail."""
    from huggingface_hub import snapshot_download

    if "://" in name or Path(name).expanduser().exists():
        return 0
    repository, _, revision_in_name = name.partition("@")
    revision = revision or revision_in_name or None
    look_up: Callable[..., Any] = functools.partial(
        snapshot_download, repository, revision=revision, allow_patterns=[*_FILES]
    )
    with contextlib.suppress(Exception):  # The client's errors share no base class.
        with contextlib.suppress(FileNotFoundError):
            if not _missing_files(Path(look_up(local_files_only=True))):
                return 0
        return sum(file.file_size or 0 for file in look_up(dry_run=True) if file.will_download)
    return 0


def config_folder(name: str, revision: str | None = None) -> Path:
    """Like `resolve`, but fetches only the files that describe the model."""
    patterns = [CONFIG, METADATA_FILE]
    return _snapshot(name, revision, patterns, lambda cached: (cached / CONFIG).is_file())


def weight_files(folder: Path) -> list[Path]:
    """The safetensors files that the folder should have."""
    if (folder / WEIGHTS).is_file() or not (folder / _WEIGHTS_INDEX).is_file():
        return [folder / WEIGHTS]
    shards = read_json(folder / _WEIGHTS_INDEX).get("weight_map", {}).values()
    return [folder / shard for shard in sorted(set(shards))]


def read_json(path: Path) -> dict[str, Any]:
    """Reads one of a model's JSON files, which must hold an object."""
    with reporting_damage(path):
        return {**json.loads(path.read_bytes())}


def _snapshot(
    name: str, revision: str | None, patterns: list[str], is_whole: Callable[[Path], bool]
) -> Path:
    """The model's folder in the Hub client's cache. A whole cached copy needs no network."""
    # Imported late: opening a local folder should not pay for an HTTP client.
    from huggingface_hub import snapshot_download

    repository, _, revision_in_name = name.partition("@")
    looks_like_path = repository.startswith((".", "/", "~")) or repository.count("/") > 1
    if looks_like_path or Path(repository).exists():
        raise InputError(f"{name} is not a folder. Give a model's folder or Hugging Face id.")
    revision = revision or revision_in_name or None
    if revision and not re.fullmatch(r"\w[\w.+-]*(/\w[\w.+-]*)*", revision):
        raise InputError(f"{revision!r} is not the name of a branch, tag or commit")

    download = functools.partial(
        snapshot_download, repository, revision=revision, allow_patterns=patterns
    )
    try:
        with contextlib.suppress(FileNotFoundError):
            cached = Path(download(local_files_only=True))
            if is_whole(cached):
                return cached
        return Path(download())
    except Exception as error:  # The client's errors share no base class.
        name = f"{repository} at revision {revision}" if revision else repository
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        # A Hub that was never reached is no passing fault: a misspelt folder ends that way too.
        for cause in errors.causes(error):
            if errors.is_busy_server(cause) or type(cause).__name__ in _BROKEN_DOWNLOAD:
                raise InfrastructureError(
                    f"Hugging Face did not finish sending {name} ({reason}); try again later"
                ) from error
        raise InputError(
            f"{name} is not a folder, and can't be fetched from Hugging Face ({reason}). "
            "Check the name and the network; a private model needs `hf auth login`."
        ) from error


def _missing_files(folder: Path) -> list[str]:
    """A client that can't reach the Hub may return a snapshot that it has only part of."""
    needed = [folder / CONFIG, *weight_files(folder)]
    if (folder / HEADS).is_file() or (folder / METADATA_FILE).is_file():
        needed += [folder / HEADS, folder / METADATA_FILE]
    if not any(any(folder.glob(pattern)) for pattern in _VOCABULARIES):
        needed.append(folder / "tokenizer.json")
    elif (folder / "vocab.json").is_file() and not (folder / "tokenizer.json").is_file():
        needed.append(folder / "merges.txt")
    missing = [path.name for path in needed if not path.is_file()]
    for ranker in folder.glob(f"{RANKER_PREFIX}*"):
        missing += [f"{ranker.name}/{name}" for name in _missing_files(ranker)]
    return missing
