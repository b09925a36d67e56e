"""Where commands write. A file appears only once it is whole, and never replaces another in use."""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from msmrc_jax import atomic, locks, storage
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
_OTHER_FORMAT = re.compile(r"\.([ct]sv|xls[xmb]?|ods|parquet|pdf|gz|bz2|xz|zst|zip)$", re.I)


@contextlib.contextmanager
def opened(name: str | None, arguments: argparse.Namespace) -> Iterator[TextIO]:
    """Opens the file `name`, unless it is an input of the command. None and "-" give stdout."""
    if name is None or name == "-":
        yield sys.stdout
        return
    target = storage.as_path(name)
    if target.is_dir():
        raise InputError(f"{name} is a folder; give a file's name")
    sources = [*map(vars(arguments).get, _INPUT_ARGUMENTS), *arguments.plugin]
    sources += vars(arguments).get("documents", [])
    if any(_is_part_of(target, source) for source in sources if source):
        raise InputError(f"{name} is an input of this command; write to another file")
    if _OTHER_FORMAT.search(name):
        raise InputError(f"{name} would not hold what its name says; use .jsonl, .txt or .html")
    with contextlib.ExitStack() as stack:
        if replaced := regular_file(name):
            stack.enter_context(locks.writing(replaced))
            target = stack.enter_context(atomic.staged(replaced))
        is_stdout = _is_stream(target, sys.stdout)
        yield sys.stdout if is_stdout else stack.enter_context(target.open("w", encoding="utf-8"))


def regular_file(name: str | None) -> Path | None:
    """The file that `opened` would replace, or None where it would write to a stream."""
    if name is None or name == "-":
        return None
    path = storage.as_path(name)
    is_device = not storage.is_remote(path) and path.exists() and not path.is_file()
    # Replacing standard output would lose what the command prints.
    return None if is_device or _is_stream(path, sys.stdout) else storage.resolved(path)


def check_distinct(first_name: str | None, second_name: str | None) -> None:
    """Refuses two outputs that are one file, however each is spelt."""
    if (first := regular_file(first_name)) and first == regular_file(second_name):
        raise InputError(f"{first_name} is named for two outputs; give each a file of its own")


def _is_stream(path: Path, stream: TextIO) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(stream.fileno()))
    except OSError:  # There is no such local file, or the stream is not a file.
        return False


def _is_part_of(target: Path, source_name: str) -> bool:
    """Whether `target` is the file `source_name`, or belongs to the model in that folder."""
    if source_name == "-":
        return _is_stream(target, sys.stdin) and target.is_file()
    is_remote = storage.is_remote(source_name)
    source = source_name.rstrip("/") if is_remote else str(storage.as_path(source_name).resolve())
    path = str(storage.resolved(target))
    if path.startswith(f"{source}/"):
        return bool(_MODEL_FILE.match(path.removeprefix(f"{source}/")))
    is_local = os.path.exists(path) and os.path.exists(source)
    return os.path.samefile(path, source) if is_local else is_remote and path == source
