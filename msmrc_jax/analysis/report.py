"""The report: one HTML page that needs no other file and no network."""

import base64
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure

from msmrc_jax import __version__
from msmrc_jax.analysis import breakdowns, plots, runs
from msmrc_jax.analysis.study import Study, answer_quality
from msmrc_jax.config import Trait, values_with

_HERE = Path(__file__).parent
_HEADLINES = {"rouge_l": "ROUGE-L", "bleu_1": "BLEU-1", "answerability_f1": "Answerability F1"}
# The charts of a run's log, after that of its losses. Each is drawn if its first figure is logged.
_CURVES = {
    "Dev figures": ("rouge_l", "bleu_1"),
    "Learning rate": ("learning_rate",),
    "Beta": ("beta",),
}


class _Question(NamedTuple):
    """One example's HTML, and what the page's script sorts and filters it by."""

    card: str
    score: float
    quality: float
    kind: str
    abstained: bool
    warned: bool


def report(study: Study, data: str, run: str | os.PathLike[str] | None, shown: int) -> str:
    """Returns the page's HTML.

    Args:
        study: The model's answers.
        data: What to call the data in the page's title.
        run: The folder with the training log, if the model is a run.
        shown: The most questions to include as examples.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["image"] = _image_url
    # The page's security policy lets only the script with this hash run.
    script = (_HERE / "report.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()

    metrics = study.metrics()
    headlines = {
        _HEADLINES[row["metric"]]: row for row in metrics.rows if row["metric"] in _HEADLINES
    }
    return environment.get_template("report.html").render(
        study=study,
        data=data,
        version=__version__,
        headlines=headlines,
        metrics=metrics,
        settings=_settings(study),
        curves=_training_curves(runs.read_run_log(run)) if run else {},
        breakdowns={by: study.breakdown(by) for by in breakdowns.GROUPINGS},
        all_answerable=study.measurements.answerable.all(),
        questions=_questions(study, shown),
        script=script,
        script_hash=script_hash,
    )


def _image_url(figure: Figure) -> str:
    encoded = base64.b64encode(plots.to_svg(figure).encode()).decode()
    return f"data:image/svg+xml;base64,{encoded}"


def _settings(study: Study) -> dict[str, object]:
    return {
        name: ", ".join(value) if isinstance(value, tuple) else value
        for name, value in values_with(study.config, Trait.STORED).items()
    }


def _training_curves(log: runs.RunLog) -> dict[str, Figure]:
    logged = {name for row in log.train.rows + log.dev.rows for name in row}
    curves = {}
    if "loss" in logged:
        curves["Losses"] = runs.plot_log(log, ())
    for title, names in _CURVES.items():
        if names[0] in logged:
            curves[title] = runs.plot_log(log, names)
    return curves


def _questions(study: Study, shown: int) -> list[_Question]:
    """Returns up to `shown` questions, evenly spaced through the data."""
    count = len(study.examples)
    indices = np.linspace(0, count, min(shown, count), endpoint=False, dtype=int).tolist()
    qualities = answer_quality(study)
    return [
        _Question(
            card=study.show(index).html,
            score=study.answers[index].score,
            quality=round(qualities[index], 2),
            kind=breakdowns.answer_kind(study.examples[index]),
            abstained=study.answers[index].text is None,
            warned=bool(study.answers[index].warnings),
        )
        for index in indices
    ]
