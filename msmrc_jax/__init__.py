"""Reading comprehension where the answer is not one span of the text.

The names here and in `msmrc_jax.analysis` are the public interface; all else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from msmrc_jax.answer import Answer
    from msmrc_jax.config import load_config
    from msmrc_jax.dataset.reading import read_examples
    from msmrc_jax.errors import InputError
    from msmrc_jax.evaluation.scoring import score
    from msmrc_jax.example import Example
    from msmrc_jax.experiment import train
    from msmrc_jax.inference.reader import Reader

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Example",
    "InputError",
    "Reader",
    "load_config",
    "read_examples",
    "score",
    "train",
]

# Imported on first use, so that `msmrc --help` does not wait for JAX.
_MODULES = {
    "Answer": "answer",
    "Example": "example",
    "InputError": "errors",
    "Reader": "inference.reader",
    "load_config": "config",
    "read_examples": "dataset.reading",
    "score": "evaluation.scoring",
    "train": "experiment",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
