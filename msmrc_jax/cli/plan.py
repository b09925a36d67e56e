"""`msmrc plan`."""

import argparse
import json

from msmrc_jax.cli import output
from msmrc_jax.config import load_config
from msmrc_jax.devices.topologies import planned_devices as tpu_devices

_ADVICE = (
    "It does not fit. Try model.dtype=bfloat16, model.remat=true, more train.microbatches, or a"
    " larger mesh.fsdp."
)


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    devices = tpu_devices(arguments.topology) if arguments.topology else None
    # Imported late, since libtpu reads its switches when JAX is imported.
    from msmrc_jax.artifacts import stored
    from msmrc_jax.devices import sharding
    from msmrc_jax.tasks.registry import build_task
    from msmrc_jax.text.tokenizer import Tokenizer
    from msmrc_jax.training.plan import plan

    mesh = sharding.make_mesh(config.mesh, devices)
    architecture, heads = stored.describe_model(config.model.backbone)
    task = build_task(config, architecture, Tokenizer.placeholder())
    result = plan(task, mesh, heads, arguments.rows_per_question)
    if arguments.json:
        print(json.dumps(result))
        return
    result["mesh"] = " ".join(f"{axis}={size}" for axis, size in result["mesh"].items())
    result["parameters"] = f"{result['parameters']:,}"
    result["model_flops_per_step"] = f"{result['model_flops_per_step']:.3g}"
    output.print_table(["plan", "value"], result.items())
    if not result["fits"]:
        print(_ADVICE)
