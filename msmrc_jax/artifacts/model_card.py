"""An export's README.md: what the model is, what it learnt from, its figures and its terms."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from msmrc_jax.artifacts.metadata import Metadata
from msmrc_jax.config.key import Trait
from msmrc_jax.config.keys import KEYS
from msmrc_jax.config.source import DataSource
from msmrc_jax.table import Table

MODEL_CARD = "README.md"

# By the start of a named split's name.
_DATA_TERMS = {
    "msmarco/": "MS MARCO (Nguyen et al., Microsoft) is for non-commercial research only.",
    "squad/v": "SQuAD (Rajpurkar et al.) is under CC BY-SA 4.0.",
    "boolq:": "BoolQ (Clark et al.) is under CC BY-SA 3.0.",
    "sample:": "The sample that ships with msmrc_jax is model-written, and under the MIT licence.",
}
_METRICS = ("rouge_l", "bleu_1", "f1", "count")

# The name of some data, and the figures that `evaluate` gave on it.
Figures = tuple[str, Mapping[str, Any]]


def model_card(model: Metadata, name: str, figures: Sequence[Figures]) -> str:
    """Returns the card as Markdown. `model` holds no local path, and was opened as `name`."""
    config: dict[str, Any] = {"model.backbone": name, "data.train": ()}
    config |= model.training.config if model.training else {}
    backbone = config["model.backbone"]
    header = ["library_name: msmrc_jax", "pipeline_tag: question-answering"]
    header += [f"base_model: {backbone}"] if model.backbone_commit and "/" in backbone else []
    sources = [DataSource.parse(text).path for text in config["data.train"]]
    changed = {
        key: value
        for key, value in (config | model.settings()).items()
        if KEYS[key].check(value) != KEYS[key].default and Trait.PER_HOST not in KEYS[key].traits
    }
    sections = [
        "\n".join(["---", *header, "---"]),
        f"# A {_code(model.spec.task)} reader from {_code(backbone)}",
        'It answers questions from passages: `msmrc_jax.Reader.load("FOLDER")`.',
        "## Training data",
        "\n".join(f"- {_code(source)}" for source in sources) or "None was added.",
        "## Figures",
        _figures_table(figures),
        "## Terms",
        "\n".join(f"- {line}" for line in _terms(backbone, sources)),
        "## Config",
        "These keys differ from their defaults. `msmrc.json` has them all.",
        f"```json\n{json.dumps(changed, indent=2)}\n```",
    ]
    return "\n\n".join(sections) + "\n"


def _figures_table(figures: Sequence[Figures]) -> str:
    if not figures:
        return "None were saved. `msmrc evaluate --save` keeps them for a later export."
    rows = [
        {"data": _code(data_name(data))} | {name: values[name] for name in _METRICS}
        for data, values in figures
    ]
    return str(Table(rows))


def _terms(backbone: str, sources: list[str]) -> list[str]:
    lines = [f"The weights derive from {_code(backbone)}, whose licence applies to them."]
    for prefix, terms in _DATA_TERMS.items():
        if any(source.startswith(prefix) for source in sources):
            lines.append(terms)
    if not all(source.startswith(tuple(_DATA_TERMS)) for source in sources):
        lines.append(
            "The terms of the training files apply. If they hold rows of MS MARCO, those are for"
            " non-commercial research only."
        )
    return lines


def data_name(source: str) -> str:
    """A named split as it is, or a file's name without its folder."""
    return source if source.startswith(tuple(_DATA_TERMS)) else PurePath(source).name


def _code(text: str) -> str:
    """A code span, which nothing in the text can end, nor the table's cell around it."""
    return "`" + re.sub(r"[`|\s]", " ", text) + "`"
