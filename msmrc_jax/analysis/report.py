"""The report: one HTML page that needs no other file and no network."""

import base64
import hashlib
import os
from pathlib import Path

import jinja2
import numpy as np

from msmrc_jax import __version__
from msmrc_jax.analysis import breakdowns, runs
from msmrc_jax.analysis.study import Study
from msmrc_jax.analysis.table import Chart, Table
from msmrc_jax.table import title

_HERE = Path(__file__).parent
# The charts of a run's log, after that of its losses. Each is drawn if its first figure is logged.
_CURVES = {
    "Dev figures": ["rouge_l", "bleu_1"],
    "Learning rate": ["learning_rate"],
    "Beta": ["beta"],
}


def report(study: Study, data: str, run: str | os.PathLike[str] | None, shown: int) -> str:
    """Returns the page's HTML, with up to `shown` questions as examples.

    `data` is what to call the data, and `run` is the folder with the training log, if there is one.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"image": _image_url, "heading": title, "kind": breakdowns.answer_kind}
    # The page's security policy lets only the script with this hash run.
    script = (_HERE / "report.js").read_text(encoding="utf-8")
    return environment.get_template("report.html").render(
        study=study,
        data=data,
        version=__version__,
        metrics=study.metrics(),
        settings=study.model.settings(),
        curves=_training_curves(runs.whole_log(run)) if run else {},
        breakdowns={by: study.breakdown(by) for by in breakdowns.GROUPINGS},
        shown=_sample(study, shown),
        qualities=(100 * study.measurements.overall).round(2),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _sample(study: Study, count: int) -> list[int]:
    """Half are the worst answers, and a few head each other order. The rest are evenly spaced."""
    scores = np.array([answer.score for answer in study.answers])
    quality = study.measurements.overall
    chosen = set(np.lexsort([-scores, quality])[: (count + 1) // 2].tolist())
    for order in (np.lexsort([-scores, -quality]), np.argsort(scores), np.argsort(-scores)):
        chosen.update(order[: count // 20].tolist())
    rest = np.delete(np.arange(len(scores)), list(chosen))
    room = min(count - len(chosen), len(rest))
    spaced = rest[np.linspace(0, len(rest), room, endpoint=False, dtype=int)]
    return sorted([*chosen, *spaced.tolist()])


def _image_url(chart: Chart) -> str:
    encoded = base64.b64encode(chart._repr_svg_().encode()).decode()
    return f"data:image/svg+xml;base64,{encoded}"


def _training_curves(log: Table) -> dict[str, Chart]:
    curves = {"Losses": runs.plot_losses(log)} if "loss" in log.columns else {}
    for heading, names in _CURVES.items():
        if names[0] in log.columns:
            curves[heading] = log.plot("step", *names)
    return curves
