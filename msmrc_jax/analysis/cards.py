"""One question as HTML: gold and predicted answers side by side, above the passages."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence

from msmrc_jax import markup
from msmrc_jax.answer import Answer, passages_html
from msmrc_jax.evaluation.inspection import label
from msmrc_jax.evaluation.metrics import rouge_l
from msmrc_jax.example import Example

_COLUMNS = (
    "display:grid;grid-template-columns:repeat(auto-fit,minmax(8em,1fr));gap:1em;margin:.5em 0"
)


@dataclasses.dataclass(frozen=True, repr=False)
class Cards:
    """Questions with their answers, which a notebook displays."""

    html: str

    @classmethod
    def of(cls, cards: Iterable[str]) -> "Cards":
        return cls("<hr>".join(cards) or "<p>No questions.</p>")

    def _repr_html_(self) -> str:
        return f'<div style="max-width:60em">{self.html}</div>'


def card(example: Example, answers: Mapping[str, Answer]) -> str:
    """Returns the HTML of one question. `answers` are keyed by the titles of their columns."""
    question = f"<b>{markup.text(example.question)}</b> "
    if example.id is not None:
        question += markup.note(f"id {example.id}")

    references = example.answers or ()
    gold = "<br>".join(map(markup.text, references)) or "<i>Unanswerable</i>"
    columns = [_column("Gold", gold)]
    columns += [_answer_column(title, answer, references) for title, answer in answers.items()]

    # Each answer has its own spans and shading, so each shows its own copy of the passages.
    passages = ""
    for title, answer in answers.items():
        if len(answers) > 1:
            passages += markup.note(title)
        passages += passages_html(answer, () if answer.spans else _gold_passages(example))
    return (
        f'<div dir="auto">{question}</div>'
        f'<div class="sides" style="{_COLUMNS}">{"".join(columns)}</div>{passages}'
    )


def _gold_passages(example: Example) -> list[int]:
    """The passages that the data says hold the answer, or else the one with most of its words."""
    marked = [span.passage for span in example.gold_spans]
    marked += [index for index, is_selected in enumerate(example.selected or ()) if is_selected]
    return marked or [place.passage for place in label(example).places]


def _answer_column(title: str, answer: Answer, references: Sequence[str]) -> str:
    heading = f"{title} · score {answer.score:.2f}"
    if answer.text is not None:
        heading += f" · confidence {answer.confidence:.2f}"
    quality = 100 * rouge_l(answer.text, references)
    if not math.isnan(quality):
        heading += f" · ROUGE-L {quality:.0f}"
    if answer.text is None:
        body = f"<i>No answer: {markup.text(answer.reason)}</i>"
    else:
        body = markup.text(answer.text) or "<i>Empty</i>"
    return _column(heading, body, answer.warnings)


def _column(heading: str, body_html: str, warnings: Sequence[str] = ()) -> str:
    notes = "".join(f"<div>{markup.note(f'warning: {warning}')}</div>" for warning in warnings)
    content = f'{markup.note(heading)}<div dir="auto">{body_html}</div>{notes}'
    return f'<div style="overflow-wrap:anywhere">{content}</div>'
