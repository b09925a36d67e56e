"""Models that are made to be timed and not to be right, with the `msmrc` command."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import msmrc_jax
from msmrc_jax.models.families import architecture_from_config, family_of

_QUESTION = {
    "question": "how deep is the well",
    "passages": [
        {"text": "The well is 42 metres deep.", "selected": True},
        {"text": "The mill sells bread.", "selected": False},
    ],
    "answers": ["42 metres"],
}
# A step this small leaves the backbone's weights as they are.
_ONE_EMPTY_STEP = {
    "train.steps": 1,
    "train.batch_size": 1,
    "train.learning_rate": 1e-30,
    "data.dev": "none",
    "data.workers": 1,
}


def export(folder: Path, settings: Mapping[str, Any], checkout: str = "") -> str:
    """Returns an export of `model.backbone`, with random values in the heads that it lacks.

    It is written inside the new `folder`, by the package in `checkout` if one is named.
    """
    folder.mkdir()
    data = folder / "question.jsonl"
    data.write_text(json.dumps(_QUESTION))
    own = {"data.train": str(data), "data.cache_dir": str(folder / "cache")}
    config = config_flag(folder, {**_ONE_EMPTY_STEP, **own, **settings})
    run_msmrc("train", config, f"--workdir={folder / 'run'}", checkout=checkout)
    run_msmrc("export", str(folder / "run"), str(folder / "export"), checkout=checkout)
    return str(folder / "export")


def export_span_reader(encoder: str, scratch: str, checkout: str = "") -> str:
    """A multi-span reader that ranks as the cross-encoder does."""
    settings = {"model.backbone": encoder, "model.max_length": 512, "model.yes_no_head": False}
    return export(Path(scratch, "reader"), settings, checkout)


def write_backbone(folder: Path, family: str, layers: int, width: int, **others: int) -> None:
    """Writes a BERT or a T5 with random weights. `others` go into its `config.json`."""
    head_width = min(width, 64)
    if family == "bert":
        sizes = {
            "hidden_size": width,
            "num_attention_heads": width // head_width,
            "intermediate_size": 4 * width,
            "num_hidden_layers": layers,
        }
    else:
        sizes = {
            "d_model": width,
            "d_kv": head_width,
            "num_heads": width // head_width,
            "d_ff": 4 * width,
            "num_layers": layers,
            "decoder_start_token_id": 0,
        }
    config = {"model_type": family, **sizes, **others}
    (folder / "config.json").write_text(json.dumps(config))

    architecture = architecture_from_config(config)
    rng = np.random.default_rng(0)
    tensors = {}
    for weight in family_of(architecture).backbone_weights(architecture):
        is_scale = weight.path.endswith("/scale")
        tensors[weight.name] = (rng.random(weight.shape, np.float32) - 0.5) * 0.07 + is_scale
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")


def config_flag(folder: Path, settings: Mapping[str, Any]) -> str:
    """Writes a config file of the defaults with `settings`, and returns the flag that names it."""
    path = folder / "config.py"
    path.write_text(
        f"from msmrc_jax import load_config\nget_config = lambda: load_config(None, {settings!r})\n"
    )
    return f"--config={path}"


def run_msmrc(*arguments: str, checkout: str = "") -> None:
    """Runs a command on the CPU, with the package in `checkout`, or else with this process's."""
    package_parent = checkout or str(Path(msmrc_jax.__file__).parents[1])
    path = os.pathsep.join(filter(None, [package_parent, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"}
    # -P keeps the working folder, which may be another checkout, off the path.
    command = [sys.executable, "-P", "-m", "msmrc_jax", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
