"""Passages as HTML, with word scores as shading. Styles are inline, since Jupyter drops others."""

import html
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Float, Int

_FAINTEST = 0.05
_MARK = "background:none;color:inherit;font-weight:600;border-bottom:3px solid #1a73e8"
_PASSAGE = "margin:.4em 0;line-height:1.7;white-space:pre-wrap;overflow-wrap:anywhere"


class Shading(NamedTuple):
    """The characters and the score of each word of a passage."""

    starts: "Int[np.ndarray, ' words']"
    ends: "Int[np.ndarray, ' words']"
    scores: "Float[np.ndarray, ' words']"


class Context(NamedTuple):
    """What an answer was drawn from. `shadings` has the passages that were read."""

    question: str
    passages: Sequence[str]
    shadings: Mapping[int, Shading]


def text(value: object) -> str:
    """Jupyter would read what lies between two dollar signs of one element as a formula."""
    return html.escape(str(value)).replace("$", "<span>$</span>")


def note(value: object) -> str:
    return f'<small style="opacity:.75">{text(value)}</small>'


def passages(context: Context, spans: Iterable[tuple[int, int, int]]) -> str:
    """Marks each `(passage, start, end)`. If some passage has a mark, the others fold away."""
    marks: dict[int, list[tuple[int, int]]] = {}
    for index, start, end in spans:
        marks.setdefault(index, []).append((start, end))
    shown = {
        index: f'<p dir="auto" style="{_PASSAGE}">{note(f"[{index}]")} '
        f"{_marked(passage, context.shadings.get(index), marks.get(index, []))}</p>"
        for index, passage in enumerate(context.passages)
    }
    cited = "".join(shown.pop(index) for index in marks or list(shown)[:1])
    if not shown:
        return cited
    summary = note(f"{len(shown)} other passage{'s' * (len(shown) > 1)}")
    return f"{cited}<details><summary>{summary}</summary>{''.join(shown.values())}</details>"


def _marked(passage: str, shading: Shading | None, marks: list[tuple[int, int]]) -> str:
    edges, parts = [0, *itertools.chain(*sorted(marks)), len(passage)], []
    for number, (start, end) in enumerate(itertools.pairwise(edges)):
        part = _shaded(passage, shading, start, end) if shading else text(passage[start:end])
        parts.append(f'<mark style="{_MARK}">{part}</mark>' if number % 2 else part)
    return "".join(parts)


def _shaded(passage: str, shading: Shading, position: int, stop: int) -> str:
    inside = (shading.starts >= position) & (shading.ends <= stop) & (shading.scores >= _FAINTEST)
    parts = []
    for start, end, score in zip(*(array[inside].tolist() for array in shading), strict=True):
        style = f"background:#ffbe00{round(180 * min(score, 1)):02x}"
        word = f'<span title="{score:.2f}" style="{style}">{text(passage[start:end])}</span>'
        parts += [text(passage[position:start]), word]
        position = end
    return "".join([*parts, text(passage[position:stop])])
