"""Rows of figures that show themselves in a notebook, a terminal or a chart."""

import dataclasses
import difflib
from typing import TYPE_CHECKING, Any

from msmrc_jax import markup
from msmrc_jax.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, repr=False)
class Table:
    """`rows` are plain dicts, so `pandas.DataFrame(table.rows)` works.

    A column's 95% interval, where it has one, is in `NAME_low` and `NAME_high`.
    """

    rows: list[dict[str, Any]]

    def plot(self, x: str, *ys: str, by: str | None = None) -> "Figure":
        """Columns `ys` against `x`, with a series for each value of the column `by`."""
        from msmrc_jax.analysis import plots

        columns = self._columns()
        for name in (x, *(ys or ["a column to plot"]), by or x):
            if self.rows and name not in columns:
                nearest = difflib.get_close_matches(name, columns, len(columns), cutoff=0)
                raise InputError(f"the table lacks {name!r}; it has {', '.join(nearest)}")
        return plots.chart(self.rows, x, ys, by)

    def __repr__(self) -> str:
        """Markdown, in aligned columns."""
        cells = [[" ".join(c.replace("|", r"\|").split()) for c in row] for row in self._cells()]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)

    def _repr_html_(self) -> str:
        lines = [
            "".join(f"<{tag}>{markup.text(cell)}</{tag}>" for cell in row)
            for number, row in enumerate(self._cells())
            for tag in ["td" if number else "th"]
        ]
        body = "".join(f"<tr>{line}</tr>" for line in lines[1:])
        return f"<table><thead><tr>{lines[0]}</tr></thead><tbody>{body}</tbody></table>"

    def _columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def _cells(self) -> list[list[str]]:
        names = [name for name in self._columns() if not name.endswith(("_low", "_high"))]
        return [names, *([_cell(row, name) for name in names] for row in self.rows)]


def with_interval(name: str, value: float | None, bounds: Any) -> dict[str, Any]:
    if value is None or not bounds:
        return {name: value}
    return {name: value, f"{name}_low": bounds[0], f"{name}_high": bounds[1]}


def _cell(row: dict[str, Any], name: str) -> str:
    value = row.get(name)
    if f"{name}_low" in row:
        return f"{value:.1f} ({row[f'{name}_low']:.1f} to {row[f'{name}_high']:.1f})"
    if isinstance(value, float):
        return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return "" if value is None else str(value)
