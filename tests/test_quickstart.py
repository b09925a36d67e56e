"""`make quickstart`, which is the first thing that anyone runs."""

import subprocess
import sys
from pathlib import Path

import pytest

from msmrc_jax import Reader, read_examples, score

pytestmark = pytest.mark.full
ROOT = Path(__file__).parents[1]


def test_the_quickstart_trains_a_model_that_answers(tmp_path):
    run = tmp_path / "run"
    line = ["make", "quickstart", f"VENV={sys.prefix}", f"RUN={run}"]
    printed = subprocess.check_output(line, cwd=ROOT, text=True)
    print(printed)

    examples = list(read_examples("sample:test"))
    figures = score(Reader.load(run).answer_batch(examples), examples)
    # The four yes/no questions are answered with their evidence, which scores 0.
    assert figures["rouge_l"] > 65 and figures["answerability_f1"] > 90
    assert examples[0].question in printed
    assert f"{figures['rouge_l']:.1f}" in printed
