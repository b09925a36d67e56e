"""Charts of rows of figures. They use no pyplot, and so no global state."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Rows = Sequence[Mapping[str, Any]]

_TITLES = {"rouge_l": "ROUGE-L", **{f"bleu_{n}": f"BLEU-{n}" for n in range(1, 5)}}
_MARKED_POINTS = 30


class Chart(Figure):
    def _repr_svg_(self) -> str:
        file = io.StringIO()
        self.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
        return file.getvalue()


def chart(rows: Rows, x: str, ys: Sequence[str], by: str | None = None) -> Chart:
    """Lines over a number, or bars over a category. Intervals come from `Y_low` and `Y_high`."""
    figure, axes = _blank(x, _title(ys[0]) if len(ys) == 1 else "")
    series = {}
    for group in dict.fromkeys(row.get(by or "") for row in rows):
        for y in ys:
            parts = [_title(y)] * (len(ys) > 1) + [f"{by} {group}"] * bool(by)
            own = [row for row in rows if row.get(by or "") == group and row.get(y) is not None]
            series[", ".join(parts)] = y, own
    drawn = [row[x] for row in rows if any(row.get(y) is not None for y in ys)]
    categories = list(dict.fromkeys(value for value in drawn if isinstance(value, str)))
    for number, (name, (y, own)) in enumerate(series.items()):
        values = np.array([row[y] for row in own])
        if categories:
            width = 0.8 / len(series)
            at = [categories.index(row[x]) - 0.4 + width * (number + 0.5) for row in own]
            bounds = [[row.get(f"{y}_{end}", row[y]) for row in own] for end in ("low", "high")]
            axes.bar(at, values, width, yerr=np.abs(bounds - values), ecolor="0.3", label=name)
        else:
            marker = "o" if len(own) <= _MARKED_POINTS else ""
            axes.plot([row[x] for row in own], values, marker=marker, markersize=4, label=name)
    if categories:
        crowded = max(map(len, categories)) * len(categories) > 44
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if crowded else {}
        axes.set_xticks(range(len(categories)), categories, parse_math=False, **slant)
    elif all(isinstance(value, int) for value in drawn):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if len(series) > 1:
        figure.legend(loc="outside upper center", ncols=min(len(series), 2), frameon=False)
    return figure


def reliability(rows: Rows) -> Chart:
    """How often the passages hold an answer, against the score that predicts it."""
    figure, axes = _blank("score", "")
    axes.plot([0, 1], [0, 100], "--", color="0.6", label="calibrated")
    for name, label in (("answerable", "% answerable"), ("rouge_l", "ROUGE-L")):
        own = [row for row in rows if row[name] is not None]
        points = [row["score"] for row in own], [row[name] for row in own]
        most = max((row["count"] for row in own), default=1)
        axes.scatter(*points, [15 + 120 * row["count"] / most for row in own], label=label)
    axes.set(xlim=(-0.03, 1.03), ylim=(-4, 105))
    figure.legend(loc="outside upper center", ncols=3, frameon=False, columnspacing=1)
    return figure


def _blank(x: str, y: str) -> tuple[Chart, Axes]:
    figure = Chart(figsize=(4.8, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=_title(x), ylabel=y, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.9")
    return figure, axes


def _title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))
