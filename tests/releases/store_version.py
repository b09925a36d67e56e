"""Stores tiny runs and exports of the present format: `python -m tests.releases.store_version`.

Run it once for each format, just before that is released. An argument names another folder.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from msmrc_jax.artifacts.metadata import FORMAT_VERSION
from tests.tiny import make_checkpoint
from tests.toy import SETTINGS

HERE = Path(__file__).resolve().parent
# The multi-span run keeps the checkpoint before its last, so that a test can resume from it.
RUNS = {
    "multispan": {"model.backbone": "backbone", "train.keep_checkpoints": 2},
    "reag": {"model.backbone": "t5", "train.keep_checkpoints": 1, "decode.ranker": "ranker"},
}
SHARED_SETTINGS = SETTINGS | {
    "data.train": "train.jsonl",
    "data.hold_out_one_in": 6,  # Enough rows to tune on, so that the models hold a calibration.
    "train.steps": 200,
    "train.checkpoint_every": 190,
    "train.evaluate_every": 200,
    "train.log_every": 10,
}


def msmrc(*arguments):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(HERE.parents[1])}
    subprocess.run([sys.executable, "-m", "msmrc_jax", *arguments], env=environment, check=True)


def write_models():
    """Writes into the current folder, so that the models hold only relative paths."""
    for name in ("train.jsonl", "questions.jsonl"):
        shutil.copy(HERE / "version_2" / name, name)
    shutil.copytree(HERE / "version_2/backbone", "backbone")
    shutil.copytree(HERE / "version_2_recipes/ranker", "ranker")
    make_checkpoint("t5", "t5", num_layers=1, num_decoder_layers=1, d_ff=32)
    for task, own_settings in RUNS.items():
        settings = SHARED_SETTINGS | own_settings | {"task": task}
        Path("config.py").write_text(f"def get_config(): return {settings!r}")
        run = f"{task}_run"
        msmrc("train", "--config=config.py", f"--workdir={run}")
        msmrc("evaluate", run, "questions.jsonl", "--save")
        msmrc("export", run, f"{task}_export")
        msmrc("answer", run, "--input=questions.jsonl", f"--output={task}_answers.jsonl")
    for marker in Path().rglob("commit_success.txt"):
        marker.write_text(marker.read_text().replace(f"{Path.cwd()}/", ""))


def main():
    target = Path(sys.argv[1]) if sys.argv[1:] else HERE / f"version_{FORMAT_VERSION}"
    if target.exists():
        sys.exit(f"{target} exists, and a stored format is never remade")
    with tempfile.TemporaryDirectory() as scratch:
        with contextlib.chdir(scratch):
            write_models()
        # Without `ranker`, the models must answer with their own copies of it.
        unneeded = ("t5", "ranker", "config.py", "tensorboard", ".*", "__pycache__")
        shutil.copytree(scratch, target, ignore=shutil.ignore_patterns(*unneeded))


if __name__ == "__main__":
    main()
