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
from tests.inference.one_host import CASES


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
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
            [sys.executable, "-m", "tests.inference.one_host", folder / index],
            cwd=Path(__file__).parents[2],
            env=environment | {"MSMRC_PROCESS_INDEX": index},
        )
        for index in "01"
    ]
    try:
        assert [process.wait(timeout=500) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / index).read_text()) for index in "01"]


def answer_of(fields):
    spans = tuple(Span(**span) for span in fields["spans"])
    return Answer(**fields | {"spans": spans, "warnings": tuple(fields["warnings"])})


@pytest.mark.parametrize("name", CASES)
def test_each_host_tokenises_its_share_and_gets_every_answer_and_error(reports, name):
    model, settings, count = CASES[name]
    first, second = (report[name] for report in reports)
    expected = Reader.load(model, **settings).answer_batch(questions(count))
    assert first["answers"] == second["answers"]
    assert_same_answers(list(map(answer_of, first["answers"])), expected)
    assert sorted(first["tokenised"] + second["tokenised"]) == list(range(count))
    assert len(second["tokenised"]) == count // 2
    assert len({*first["devices"], *second["devices"]}) == min(count, 4)
    for in_one_host, in_source in (first["errors"], second["errors"]):
        assert "can't be read" in in_one_host and "the rest is unreadable" in in_source
