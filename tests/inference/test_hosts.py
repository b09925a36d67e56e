"""Two real processes with two devices each, over gloo on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from msmrc_jax import Answer, Reader
from msmrc_jax.answer import Span
from tests.inference.models import assert_same_answers, questions
from tests.inference.one_host import CASES, QUESTIONS


@pytest.fixture(scope="module")
def reports():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | {
        "MSMRC_DISTRIBUTED": f"127.0.0.1:{port}",
        "MSMRC_PROCESS_COUNT": "2",
        "JAX_NUM_CPU_DEVICES": "2",
    }
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.inference.one_host"],
            cwd=Path(__file__).parents[2],
            env=environment | {"MSMRC_PROCESS_INDEX": index},
            stdout=subprocess.PIPE,
        )
        for index in "01"
    ]
    try:
        printed = [process.communicate(timeout=500)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [json.loads(output.splitlines()[-1]) for output in printed]


def answer_of(fields):
    spans = tuple(Span(**span) for span in fields["spans"])
    return Answer(**fields | {"spans": spans, "warnings": tuple(fields["warnings"])})


def test_each_host_tokenises_its_share_and_gets_every_answer_and_error(reports):
    everything = list(range(QUESTIONS))
    for name, (model, settings, _) in CASES.items():
        first, second = (report[name] for report in reports)
        expected = Reader.load(model, **settings).answer_batch(questions(QUESTIONS))
        assert first["answers"] == second["answers"]
        assert_same_answers(list(map(answer_of, first["answers"])), expected)
        assert "can't be read" in first["error"] and "can't be read" in second["error"]
        if name == "tensor across hosts":  # Both hold a part of every row's computation.
            assert first["tokenised"] == second["tokenised"] == everything
        else:
            assert sorted(first["tokenised"] + second["tokenised"]) == everything
            assert len(second["tokenised"]) == QUESTIONS // 2
