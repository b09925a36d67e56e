"""Passages as HTML, with word scores as shading. Styles are inline, since Jupyter drops others."""

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Float, Int

# A word that scores less than this is not shaded.
_MIN_SHADED_SCORE = 0.05
# The opacity, out of 255, of the shading of a word that scores 1. More hides light text.
_MAX_OPACITY = 120
_MARK_STYLE = "background:none;color:inherit;font-weight:600;border-bottom:3px solid #1a73e8"
_PASSAGE_STYLE = "margin:.4em 0;line-height:1.7;white-space:pre-wrap;overflow-wrap:anywhere"


class Shading(NamedTuple):
    """For each word of a passage, the offsets of its characters, and its score."""

    starts: "Int[np.ndarray, ' words']"
    ends: "Int[np.ndarray, ' words']"
    scores: "Float[np.ndarray, ' words']"


class Context(NamedTuple):
    """What an answer was drawn from. `shadings` has the passages that were read, by index."""

    question: str
    passages: Sequence[str]
    shadings: Mapping[int, Shading]


def text(value: object) -> str:
    """Escapes a value for HTML."""
    # Jupyter would read what lies between two dollar signs of one element as a formula.
    return html.escape(str(value)).replace("$", "<span>$</span>")


def note(value: object) -> str:
    """Escapes a value, and sets it in small, faint type."""
    return f'<small style="opacity:.75">{text(value)}</small>'


def passages(context: Context, spans: Iterable[tuple[int, int, int]], likely: Sequence[int]) -> str:
    """Returns all the passages, with each `(passage, start, end)` of `spans` underlined.

    Those with a span are shown, or the `likely` ones if none has one. The others are folded away.
    """
    marks: dict[int, list[tuple[int, int]]] = {}
    for index, start, end in spans:
        marks.setdefault(index, []).append((start, end))

    def paragraph(index: int) -> str:
        body = _marked(context.passages[index], context.shadings.get(index), marks.get(index, []))
        return f'<p dir="auto" style="{_PASSAGE_STYLE}">{note(f"[{index}]")} {body}</p>'

    all_indices = range(len(context.passages))
    shown = marks or dict.fromkeys(likely)
    shown_html = "".join(map(paragraph, shown))
    folded = [index for index in all_indices if index not in shown]
    if not folded:
        return shown_html
    summary = note("1 other passage" if len(folded) == 1 else f"{len(folded)} other passages")
    folded_html = "".join(map(paragraph, folded))
    return f"{shown_html}<details><summary>{summary}</summary>{folded_html}</details>"


def _marked(passage: str, shading: Shading | None, marks: list[tuple[int, int]]) -> str:
    """Returns one passage, with its words shaded and the character ranges `marks` underlined."""
    escaped = {character: text(character) for character in set(passage)}
    pieces = [escaped[character] for character in passage]
    edges = {edge for mark in marks for edge in mark}
    for start, end, score in zip(*shading, strict=True) if shading else ():
        # A word that a mark cuts through stays plain, since their tags would not nest.
        if score >= _MIN_SHADED_SCORE and edges.isdisjoint(range(start + 1, end)):
            style = f"background:#ffbe00{round(_MAX_OPACITY * min(float(score), 1)):02x}"
            pieces[start] = f'<span title="{score:.2f}" style="{style}">{pieces[start]}'
            pieces[end - 1] += "</span>"
    for start, end in marks:
        pieces[start] = f'<mark style="{_MARK_STYLE}">{pieces[start]}'
        pieces[end - 1] += "</mark>"
    return "".join(pieces)
