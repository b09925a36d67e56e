"""An export's README.md: what the model is, what it learnt from, its figures and its terms."""

import json
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from msmrc_jax.artifacts.metadata import ModelMetadata
from msmrc_jax.config import KEYS, flatten
from msmrc_jax.config.key import Trait
from msmrc_jax.config.source import DataSource

MODEL_CARD = "README.md"

# By the start of a named split's name.
_DATA_TERMS = {
    "msmarco/": "MS MARCO (Nguyen et al., Microsoft) is for non-commercial research only.",
    "squad/v": "SQuAD (Rajpurkar et al.) is under CC BY-SA 4.0.",
    "boolq:": "BoolQ (Clark et al.) is under CC BY-SA 3.0.",
    "sample:": "The sample that ships with msmrc_jax is model-written, and under the MIT licence.",
}
_METRICS = {"rouge_l": "ROUGE-L", "bleu_1": "BLEU-1", "f1": "F1", "count": "Questions"}
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")

# The name of some data, and the figures that `evaluate` gave on it.
Figures = tuple[str, Mapping[str, Any]]


def model_card(metadata: ModelMetadata, figures: list[Figures]) -> str:
    """Returns the card as Markdown. It names files without their folders, which may be private."""
    config = metadata.settings({})
    backbone = config.model.backbone
    is_public = bool(metadata.backbone_commit and _HUB_ID.fullmatch(backbone))
    backbone = backbone if is_public else PurePath(backbone).name
    header = ["library_name: msmrc_jax", "pipeline_tag: question-answering"]
    header += [f"base_model: {backbone}"] if is_public else []
    sources = [DataSource.parse(text).path for text in config.data.train]
    sections = [
        "\n".join(["---", *header, "---"]),
        f"# A {_code(config.task)} reader from {_code(backbone)}",
        'It answers questions from passages: `msmrc_jax.Reader.load("FOLDER")`.',
        "## Training data",
        "\n".join(f"- {_code(_data_name(source))}" for source in sources) or "None was added.",
        "## Figures",
        _figures_table(figures),
        "## Terms",
        "\n".join(f"- {line}" for line in _terms(backbone, sources)),
        "## Config",
        "These keys differ from their defaults. `msmrc.json` has them all.",
        f"```json\n{json.dumps(_changed_keys(flatten(config)), indent=2)}\n```",
    ]
    return "\n\n".join(sections) + "\n"


def _figures_table(figures: list[Figures]) -> str:
    if not figures:
        return "None were saved. `msmrc evaluate --save` keeps them for a later export."
    rows = [["Data", *_METRICS.values()], ["---"] * (1 + len(_METRICS))]
    for data, values in figures:
        rows.append([_code(_data_name(data)), *(str(round(values[name], 1)) for name in _METRICS)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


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


def _changed_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the keys that hold paths."""
    return {
        name: PurePath(value).name if isinstance(value, str) and value[:1] in ("/", "~") else value
        for name, value in values.items()
        if value != KEYS[name].default
        and Trait.PER_HOST not in KEYS[name].traits
        and name != "model.backbone"
    }


def _data_name(source: str) -> str:
    return source if source.startswith(tuple(_DATA_TERMS)) else PurePath(source).name


def _code(text: str) -> str:
    """A code span, which nothing in the text can end, nor the table's cell around it."""
    return "`" + re.sub(r"[`|\s]", " ", text) + "`"
