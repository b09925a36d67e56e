"""What commands print: records, tables and highlighted answers."""

import json
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, TextIO

from msmrc_jax.answer import Answer
from msmrc_jax.example import Example
from msmrc_jax.table import Table, metric_rows

MEMORY_ADVICE = (
    "model.dtype=bfloat16, model.remat=true, more train.microbatches, or a larger mesh.fsdp"
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# JSON allows these, but some programs take them for line ends, and terminals for commands.
_RISKY_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029]")


def record_line(record: Mapping[str, Any]) -> str:
    """One line of JSON Lines, with its end."""
    text = json.dumps(record, ensure_ascii=False, default=str)
    return _RISKY_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def highlighted(example: Example, answer: Answer, file: TextIO) -> str:
    """The answer, and its spans marked in their passages: in colour if `file` is a terminal."""
    opening, closing = marks_for(file)
    text = f"(none: {answer.reason})" if answer.text is None else escape_controls(answer.text)
    confidence = "" if answer.text is None else f"confidence {answer.confidence:.2f}, "
    lines = [
        f"Q: {escape_controls(example.question)}",
        f"A: {text}  ({confidence}score {answer.score:.2f})",
    ]
    for index in dict.fromkeys(span.passage for span in answer.spans):
        passage = example.passages[index]
        line = f"   passage {index}: "
        position = 0
        for span in answer.spans:
            if span.passage == index:
                line += escape_controls(passage[position : span.start])
                line += opening + escape_controls(span.text) + closing
                position = span.end
        lines.append(line + escape_controls(passage[position:]))
    for other in answer.alternatives:
        text = escape_controls(other.text or "")
        lines.append(f"   or: {text}  (confidence {other.confidence:.2f})")
    lines += [f"   warning: {escape_controls(warning)}" for warning in answer.warnings]
    return "\n".join(lines) + "\n"


def marks_for(file: TextIO) -> tuple[str, str]:
    """What goes before and after marked text."""
    is_coloured = file.isatty() and not os.environ.get("NO_COLOR")
    return ("\x1b[1;30;43m", "\x1b[0m") if is_coloured else ("[[", "]]")


def print_figures(figures: Mapping[str, Any], as_json: bool) -> None:
    """Prints what `score` returns, as JSON or as a table with intervals."""
    print("Brackets: 95% intervals. Only official splits compare with the papers.", file=sys.stderr)
    print(json.dumps(figures) if as_json else Table(metric_rows(figures)))


def escape_controls(text: str) -> str:
    """Spells out control characters, so that a passage can't move the cursor or change colours."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
