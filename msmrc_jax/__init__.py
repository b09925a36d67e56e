"""Reading comprehension where the answer is not one span of the text.

The names here and in `msmrc_jax.analysis` are the public interface; all else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from msmrc_jax.answer import Answer, QuestionSpan, Span
    from msmrc_jax.config import load_config
    from msmrc_jax.dataset.reading import read_examples
    from msmrc_jax.errors import InfrastructureError, InputError
    from msmrc_jax.evaluation.scoring import score
    from msmrc_jax.example import Example
    from msmrc_jax.experiment import train
    from msmrc_jax.inference.reader import Reader
    from msmrc_jax.plugins import load_plugin
    from msmrc_jax.tasks.compose import Composer
    from msmrc_jax.tasks.extractive.compose import SpanChoice
    from msmrc_jax.tasks.extractive.model import Head
    from msmrc_jax.tasks.features import Features, Featurizer
    from msmrc_jax.tasks.losses import ForwardPass, Loss, register_loss
    from msmrc_jax.tasks.model import Model
    from msmrc_jax.tasks.multispan.composers import register_composer
    from msmrc_jax.tasks.multispan.span_composer import SpanComposer
    from msmrc_jax.tasks.registry import register_task, task_parts
    from msmrc_jax.tasks.scores import PassageScores, Scores
    from msmrc_jax.tasks.task import TaskParts

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Composer",
    "Example",
    "Features",
    "Featurizer",
    "ForwardPass",
    "Head",
    "InfrastructureError",
    "InputError",
    "Loss",
    "Model",
    "PassageScores",
    "QuestionSpan",
    "Reader",
    "Scores",
    "Span",
    "SpanChoice",
    "SpanComposer",
    "TaskParts",
    "load_config",
    "load_plugin",
    "read_examples",
    "register_composer",
    "register_loss",
    "register_task",
    "score",
    "task_parts",
    "train",
]

# Each name's module, which is imported on first use, so that `msmrc --help` does not wait for JAX.
_MODULES = {
    "Answer": "answer",
    "Span": "answer",
    "QuestionSpan": "answer",
    "Example": "example",
    "InputError": "errors",
    "InfrastructureError": "errors",
    "Reader": "inference.reader",
    "load_config": "config",
    "read_examples": "dataset.reading",
    "score": "evaluation.scoring",
    "train": "experiment",
    # For plugins.
    "load_plugin": "plugins",
    "register_composer": "tasks.multispan.composers",
    "SpanComposer": "tasks.multispan.span_composer",
    "SpanChoice": "tasks.extractive.compose",
    "PassageScores": "tasks.scores",
    "register_loss": "tasks.losses",
    "ForwardPass": "tasks.losses",
    "Loss": "tasks.losses",
    "register_task": "tasks.registry",
    "task_parts": "tasks.registry",
    "TaskParts": "tasks.task",
    "Featurizer": "tasks.features",
    "Features": "tasks.features",
    "Model": "tasks.model",
    "Head": "tasks.extractive.model",
    "Composer": "tasks.compose",
    "Scores": "tasks.scores",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
