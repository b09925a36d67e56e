"""Rows of figures that show themselves in a notebook, a terminal or a chart."""

import dataclasses
import difflib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msmrc_jax import markup
from msmrc_jax.analysis.titles import title
from msmrc_jax.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, repr=False)
class Table:
    """A table of figures. Its `rows` are plain dicts, so `pandas.DataFrame(table.rows)` works.

    A column's 95% interval, where it has one, is in `NAME_low` and `NAME_high`.
    """

    rows: list[dict[str, Any]]

    def plot(self, x: str, *ys: str, by: str | None = None) -> "Figure":
        """Draws the columns `ys` against `x`, with a series for each value of the column `by`."""
        # Matplotlib is slow to import, and most uses of a table need none.
        from msmrc_jax.analysis import plots

        if self.rows:
            self._require_columns([x, *(ys or ["a column to plot"]), *([by] if by else [])])
        return plots.chart(self.rows, x, ys, by)

    def __repr__(self) -> str:
        """Returns the table as Markdown, in aligned columns."""
        header, *body = ([_markdown_cell(cell) for cell in row] for row in self._cells())
        widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
        rule = ["-" * width for width in widths]
        lines = [" | ".join(map(str.ljust, row, widths)) for row in [header, rule, *body]]
        return "\n".join(f"| {line} |" for line in lines)

    def _repr_html_(self) -> str:
        """Shows names as headings for people: "ROUGE-L", and not "rouge_l"."""
        names, *body = self._cells()
        header = list(map(title, names))
        if names[:1] in (["metric"], ["answer_kind"]):
            body = [[title(name), *cells] for name, *cells in body]
        body_html = "".join(_html_row("td", row) for row in body)
        return f"<table><thead>{_html_row('th', header)}</thead><tbody>{body_html}</tbody></table>"

    def _columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def _require_columns(self, names: list[str]) -> None:
        columns = self._columns()
        for name in names:
            if name not in columns:
                nearest_first = difflib.get_close_matches(name, columns, len(columns), cutoff=0)
                raise InputError(f"the table lacks {name!r}; it has {', '.join(nearest_first)}")

    def _cells(self) -> list[list[str]]:
        """Returns the header, then each row as text. An interval joins the cell of its value."""
        names = [name for name in self._columns() if not name.endswith(("_low", "_high"))]
        return [names, *([_cell(row, name) for name in names] for row in self.rows)]


def with_interval(name: str, value: float | None, bounds: Sequence[float] | None) -> dict[str, Any]:
    """Returns a row's entries for a value, and for its lower and upper bound if it has them."""
    if value is None or not bounds:
        return {name: value}
    low, high = bounds
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _cell(row: dict[str, Any], name: str) -> str:
    value = row.get(name)
    if f"{name}_low" in row:
        return f"{value:.1f} ({row[f'{name}_low']:.1f} to {row[f'{name}_high']:.1f})"
    if isinstance(value, float):
        # BLEU's guard against dividing by zero leaves a trace where it should be 0.
        is_score = abs(value) >= 10 or name.startswith(("rouge", "bleu"))
        return f"{value:.1f}" if is_score else f"{value:.3g}"
    return "" if value is None else str(value)


def _markdown_cell(text: str) -> str:
    """Escapes bars and removes line breaks, either of which would end the cell."""
    return " ".join(text.replace("|", r"\|").split())


def _html_row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{markup.text(cell)}</{tag}>" for cell in cells) + "</tr>"
