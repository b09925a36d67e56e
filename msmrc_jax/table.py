"""Rows of figures, shown for people: as Markdown in a terminal or a file, and as HTML."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from msmrc_jax import markup

_SPELLINGS = {"rouge_l": "ROUGE-L", "bleu_": "BLEU-", "f1": "F1", "auroc": "AUROC", "_": " "}
_TITLES = {
    "count": "Questions",
    "always_answer_f1": "Answerability F1 of always answering",
    "p50": "Median",
    "p90": "90%",
    "p99": "99%",
    "p100": "Longest",
}
# The cells of these columns are themselves names, such as "rouge_l".
_NAME_COLUMNS = ("metric", "answer_kind")
# These columns run from 0 to 100. A small number in another may be a probability or a setting.
_PERCENTAGE_COLUMN = re.compile(
    r"rouge|bleu|f1|exact_match|answer(ed|able)|expected|percent|^(value|first|second|difference)$"
)


@dataclasses.dataclass(frozen=True, repr=False)
class Table:
    """A table of figures. Its `rows` are plain dicts, so `pandas.DataFrame(table.rows)` works.

    A column's 95% interval, where it has one, is in `NAME_low` and `NAME_high`. When the table is
    shown, each column gets its `title`, a percentage has one decimal, and text stays as it is.
    """

    rows: list[dict[str, Any]]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def __repr__(self) -> str:
        """Returns the table as Markdown, in aligned columns."""
        header, *body = ([_markdown_cell(cell) for cell in row] for row in self._cells())
        widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
        rule = ["-" * width for width in widths]
        lines = [" | ".join(map(str.ljust, row, widths)) for row in [header, rule, *body]]
        return "\n".join(f"| {line} |" for line in lines)

    def _repr_html_(self) -> str:
        header, *body = self._cells()
        body_html = "".join(_html_row("td", row) for row in body)
        return f"<table><thead>{_html_row('th', header)}</thead><tbody>{body_html}</tbody></table>"

    def _cells(self) -> list[list[str]]:
        """Returns the header, then each row as text. An interval joins the cell of its value."""
        names = [name for name in self.columns if not name.endswith(("_low", "_high"))]
        body = [[_cell(row, name) for name in names] for row in self.rows]
        return [[title(name) for name in names], *body]


def title(name: str) -> str:
    """Returns the heading for a column or a metric, such as "ROUGE-L" for "rouge_l"."""
    words = _TITLES.get(name, name)
    for key_spelling, spelling in _SPELLINGS.items():
        words = words.replace(key_spelling, spelling)
    return words[:1].upper() + words[1:]


def with_interval(name: str, value: float | None, bounds: Sequence[float] | None) -> dict[str, Any]:
    """Returns a row's entries for a value, and for its lower and upper bound if it has them."""
    if value is None or not bounds:
        return {name: value}
    low, high = bounds
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def metric_rows(figures: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns a row for each figure that `score` gives, with any difference from a baseline."""
    rows = []
    for name, value in figures.items():
        if isinstance(value, Mapping) or (name in ("unlabelled", "errors") and not value):
            continue
        row = {"metric": name} | with_interval("value", value, figures["intervals"].get(name))
        if name in figures.get("minus_baseline", {}):
            difference, *bounds = figures["minus_baseline"][name]
            row |= with_interval("minus_baseline", difference, bounds)
        rows.append(row)
    return rows


def _cell(row: dict[str, Any], name: str) -> str:
    value = row.get(name)
    if value is None:
        return ""
    if f"{name}_low" in row:
        return f"{value:.1f} ({row[f'{name}_low']:.1f} to {row[f'{name}_high']:.1f})"
    if isinstance(value, float):
        is_percentage = abs(value) >= 10 or _PERCENTAGE_COLUMN.search(name)
        return f"{value:.1f}" if is_percentage else f"{value:.3g}"
    return title(value) if name in _NAME_COLUMNS else str(value)


def _markdown_cell(text: str) -> str:
    """Escapes bars and removes line breaks, either of which would end the cell."""
    return " ".join(text.replace("|", r"\|").split())


def _html_row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{markup.text(cell)}</{tag}>" for cell in cells) + "</tr>"
