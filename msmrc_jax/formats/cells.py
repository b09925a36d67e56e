"""Reads the lists and objects that tables hold as text, as JSON, Python or NumPy prints them."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats.values import as_list

_SPREADSHEET_ERRORS = {
    *("#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!"),
    *("#N/A", "#NULL!", "#SPILL!", "#CALC!"),
}
# An object with none of these keys is more likely a passage or an answer that happens to be JSON.
_KNOWN_KEYS = {"text", "passage_text", "sentences", "aliases", "spans"}
# Where NumPy's print differs from a Python literal. Strings are matched only to be passed over.
_NUMPY_SYNTAX = re.compile(
    r"""
    (?P<string> '(?:[^'\\\n]|\\.)*+'? | "(?:[^"\\\n]|\\.)*+"? )
    | (?P<type> (?:array|list|np\.\w++)(?=\() | ,\s*+dtype=[\w'<>|]++ )
    | (?P<nan> nan )
    | (?P<gap> (?<=[^\s,:\[{(]) \s++ (?![,:\]})]) )
    """,
    re.VERBOSE,
)
_PYTHON_SYNTAX = {"type": "", "nan": "None", "gap": ","}
_PRINTED_OBJECT = re.compile(r"\[?\{'\w+':")


def cell_value(cell: str | None, field: str) -> Any:
    """Returns what a cell means for one of our fields. None stands for a blank cell."""
    if cell is None:
        return "" if field == "question" else None
    if cell in _SPREADSHEET_ERRORS:
        raise InputError(f"the spreadsheet error {cell} stands in for the {field}; retype the cell")
    text = cell.strip()
    if field in ("id", "question"):
        return text
    value = _parse_structure(text)
    if value is not None and _suits(value, text, field):
        return value
    return cell if field == "passages" else text


def spelt_list(value: Any) -> list[Any]:
    """Like `as_list`, but also reads a list or an object that a table's cell spells."""
    parsed = _parse_structure(value.strip()) if isinstance(value, str) else None
    return as_list(value if parsed is None else parsed)


def _parse_structure(text: str) -> list[Any] | dict[str, Any] | None:
    """Returns the list or object that the text spells, or None for ordinary text."""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    for parse in (json.loads, _parse_printed):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    if _PRINTED_OBJECT.match(text):
        raise InputError(f"the cell {text!r:.60} can't be read as a list; write it as JSON")
    return None


def _suits(value: list[Any] | dict[str, Any], text: str, field: str) -> bool:
    """Whether the cell is meant as a list or an object, and not as text that looks like one."""
    if isinstance(value, dict):
        return bool(_KNOWN_KEYS & value.keys() or _PRINTED_OBJECT.match(text))
    if field not in ("passages", "answers"):
        return True
    # "[1]" is more likely a citation or an interval than a list of answers.
    items = [item for item in value if item is not None] or value
    if field == "passages":  # HotpotQA's are pairs, each of which starts with a title.
        items = [item[0] if isinstance(item, list) and len(item) == 2 else item for item in items]
    return all(isinstance(item, str | dict | bool) for item in items)


def _parse_printed(text: str) -> Any:
    """Parses Python's or NumPy's print of a value into JSON's types."""
    literal = _NUMPY_SYNTAX.sub(lambda part: _PYTHON_SYNTAX.get(str(part.lastgroup), part[0]), text)
    with warnings.catch_warnings(action="ignore"):  # About unknown escapes.
        (value,) = ast.literal_eval(f"[{literal}]")
    return json.loads(json.dumps(value))
