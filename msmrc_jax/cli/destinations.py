"""Where commands write. A file appears only once it is whole, and never replaces another in use."""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from msmrc_jax import atomic, storage
from msmrc_jax.errors import InputError

# The arguments of any command that name something that it reads.
_INPUT_ARGUMENTS = (
    *("model", "ranker", "shortlist_ranker", "parser"),
    *("data", "input", "predictions", "baseline"),
)
# The start of the path, within a run or an export, of each file that belongs to the model.
_MODEL_FILE = re.compile(
    r"checkpoints/|evaluations/|metrics\.jsonl$|tracker_id\.txt$"
    r"|.*\.safetensors|vocab\.|merges\.txt$|spiece\.model$"
    r"|(msmrc|config|versions|data_counts|tokenizer\w*|special_tokens_map)\.json$"
)


@contextlib.contextmanager
def opened(name: str | None, arguments: argparse.Namespace) -> Iterator[TextIO]:
    """Opens the file `name` for writing, or standard output for None and "-".

    Refuses a file that the command's `arguments` name as an input.
    """
    if name is None or name == "-":
        yield sys.stdout
        return
    target = storage.as_path(name)
    if target.is_dir():
        raise InputError(f"{name} is a folder; give a file's name")
    if any(_is_part_of(target, source) for source in _inputs(arguments)):
        raise InputError(f"{name} is an input of this command; write to another file")
    if _is_standard_output(target):  # Replacing it would lose what the command prints.
        yield sys.stdout
    elif _is_pipe_or_device(target):
        with target.open("w", encoding="utf-8") as file:
            yield file
    else:
        with (
            atomic.staged(storage.resolved(target)) as temporary,
            temporary.open("w", encoding="utf-8") as file,
        ):
            yield file


def regular_file(name: str | None) -> Path | None:
    """The file that `opened` would replace, or None where it would write to a stream."""
    if name is None or name == "-":
        return None
    target = storage.as_path(name)
    is_stream = _is_standard_output(target) or _is_pipe_or_device(target)
    return None if is_stream else storage.resolved(target)


def check_distinct(first_name: str | None, second_name: str | None) -> None:
    """Refuses two outputs that are one file, however each is spelt."""
    if not first_name or not second_name or "-" in (first_name, second_name):
        return
    first = storage.resolved(storage.as_path(first_name))
    second = storage.resolved(storage.as_path(second_name))
    if first == second and not _is_pipe_or_device(first):
        raise InputError(f"{first_name} is named for two outputs; give each a file of its own")


def _inputs(arguments: argparse.Namespace) -> list[str]:
    names = [getattr(arguments, name, None) for name in _INPUT_ARGUMENTS]
    return [name for name in [*names, *getattr(arguments, "plugin", ())] if name]


def _is_pipe_or_device(path: Path) -> bool:
    return not storage.is_remote(path) and path.exists() and not path.is_file()


def _is_standard_output(path: Path) -> bool:
    if storage.is_remote(path):
        return False
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except OSError:  # There is no such file yet, or standard output is not a file.
        return False


def _is_part_of(target: Path, source_name: str) -> bool:
    """Whether `target` is the file `source_name`, or belongs to the model in that folder."""
    if storage.is_remote(target) or storage.is_remote(source_name):
        folder = source_name.rstrip("/")
        if str(target).startswith(f"{folder}/"):
            return bool(_MODEL_FILE.match(str(target).removeprefix(f"{folder}/")))
        return str(target) == folder
    source = Path(source_name).expanduser()
    if not target.exists() or not source.exists():
        return False
    if source.is_dir() and source.resolve() in target.resolve().parents:
        return bool(_MODEL_FILE.match(target.resolve().relative_to(source.resolve()).as_posix()))
    return target.samefile(source)
