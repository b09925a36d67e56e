"""One question as HTML: gold and predicted answers side by side, above the passages."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence

from msmrc_jax import markup
from msmrc_jax.answer import Answer, passages_html
from msmrc_jax.evaluation.metrics import rouge_l
from msmrc_jax.example import Example

_COLUMNS = (
    "display:grid;grid-template-columns:repeat(auto-fit,minmax(8em,1fr));gap:1em;margin:.5em 0"
)


@dataclasses.dataclass(frozen=True, repr=False)
class Cards:
    """Shows itself in a notebook."""

    html: str

    @classmethod
    def of(cls, cards: Iterable[str]) -> "Cards":
        return cls("<hr>".join(cards) or "<p>No questions.</p>")

    def _repr_html_(self) -> str:
        return f'<div style="max-width:60em">{self.html}</div>'


def card(example: Example, references: Sequence[str], answers: Mapping[str, Answer]) -> str:
    """`answers` are keyed by their titles. With several, each shows its own passages."""
    gold = "<br>".join(map(markup.text, references)) or "<i>Unanswerable</i>"
    columns = [f'{markup.note("Gold")}<div dir="auto">{gold}</div>']
    for title, answer in answers.items():
        quality = 100 * rouge_l(answer.text, references)
        facts = [title, f"score {answer.score:.2f}"]
        facts += [f"ROUGE-L {quality:.0f}"] * (not math.isnan(quality))
        said = markup.text(answer.text) if answer.text else "<i>Empty</i>"
        if answer.text is None:
            said = f"<i>No answer: {markup.text(answer.reason)}</i>"
        warnings = "".join(f"<div>{markup.note(f'warning: {w}')}</div>" for w in answer.warnings)
        columns.append(f'{markup.note(" · ".join(facts))}<div dir="auto">{said}</div>{warnings}')
    sides = "".join(f'<div style="overflow-wrap:anywhere">{column}</div>' for column in columns)
    sources = "".join(
        (markup.note(title) if len(answers) > 1 else "") + passages_html(answer)
        for title, answer in answers.items()
    )
    name = "" if example.id is None else markup.note(f"id {example.id}")
    question = f'<div dir="auto"><b>{markup.text(example.question)}</b> {name}</div>'
    return f'{question}<div class="sides" style="{_COLUMNS}">{sides}</div>{sources}'
