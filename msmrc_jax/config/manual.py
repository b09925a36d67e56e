"""The manual's table of keys. `python -m msmrc_jax.config.manual docs/configs.md` rewrites it."""

import re
import sys
from pathlib import Path

from msmrc_jax.config.key import Key, Trait
from msmrc_jax.config.keys import KEYS

_HEADER = "| Key | Default | Allowed | Meaning | Marks |\n|---|---|---|---|---|\n"
# docs/configs.md explains the marks, above the table.
_MARKS = {
    "flag": Trait.READER,
    "stored": Trait.STORED,
    "model": Trait.NEEDS_MODEL,
    "free": Trait.FREE_ON_RESUME,
    "host": Trait.PER_HOST,
    "rows": Trait.CHANGES_ROWS | Trait.SWITCHES_ROWS,
}


def with_current_table(page: str) -> str:
    """The text of docs/configs.md, with its table of keys made afresh from the declarations."""
    before, after = re.split(r"^\| Key \| Default \|.*\n(?:\|.*\n)*", page, flags=re.MULTILINE)
    return before + _HEADER + "".join(map(_row, KEYS.values())) + after


def _row(key: Key) -> str:
    allowed = ", ".join(f"`{choice}`" for choice in key.range.choices) or key.range.wording
    marks = ", ".join(mark for mark, traits in _MARKS.items() if traits & key.traits)
    cells = [f"`{key.name}`", _default(key), allowed, key.meaning, marks]
    return f"| {' | '.join(cells)} |\n"


def _default(key: Key) -> str:
    if isinstance(key.default, str | tuple):
        return f"`{key.default}`" if key.default else "empty"
    return str(key.default).lower()


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_current_table(path.read_text(encoding="utf-8")), encoding="utf-8")
