import itertools
import json
import types

import pytest

from msmrc_jax import Reader
from msmrc_jax.cli import journal
from tests import processes
from tests.inference.models import MULTISPAN
from tests.object_store import object_store
from tests.plugins import forgetting_plugins
from tests.toy import records, write


class Ids(list):
    stop_at = None


@pytest.fixture
def answered(monkeypatch):
    """The ids that the model has answered. It is interrupted before the id in `stop_at`."""
    ids = Ids()
    answer_stream = Reader.answer_stream

    def watched(*arguments, **settings):
        for answer in answer_stream(*arguments, **settings):
            if answer.id == ids.stop_at:
                ids.stop_at = None
                raise KeyboardInterrupt
            ids.append(answer.id)
            yield answer

    monkeypatch.setattr(Reader, "answer_stream", watched)
    return ids


@pytest.fixture
def job(tmp_path):
    rows = [row | {"id": number} for number, row in enumerate(records(12, seed=3))]
    rows[2] = {"id": 2, "question": "no passages"}
    data = write(tmp_path / "in.jsonl", rows)
    return ["answer", MULTISPAN, f"--input={data}", f"--output={tmp_path}/out"]


def summary(path):
    rows = map(json.loads, path.read_text().splitlines())
    return [(row["id"], row["answer"], row.get("error")) for row in rows]


@pytest.mark.parametrize("seconds", [0, 60])
def test_the_same_command_answers_only_the_rest(
    msmrc, job, answered, tmp_path, monkeypatch, seconds
):
    clock = itertools.count(step=seconds)
    monkeypatch.setattr(journal, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
    assert msmrc(*job)[0] == 1
    expected = summary(tmp_path / "out")
    (tmp_path / "out").unlink()
    answered.clear()
    for stop_at in (5, 9):
        answered.stop_at = stop_at
        assert msmrc(*job)[0] == 130
        assert not (tmp_path / "out").exists()
        newest = max(tmp_path.glob(".out*/*"), key=lambda path: path.stat().st_mtime_ns)
        with newest.open("a") as file:
            file.write('["a torn li')
    assert msmrc(*job)[0] == 1
    assert summary(tmp_path / "out") == expected
    assert answered == [0, 1, *range(3, 12)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out"]


@pytest.mark.parametrize("change", ["--top-k=2", "--no-abstain", "--output-format=text", "data"])
def test_another_job_starts_afresh(msmrc, job, answered, tmp_path, change):
    answered.stop_at = 5
    assert msmrc(*job)[0] == 130
    answered.clear()
    if change == "data":
        data = tmp_path / "in.jsonl"
        data.write_text(data.read_text().replace("river", "city"))
    assert msmrc(*job, *[change] * (change != "data"))[0] == 1
    assert answered == [0, 1, *range(3, 12)]
    assert not list(tmp_path.glob(".out*"))


def test_a_job_starts_afresh_if_a_plugins_helper_has_changed(msmrc, job, answered, tmp_path):
    (tmp_path / "plugin.py").write_text("def later():\n    import journal_helper")
    (tmp_path / "journal_helper.py").write_text("")
    answered.stop_at = 5
    with forgetting_plugins():
        assert msmrc(*job, f"--plugin={tmp_path}/plugin.py")[0] == 130
        answered.clear()
        (tmp_path / "journal_helper.py").write_text("EDITED = True")
        assert msmrc(*job, f"--plugin={tmp_path}/plugin.py")[0] == 1
    assert answered == [0, 1, *range(3, 12)]


def test_a_file_that_a_kill_left_empty_is_written_again(msmrc, job, answered, tmp_path):
    answered.stop_at = 5
    assert msmrc(*job)[0] == 130
    next(tmp_path.glob(".out*/*")).write_text("")
    assert msmrc(*job)[0] == 1
    assert [row[0] for row in summary(tmp_path / "out")] == list(range(12))


def test_a_second_command_on_one_output_is_refused(msmrc, job, tmp_path, monkeypatch):
    answer_stream = Reader.answer_stream
    second_tries = []

    def with_a_second_try(*arguments, **settings):
        answers = answer_stream(*arguments, **settings)
        yield next(answers)
        monkeypatch.setattr(Reader, "answer_stream", answer_stream)
        second_tries.append(msmrc(*job, "--top-k=2"))
        yield from answers

    monkeypatch.setattr(Reader, "answer_stream", with_a_second_try)
    assert msmrc(*job)[0] == 1
    ((status, _, message),) = second_tries
    assert status == 2 and "another command is writing" in message
    assert [row[0] for row in summary(tmp_path / "out")] == list(range(12))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out"]


@pytest.mark.full
def test_two_processes_resume_after_a_kill(tmp_path):
    data = write(tmp_path / "in.jsonl", records(6000, seed=3))
    job = ["answer", MULTISPAN, f"--input={data}", f"--output={tmp_path}/out"]
    with processes.started(tmp_path / "log", *job) as first_try:
        processes.wait_until(
            lambda: any(path.stat().st_size > 50_000 for path in tmp_path.glob(".out*/*")),
            first_try,
        )
    assert "Resuming after" in processes.run(*job, processes=2).stderr
    assert [row[0] for row in summary(tmp_path / "out")] == [f"3-{n}" for n in range(6000)]
    assert not list(tmp_path.glob(".out*"))


INTERRUPTING_PLUGIN = """
import os
from msmrc_jax import Reader

answer_stream = Reader.answer_stream

def interrupted(*arguments, **settings):
    for answer in answer_stream(*arguments, **settings):
        if str(answer.id) == os.environ.get("STOP_AT"):
            raise KeyboardInterrupt
        yield answer

Reader.answer_stream = interrupted
"""


@pytest.mark.full
def test_answers_resume_in_a_bucket(job, tmp_path):
    (tmp_path / "stop.py").write_text(INTERRUPTING_PLUGIN)
    job = [*job[:-1], "--output=gs://bucket/out", f"--plugin={tmp_path}/stop.py"]
    with object_store() as (objects, environment):
        processes.run(*job, status=130, STOP_AT="5", **environment)
        assert "out" not in objects
        assert "Resuming after the 5 records" in processes.run(*job, status=1, **environment).stderr
    assert list(objects) == ["out"]
    assert [json.loads(line)["id"] for line in objects["out"][0].splitlines()] == list(range(12))
