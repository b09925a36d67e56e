"""What a release offers stays. Lines may be added to `surface.txt`, and never removed."""

import dataclasses
import inspect
from pathlib import Path

import msmrc_jax
from msmrc_jax import analysis
from msmrc_jax.answer import Span
from msmrc_jax.cli import flags
from msmrc_jax.config import KEYS, config_names


def calls(name, function):
    yield name
    for index, given in enumerate(inspect.signature(function).parameters.values()):
        place = index if given.kind == given.POSITIONAL_OR_KEYWORD else given.kind.name.lower()
        default = "" if given.default is given.empty else f"={given.default!r}"
        yield f"{name}({place}: {given.name}{default})"


def python():
    offered = {name: getattr(msmrc_jax, name) for name in msmrc_jax.__all__} | {"Span": Span}
    offered |= {f"analysis.{name}": getattr(analysis, name) for name in analysis.__all__}
    for name, thing in offered.items():
        # A Reader is made by `load` alone.
        has_no_constructor = name in ("Reader", "InputError", "InfrastructureError")
        yield from [name] if has_no_constructor else calls(name, thing)
        for member in vars(thing) if inspect.isclass(thing) else ():
            if not member.startswith("_") and callable(getattr(thing, member)):
                yield from calls(f"{name}.{member}", getattr(thing, member))
        if dataclasses.is_dataclass(thing):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))


def commands():
    for name, parser in flags.build_parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions[1:]:
            flag = " ".join(action.option_strings) or action.metavar
            yield from (
                f"msmrc {name} {flag} {choice}".strip() for choice in action.choices or [""]
            )


def surface():
    keys = [f"config {name}={key.default!r}" for name, key in KEYS.items()]
    return [*python(), *commands(), *keys, *(f"--config={name}" for name in config_names())]


def test_the_public_surface_is_the_recorded_one():
    recorded = set((Path(__file__).parent / "surface.txt").read_text().splitlines())
    assert not recorded - set(surface()), "these were released, and must keep working"
    assert not set(surface()) - recorded, "add these to surface.txt, once their names are final"
