"""A table of figures that can also draw itself. Charts use no pyplot, and so no global state."""

import difflib
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from msmrc_jax import table
from msmrc_jax.errors import InputError
from msmrc_jax.table import title

Rows = Sequence[Mapping[str, Any]]

# A line with more points than this has no markers.
_MAX_MARKED_POINTS = 30
# Category labels are slanted once, side by side, they would take more characters than this.
_MAX_LABEL_CHARACTERS = 44
# The share of the space between two categories that their bars fill.
_BARS_WIDTH = 0.8


class Chart(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_svg_(self) -> str:
        file = io.StringIO()
        self.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
        return file.getvalue()


class _Series(NamedTuple):
    """One line, or the bars of one colour: the values of `column` in `rows`."""

    label: str
    column: str
    rows: Rows


class Table(table.Table):
    """A table of figures. Its `rows` are plain dicts, so `pandas.DataFrame(table.rows)` works."""

    def plot(self, x: str, *ys: str, by: str | None = None) -> Chart:
        """Draws the columns `ys` against `x`: as lines if that holds numbers, and as bars if text.

        Each value of the column `by` gets its own series. The bars of a column Y show the interval
        in `Y_low` and `Y_high`, if there is one.
        """
        columns = self.columns
        for name in [x, *(ys or ["a column to plot"]), *([by] if by else [])]:
            if self.rows and name not in columns:
                nearest_first = difflib.get_close_matches(name, columns, len(columns), cutoff=0)
                raise InputError(f"the table lacks {name!r}; it has {', '.join(nearest_first)}")

        figure, axes = _blank_chart(x_label=title(x), y_label=title(ys[0]) if len(ys) == 1 else "")
        all_series = _split_into_series(self.rows, ys, by)
        x_values = [row[x] for row in self.rows if any(row.get(y) is not None for y in ys)]
        categories = list(dict.fromkeys(value for value in x_values if isinstance(value, str)))
        if categories:
            _draw_bars(axes, all_series, x, categories)
        else:
            _draw_lines(axes, all_series, x)
            if all(isinstance(value, int) for value in x_values):
                axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if len(all_series) > 1:
            figure.legend(loc="outside upper center", ncols=2, frameon=False)
        return figure


def reliability(rows: Rows) -> Chart:
    """Draws how often the passages hold an answer, against the score that predicts it."""
    figure, axes = _blank_chart(x_label="score", y_label="")
    axes.plot([0, 1], [0, 100], "--", color="0.6", label="calibrated")
    for column, label in (("answerable", "% answerable"), ("rouge_l", "ROUGE-L")):
        bins = [row for row in rows if row[column] is not None]
        if not bins:
            continue
        largest_count = max(row["count"] for row in bins)
        axes.scatter(
            x=[row["score"] for row in bins],
            y=[row[column] for row in bins],
            s=[15 + 120 * row["count"] / largest_count for row in bins],
            label=label,
        )
    axes.set(xlim=(-0.03, 1.03), ylim=(-4, 105))
    figure.legend(loc="outside upper center", ncols=3, frameon=False, columnspacing=1)
    return figure


def _split_into_series(rows: Rows, ys: Sequence[str], by: str | None) -> list[_Series]:
    groups: dict[Any, list[Mapping[str, Any]]] = {}
    for row in rows:
        groups.setdefault(row.get(by) if by else None, []).append(row)
    all_series = []
    for group, group_rows in groups.items():
        for column in ys:
            label_parts = [title(column)] if len(ys) > 1 else []
            if by:
                label_parts.append(f"{by} {group}")
            rows_with_value = [row for row in group_rows if row.get(column) is not None]
            all_series.append(_Series(", ".join(label_parts), column, rows_with_value))
    return all_series


def _draw_lines(axes: Axes, all_series: list[_Series], x: str) -> None:
    for label, column, rows in all_series:
        marker = "o" if len(rows) <= _MAX_MARKED_POINTS else ""
        x_values = [row[x] for row in rows]
        axes.plot(x_values, [row[column] for row in rows], marker=marker, markersize=4, label=label)


def _draw_bars(axes: Axes, all_series: list[_Series], x: str, categories: list[str]) -> None:
    bar_width = _BARS_WIDTH / len(all_series)
    for number, (label, column, rows) in enumerate(all_series):
        offset = bar_width * (number + 0.5) - _BARS_WIDTH / 2
        positions = [categories.index(row[x]) + offset for row in rows]
        values = np.array([row[column] for row in rows])
        lows = [row.get(f"{column}_low", row[column]) for row in rows]
        highs = [row.get(f"{column}_high", row[column]) for row in rows]
        errors = np.abs(np.array([lows, highs]) - values)
        axes.bar(positions, values, bar_width, yerr=errors, ecolor="0.3", label=label)

    is_crowded = max(map(len, categories)) * len(categories) > _MAX_LABEL_CHARACTERS
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_crowded else {}
    axes.set_xticks(range(len(categories)), categories, parse_math=False, **slant)


def _blank_chart(x_label: str, y_label: str) -> tuple[Chart, Axes]:
    figure = Chart(figsize=(4.8, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.9")
    return figure, axes
