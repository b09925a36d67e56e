"""Rewrites the tables of settings.md from the declarations of the keys."""

from pathlib import Path

from msmrc_jax.config.answering import CommonDecoding, GeneratorDecoding, ModelSpec, SpanDecoding
from msmrc_jax.config.key import Key, Trait, keys_of
from msmrc_jax.config.keys import KEYS

_GROUPS = {
    "What a model is": keys_of(ModelSpec),
    "Answering, with any model": keys_of(CommonDecoding),
    "Answering, with a span reader": keys_of(SpanDecoding),
    "Answering, with a generator": keys_of(GeneratorDecoding),
    "Training": KEYS,
}
# The page explains the marks, above its tables.
_MARKS = {
    "model": Trait.NEEDS_MODEL,
    "free": Trait.FREE_ON_RESUME,
    "host": Trait.PER_HOST,
    "rows": Trait.CHANGES_ROWS | Trait.SWITCHES_ROWS,
}


def with_current_tables(page: str) -> str:
    """The page's introduction, followed by tables that are made afresh from the declarations."""
    lines = [page.partition("\n## ")[0].rstrip()]
    listed: set[str] = set()
    for title, keys in _GROUPS.items():
        lines += ["", f"## {title}", "", "| Key | Default | Meaning | Marks |", "|---|---|---|---|"]
        lines += [_row(key) for key in keys.values() if key.name not in listed]
        listed |= {key.name for key in keys.values()}
    return "\n".join(lines) + "\n"


def _row(key: Key) -> str:
    meaning = key.meaning
    if not all(f"`{choice}`" in meaning for choice in key.range.choices):
        meaning += ". One of " + ", ".join(f"`{choice}`" for choice in key.range.choices)
    marks = ", ".join(mark for mark, traits in _MARKS.items() if traits & key.traits)
    return f"| `{key.name}` | {_default(key)} | {meaning} | {marks} |"


def _default(key: Key) -> str:
    if isinstance(key.default, str | tuple):
        return f"`{key.default}`" if key.default else "empty"
    return "`auto`" if key.default is None else str(key.default).lower()


if __name__ == "__main__":
    path = Path(__file__).with_name("settings.md")
    path.write_text(with_current_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
