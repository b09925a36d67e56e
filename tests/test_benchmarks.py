"""The speed benchmark runs from end to end on tiny models, and its two sides agree."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.toy import records, write

pytestmark = pytest.mark.full


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks.speed", "--rounds=1", "--steps=1", *arguments]
    root = Path(__file__).parents[1]
    return subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_training_and_ranking_agree_with_transformers(toy, tmp_path):
    data = write(tmp_path / "data.jsonl", records(64, 0))
    models = [f"--encoder={toy.checkpoint('bert', 'relevance')}", f"--data={data}"]
    out = benchmark("multispan", "spans", f"--ranked={data}", *models)
    assert "loss without dropout" in out and "transformers 100%" in out


def test_the_synthetic_mode_needs_no_model():
    out = benchmark("synthetic", "--layers=1", "--batch-size=2", "--length=32")
    assert out.count("PyTorch: ") == out.count("msmrc_jax: ") == 2
