import json
import sys

import pytest

from tests.inference.models import MULTISPAN
from tests.toy import records, write


def test_standard_input_is_not_replaced(msmrc, tmp_path, monkeypatch):
    data = write(tmp_path / "data.jsonl", records(3, seed=0))
    before = data.read_bytes()
    for output, status in [(data, 2), (tmp_path / "answers.jsonl", 0)]:
        with data.open() as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            assert msmrc("answer", MULTISPAN, "--input", "-", "--output", output)[0] == status
    assert data.read_bytes() == before


@pytest.mark.parametrize("name", ["x.csv", "x.TSV", "x.xlsx", "x.jsonl.gz", "x.parquet"])
def test_a_name_that_promises_another_format_is_refused(msmrc, tmp_path, name):
    for line in [
        ("answer", MULTISPAN, "--input", "sample:test", "--output"),
        ("evaluate", MULTISPAN, "sample:test", "--per-example"),
    ]:
        status, _, message = msmrc(*line, tmp_path / name)
        assert status == 2 and "would not hold what its name says" in message
    assert not list(tmp_path.iterdir())


def test_score_writes_each_questions_figures_and_prints_readable_ones(msmrc, tmp_path):
    rows = [{"id": number, "answer": "pier 4"} for number in range(3)]
    references = write(tmp_path / "references.jsonl", rows)
    worse = write(tmp_path / "worse.jsonl", [*rows[:2], {"id": 2, "answer": "weir"}])
    each = tmp_path / "new" / "each.jsonl"
    _, table, _ = msmrc("score", worse, references, "--baseline", references, "--per-example", each)
    name, value, difference = (cell.strip() for cell in table.splitlines()[2].split("|")[1:-1])
    assert (name, value[:6], difference[:7]) == ("ROUGE-L", "66.7 (", "-33.3 (")
    assert [json.loads(line)["rouge_l"] for line in each.read_text().splitlines()] == [100, 100, 0]
