"""Reads the lists and objects that tables hold as text, as JSON, Python or NumPy prints them."""

import json
import re
import warnings
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats.json_text import MAX_DEPTH

_SPREADSHEET_ERRORS = {
    *("#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!"),
    *("#N/A", "#NULL!", "#SPILL!", "#CALC!"),
}
# An object with none of these keys is more likely a passage or an answer that happens to be JSON.
_KNOWN_KEYS = {"text", "passage_text", "sentences", "aliases", "spans"}
_CONSTANTS = {"None": None, "nan": None, "True": True, "False": False}
# Commas are skipped, because NumPy prints none.
_TOKEN = re.compile(
    r"""
    (?P<skip> [\s,:]++ | dtype=[\w'<>|]++ )
    | (?P<string> '(?:[^'\\\n]|\\.)*+' | "(?:[^"\\\n]|\\.)*+" )
    | (?P<number> -?\d++(?:\.\d*+)? )
    | (?P<constant> None | nan | True | False )
    | (?P<open> [\[{(] | (?:array|list|np\.\w++)\( )
    | (?P<close> [\]})] )
    | (?P<other> . )
    """,
    re.VERBOSE,
)
_PRINTED_OBJECT = re.compile(r"\[?\{'\w+':")


def cell_value(cell: str | None, field: str) -> Any:
    """Returns what a cell means for one of our fields. None stands for a blank cell."""
    if cell is None:
        return "" if field in ("question", "passages") else None
    if cell in _SPREADSHEET_ERRORS:
        raise InputError(f"the spreadsheet error {cell} stands in for the {field}; retype the cell")
    text = cell.strip()
    if field in ("id", "question"):
        return text
    value = parse_structure(text)
    if value is not None and _suits(value, text, field):
        return value
    return cell if field == "passages" else text


def parse_structure(text: str) -> list[Any] | dict[str, Any] | None:
    """Returns the list or object that the text spells, or None for ordinary text."""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # About unknown escapes.
            value = _parse_printed(text)
        if value is not None or not _PRINTED_OBJECT.match(text):
            return value
    except ValueError:
        pass
    raise InputError(f"the cell {text!r:.60} can't be read as a list; write it as JSON")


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
    """Parses Python's or NumPy's print of a value in one pass. Returns None if it is not one."""
    openers: list[str] = []
    levels: list[list[Any]] = [[]]  # The items so far, for each bracket that is open.
    for match in _TOKEN.finditer(text):
        token = match.group()
        match match.lastgroup:
            case "string":
                levels[-1].append(_unescaped(token[1:-1]))
            case "number":
                levels[-1].append(float(token) if "." in token else int(token))
            case "constant":
                levels[-1].append(_CONSTANTS[token])
            case "open" if len(openers) < MAX_DEPTH:
                openers.append(token)
                levels.append([])
            case "close" if openers:
                items = levels.pop()
                levels[-1].append(_container(openers.pop(), items))
            case "skip":
                pass
            case _:
                return None
    return levels[0][0] if not openers and len(levels[0]) == 1 else None


def _unescaped(text: str) -> str:
    return text.encode("latin-1", "backslashreplace").decode("unicode_escape")


def _container(opener: str, items: list[Any]) -> Any:
    if opener in ("[", "("):
        return items
    if opener == "{":
        keys = items[::2]
        is_object = len(items) % 2 == 0 and all(isinstance(key, str) for key in keys)
        return dict(zip(keys, items[1::2], strict=True)) if is_object else None
    return items[0] if items else None  # A call such as `array([...])` stands for its argument.
