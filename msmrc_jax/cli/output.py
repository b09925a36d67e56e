"""What commands print and write: records, tables and highlighted answers."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from msmrc_jax import atomic, storage
from msmrc_jax.answer import Answer
from msmrc_jax.errors import InputError

# A passage must not be able to move the cursor or recolour the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MODEL_FILES = re.compile(
    r"checkpoints/|evaluations/|metrics\.jsonl$|.*\.safetensors|vocab\.|merges\.txt$|spiece\.model$"
    r"|(msmrc|config|versions|data_counts|tokenizer\w*|special_tokens_map)\.json$"
)
_COMPARISON = "Figures compare with the papers and the leaderboard only on the official splits."


@contextlib.contextmanager
def destination(path: str | None, inputs: Iterable[str | None]) -> Iterator[TextIO]:
    """Standard output, or a file that appears only once it is whole."""
    if path is None or path == "-":
        yield sys.stdout
        return
    target = storage.as_path(path)
    if target.is_dir():
        raise InputError(f"{path} is a folder; give a file's name")
    if any(_belongs_to(target, name) for name in inputs if name):
        raise InputError(f"{path} is an input of this command; write to another file")
    if target.exists() and not target.is_file():  # A pipe or a device can't be replaced.
        with target.open("w", encoding="utf-8") as file:
            yield file
        return
    with (
        atomic.staged(storage.resolved(target)) as temporary,
        temporary.open("w", encoding="utf-8") as file,
    ):
        yield file


def _belongs_to(target: Path, name: str) -> bool:
    """Whether `target` is the file `name`, or part of the model in the folder `name`."""
    if storage.is_remote(target) or storage.is_remote(name):
        inside = str(target).removeprefix(name.rstrip("/"))
        return not inside or bool(inside.startswith("/") and _MODEL_FILES.match(inside[1:]))
    source = Path(name).expanduser()
    if not target.exists() or not source.exists():
        return False
    if source.is_dir() and source.resolve() in target.resolve().parents:
        return bool(_MODEL_FILES.match(target.resolve().relative_to(source.resolve()).as_posix()))
    return target.samefile(source)


def write_record(file: TextIO, record: Mapping[str, Any]) -> None:
    text = json.dumps(record, ensure_ascii=False)
    # Some programs take these for line ends, and terminals for commands.
    print(re.sub("[\x7f-\x9f\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", text), file=file)


def highlighted(question: str, passages: Sequence[str], answer: Answer, file: TextIO) -> str:
    """The answer, and its spans marked in their passages: in colour if `file` is a terminal."""
    coloured = file.isatty() and not os.environ.get("NO_COLOR")
    opening, closing = ("\x1b[1;30;43m", "\x1b[0m") if coloured else ("[[", "]]")
    shown = f"(none: {answer.reason})" if answer.text is None else inert(answer.text)
    lines = [f"Q: {inert(question)}", f"A: {shown}  (score {answer.score:.2f})"]
    for index in dict.fromkeys(span.passage for span in answer.spans):
        text, parts, position = passages[index], [], 0
        for span in (span for span in answer.spans if span.passage == index):
            parts += [inert(text[position : span.start]), opening, inert(span.text), closing]
            position = span.end
        lines.append(f"   passage {index}: {''.join(parts)}{inert(text[position:])}")
    return "\n".join([*lines, *(f"   warning: {inert(text)}" for text in answer.warnings), ""])


def print_figures(result: Mapping[str, Any], as_json: bool) -> None:
    print(_COMPARISON, file=sys.stderr)
    if as_json:
        print(json.dumps(result))
        return
    rows = []
    for name, value in result.items():
        if not isinstance(value, Mapping) and (value or name not in ("unlabelled", "errors")):
            rows.append([name, value, _interval(result["intervals"].get(name))])
    for name, (difference, *bounds) in result.get("minus_baseline", {}).items():
        rows.append([f"{name} minus baseline", difference, _interval(bounds)])
    print_table(["metric", "value", "95% interval"], rows, decimals=4)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], decimals: int = 2) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.{decimals}f}"
        return "n/a" if value is None else str(value)

    table = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for first, *rest in table:
        cells = [text.rjust(width) for text, width in zip(rest, widths[1:], strict=True)]
        print("  ".join([first.ljust(widths[0]), *cells]).rstrip())


def _interval(bounds: Sequence[float] | None) -> str:
    return f"{bounds[0]:.2f} to {bounds[1]:.2f}" if bounds else ""


def inert(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
