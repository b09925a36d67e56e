import gzip
import hashlib
import json
import sys

import pytest

from msmrc_jax.dataset.reading import fingerprint, read_examples
from msmrc_jax.errors import InfrastructureError, InputError
from msmrc_jax.example import Example
from tests.dataset import downloads


def row(number):
    """Every third is unanswerable, every fourth well-formed, and 1 has no selected passage."""
    flags = [0, 0, 0] if number == 1 else [0, 1, 1]
    return {
        "query_id": 100 - number,
        "query": f"café {number}",
        "passages": [
            {"passage_text": text, "is_selected": flag}
            for text, flag in zip(["", "first", "second"], flags, strict=True)
        ],
        "answers": ["first" if number % 3 else "No Answer Present."],
        "wellFormedAnswers": "[]" if number % 4 else ["It is first."],
    }


def official(rows):
    columns = {key: {str(n): row[key] for n, row in enumerate(rows)} for key in rows[0]}
    return gzip.compress(json.dumps(columns).encode())


ROWS = [row(number) for number in range(30)]
EXAMPLES = [Example.from_record(row) for row in ROWS]


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    downloads.stay_offline(monkeypatch, tmp_path / "cache")
    monkeypatch.setenv("MSMRC_DATA_DIR", str(tmp_path))


@pytest.fixture
def replies(monkeypatch):
    with downloads.server("/msmarco/dev_v2.1.json.gz") as (address, queue):
        downloads.redirect(monkeypatch, "msmarco", address)
        yield queue


def test_answerable_dev_and_test_are_halves_with_one_passage(tmp_path):
    for part in ("dev", "train"):
        (tmp_path / f"{part}_v2.1.json.gz").write_bytes(official(ROWS))
    dev, test, train = (
        list(read_examples(f"msmarco/v2.1/answerable:{part}")) for part in ("dev", "test", "train")
    )
    assert [example.id for example in train] == [100 - n for n in range(2, 30) if n % 3]
    assert sorted(dev + test, key=lambda example: -example.id) == train
    assert min(len(dev), len(test)) > 4
    assert {example.passages for example in train} == {("first",)}


@pytest.mark.smoke
def test_a_split_is_built_once_from_a_folder(tmp_path, capsys, caplog):
    (tmp_path / "dev_v2.1.json.gz").write_bytes(official(ROWS))
    assert list(read_examples("msmarco/v2.1/all:dev")) == EXAMPLES
    assert list(read_examples("msmarco/v2.1/well_formed:dev")) == EXAMPLES[::4]
    assert "non-commercial" in caplog.text
    assert capsys.readouterr().out == ""
    assert "tensorflow" not in sys.modules

    caplog.clear()
    assert list(read_examples("msmarco/v2.1/all:dev")) == EXAMPLES
    assert "Building" not in caplog.text
    with pytest.raises(InputError, match=r"no train_v2\.1\.json\.gz in"):
        list(read_examples("msmarco/v2.1/all:train"))


def test_version_one_rows_may_be_unlabelled_or_bad(tmp_path, caplog):
    rows = [{"query_id": 1, "query": q, "passages": [{"passage_text": "p"}]} for q in ("q", "")]
    (tmp_path / "test_hidden_v1.1.json").write_text("\n".join(map(json.dumps, rows)))
    assert list(read_examples("msmarco/v1.1/all:test")) == [Example("q", "p", id=1)]
    assert "left out 1 bad rows" in caplog.text


def test_a_broken_download_is_never_kept(replies):
    body = official(ROWS)
    replies.append((body[:100], len(body)))
    with pytest.raises(InfrastructureError, match=r"could not download .* MSMRC_DATA_DIR"):
        list(read_examples("msmarco/v2.1/all:dev"))
    replies[0] = (body[:100], 100)
    with pytest.raises(InputError, match=r"damaged gzip.* removed"):
        list(read_examples("msmarco/v2.1/all:dev"))
    replies[0] = (body, len(body))
    assert list(read_examples("msmarco/v2.1/all:dev")) == EXAMPLES


@pytest.mark.parametrize("name", ["v2.1/all", "v3/all:dev", "v2.1/all:val", "v1.1/well_formed:dev"])
def test_a_wrong_name_lists_the_right_ones(name):
    with pytest.raises(InputError, match=r"no such split.*v2\.1/answerable"):
        list(read_examples(f"msmarco/{name}"))


def test_a_fingerprint_needs_no_data():
    assert fingerprint("msmarco/v2.1/all:dev") != fingerprint("msmarco/v1.1/all:dev")
    released = hashlib.sha256(b"msmarco/v2.1/all:dev 1.0.0").hexdigest()
    assert fingerprint("msmarco/v2.1/all:dev") == released
