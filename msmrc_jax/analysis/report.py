"""The report: one HTML page that needs no other file and no network."""

import base64
import hashlib
import os
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from msmrc_jax import __version__
from msmrc_jax.analysis import breakdowns, runs
from msmrc_jax.analysis.study import Study, quality
from msmrc_jax.evaluation.evaluating import decoding_keys

_HERE = Path(__file__).parent
_HEADLINES = {"rouge_l": "ROUGE-L", "bleu_1": "BLEU-1", "answerability_f1": "Answerability F1"}


def report(study: Study, data: str, run: str | os.PathLike[str] | None, shown: int) -> str:
    """`run` is the folder with the logs, if there is one. The browser gets `shown` questions."""
    script = (_HERE / "report.js").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["image"] = _image
    metrics, tables = study.metrics(), {by: study.breakdown(by) for by in breakdowns.GROUPINGS}
    return environment.get_template("report.html").render(
        study=study,
        data=data,
        version=__version__,
        headlines={_HEADLINES[r["metric"]]: r for r in metrics.rows if r["metric"] in _HEADLINES},
        metrics=metrics,
        settings=decoding_keys(study._pipeline.task.config),
        abstains=study._abstain,
        curves=_curves(run) if run else {},
        breakdowns=tables,
        calibrated=study._pipeline.calibration is not None,
        all_answerable=study._measured.answerable.all(),
        questions=_questions(study, shown),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _image(chart: Any) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(chart._repr_svg_().encode()).decode()}"


def _curves(run: str | os.PathLike[str]) -> dict[str, Any]:
    logged = {
        name for s in ("train", "dev") for row in runs.training_log(run, s).rows for name in row
    }
    wanted = {
        "Losses": ("loss", ()),
        "Dev figures": ("rouge_l", ("rouge_l", "bleu_1")),
        "Learning rate": ("learning_rate", ("learning_rate",)),
        "Beta": ("beta", ("beta",)),
    }
    return {
        title: runs.plot_training(run, *names)
        for title, (needed, names) in wanted.items()
        if needed in logged
    }


def _questions(study: Study, shown: int) -> list[dict[str, Any]]:
    count, qualities = len(study.examples), quality(study)
    kind_of, _ = breakdowns.GROUPINGS["answer_kind"]
    return [
        {
            "card": study.show(index).html,
            "score": study.answers[index].score,
            "quality": round(qualities[index], 2),
            "kind": kind_of(study.examples[index]),
            "abstained": study.answers[index].text is None,
            "warned": bool(study.answers[index].warnings),
        }
        for index in np.linspace(0, count, min(shown, count), endpoint=False, dtype=int).tolist()
    ]
