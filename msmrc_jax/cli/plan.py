"""`msmrc plan`."""

import argparse
import json

from msmrc_jax.config.loading import load_config
from msmrc_jax.devices import topologies
from msmrc_jax.table import Table

_ADVICE = (
    "It does not fit. Try model.dtype=bfloat16, model.remat=true, more train.microbatches, or a"
    " larger mesh.fsdp."
)


def before_plugins(arguments: argparse.Namespace) -> None:
    """A plugin may import JAX, which then reads the switches for compiling without hardware."""
    if arguments.topology:
        topologies.prepare_environment(arguments.topology)


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    devices = topologies.planned_devices(arguments.topology) if arguments.topology else None
    # Imported late, since these import JAX.
    from msmrc_jax.artifacts import stored
    from msmrc_jax.devices import sharding
    from msmrc_jax.tasks.registry import build_task
    from msmrc_jax.text.tokenizer import Tokenizer
    from msmrc_jax.training.plan import plan

    mesh = sharding.make_mesh(config.mesh, devices)
    whole, heads = stored.describe_model(config.model.backbone, config.model.revision)
    architecture = stored.kept_architecture(whole, config.model.layers)
    heads = heads if architecture == whole else []
    task = build_task(config, architecture, Tokenizer.placeholder(), devices and devices[0])
    result = plan(task, mesh, heads, arguments.rows_per_question)
    if arguments.json:
        print(json.dumps(result))
        return
    left_out = result.pop("left_out", None)
    result["mesh"] = " ".join(f"{axis}={size}" for axis, size in result["mesh"].items())
    result["parameters"] = f"{result['parameters']:,}"
    result["model_flops_per_step"] = f"{result['model_flops_per_step']:.3g}"
    print(Table([{"plan": name, "figure": value} for name, value in result.items()]))
    if left_out:
        print(f"Left out: {left_out}")
    if not result["fits"]:
        print(_ADVICE)
