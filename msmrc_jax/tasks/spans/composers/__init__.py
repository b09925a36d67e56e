"""The values of `decode.composer`."""

import inspect
from collections.abc import Callable
from typing import TypeVar

from msmrc_jax.config.keys import READER_SETTINGS
from msmrc_jax.errors import InputError
from msmrc_jax.plugins import Registry, check_name
from msmrc_jax.tasks.spans.composers.base import ExpectedOverlapComposer, SpanComposer
from msmrc_jax.tasks.spans.composers.ngram import NgramComposer
from msmrc_jax.tasks.spans.composers.syntactic import SyntacticComposer

ComposerClass = TypeVar("ComposerClass", bound=type[SpanComposer])

BUILT_IN: dict[str, type[SpanComposer]] = {
    "expected_overlap": ExpectedOverlapComposer,
    "ngram": NgramComposer,
    "syntactic": SyntacticComposer,
}
COMPOSERS = Registry[type[SpanComposer]]("composer", "decode.composer", BUILT_IN)


def register_composer(name: str) -> Callable[[ComposerClass], ComposerClass]:
    """Returns a decorator for a subclass of `SpanComposer`, which `decode.composer` can name."""
    check_name("composer", name)

    def register(composer: ComposerClass) -> ComposerClass:
        _check_composer(name, composer)
        COMPOSERS.add(name, composer)
        return composer

    return register


def _check_composer(name: str, composer: type[SpanComposer]) -> None:
    if not (inspect.isclass(composer) and issubclass(composer, SpanComposer)):
        raise InputError(f"composer {name!r} must be a subclass of SpanComposer, not {composer!r}")
    if missing := sorted(composer.__abstractmethods__):
        raise InputError(f"composer {name!r} must define {', '.join(missing)}")
    for option, default in composer.options.items():
        if option in READER_SETTINGS:
            raise InputError(
                f"composer {name!r}: {option!r} is a built-in setting, which it can read without"
                " declaring it; give its own option another name"
            )
        if type(default) not in (bool, int, float, str):
            raise InputError(
                f"composer {name!r}: the default of {option!r} must be a bool, an int, a float or a"
                f" str, not {default!r}"
            )
