"""SQuAD's and BoolQ's named splits, on model-written files in the official layouts."""

import gzip
import hashlib
import io
import json
import sys
from unittest import mock

import pyarrow.parquet
import pytest
import requests

from msmrc_jax import score
from msmrc_jax.dataset.named_splits import DATA_SETS, parse_split
from msmrc_jax.dataset.reading import DataReader, fingerprint, read_examples
from msmrc_jax.dataset.sources import fingerprints
from msmrc_jax.dataset.split_builder import SplitBuilder
from msmrc_jax.errors import InfrastructureError, InputError
from msmrc_jax.example import Example
from msmrc_jax.experiment import prepared_store
from tests.dataset import downloads

CONTEXT = " The café 🙂 is old.\r\nThe well is old too. "
SECOND_OLD = CONTEXT.rindex("old")


def squad_file(version):
    answers = [{"text": text, "answer_start": SECOND_OLD} for text in ("old", "old too", "old")]
    questions = [{"id": f"q{9 - n}", "question": "the well?", "answers": answers} for n in range(6)]
    if version == "v2.0":
        questions = [question | {"is_impossible": False} for question in questions]
        impossible = {"answers": [], "plausible_answers": answers, "is_impossible": True}
        questions.append({"id": "none", "question": "who?"} | impossible)
    article = {"title": "Wells", "paragraphs": [{"context": CONTEXT, "qas": questions}]}
    return json.dumps({"version": version, "data": [article]}).encode()


SQUAD_1 = [
    Example("the well?", CONTEXT, ["old", "old too"], f"q{9 - n}", gold_spans=[span])
    for n, span in enumerate([(0, SECOND_OLD, SECOND_OLD + 3)] * 6)
]
SQUAD_2 = [*SQUAD_1, Example("who?", CONTEXT, [], "none")]
BOOLQ_FILE = b"""\
{"question": "is the well deep", "title": "Well", "answer": true, "passage": "It is deep."}
{"question": "is the well dry", "answer": false, "passage": "It is full."}
"""
BOOLQ = [
    Example("is the well deep", "Well -- It is deep.", "Yes", 1),
    Example("is the well dry", "It is full.", "No", 2),
]


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    downloads.stay_offline(monkeypatch, tmp_path / "cache")
    monkeypatch.setenv("MSMRC_DATA_DIR", str(tmp_path))


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("name", "file", "content", "examples", "licence"),
    [
        ("squad/v1.1:train", "train-v1.1.json.gz", gzip.compress(squad_file("v1.1")), SQUAD_1, 4),
        ("squad/v2.0:dev", "squad/dev-v2.0.json", squad_file("v2.0"), SQUAD_2, 4),
        ("boolq:train", "boolq/train.jsonl", BOOLQ_FILE, BOOLQ, 3),
    ],
    ids=["squad1", "squad2", "boolq"],
)
def test_a_split_is_built_once_from_a_folder(
    name, file, content, examples, licence, tmp_path, capsys, caplog
):
    path = tmp_path / file
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    assert list(read_examples(name)) == examples
    assert f"CC BY-SA {licence}.0" in caplog.text
    assert capsys.readouterr().out == ""
    assert "tensorflow" not in sys.modules

    caplog.clear()
    predictions = {example.id: (example.answers or [None])[-1] for example in examples}
    assert score(predictions, name)["exact_match"] == 100
    assert "Building" not in caplog.text


def test_no_cache_outlives_a_change_of_the_local_file(toy, tmp_path):
    task = toy.task(data__train="boolq:train", data__dev="none")
    (tmp_path / "train.jsonl").write_bytes(BOOLQ_FILE)
    assert list(read_examples("boolq:train")) == BOOLQ
    first_store = prepared_store(task, fingerprints(task.config)).folder
    (tmp_path / "train.jsonl").write_bytes(BOOLQ_FILE.replace(b"full", b"vast"))
    assert list(read_examples("boolq:train"))[1].passages == ("It is vast.",)
    assert prepared_store(task, fingerprints(task.config)).folder != first_store


def test_a_local_file_that_is_cut_short_gives_no_rows(tmp_path):
    (tmp_path / "dev-v2.0.json").write_bytes(squad_file("v2.0")[:-200])
    with pytest.raises(InputError, match=r"dev-v2\.0\.json"):
        next(read_examples("squad/v2.0:dev"))


def test_a_missing_or_wrong_local_file_is_named_and_kept(tmp_path):
    with pytest.raises(InputError, match=r"no dev-v2\.0\.json in .* unset MSMRC_DATA_DIR"):
        list(read_examples("squad/v2.0:dev"))
    (tmp_path / "dev-v2.0.json").write_bytes(squad_file("v1.1"))
    with pytest.raises(InputError, match=r"dev-v2\.0\.json:1: .* file of SQuAD v2\.0"):
        list(read_examples("squad/v2.0:dev"))
    assert (tmp_path / "dev-v2.0.json").exists()
    (tmp_path / "dev.jsonl").write_text('{"question": "q", "passage": "p", "answer": "p"}\n')
    with pytest.raises(InputError, match=r"dev\.jsonl:1: .* BoolQ's own file"):
        list(read_examples("boolq:dev"))


def test_bad_rows_are_left_out_and_the_rest_keep_their_ids(tmp_path, caplog):
    (tmp_path / "dev.jsonl").write_bytes(b'{"question": "q", "answer": true}\n' + BOOLQ_FILE)
    assert [example.id for example in read_examples("boolq:dev")] == [2, 3]
    (tmp_path / "dev-v1.1.json").write_bytes(squad_file("v1.1").replace(b'"old"', b'"new"', 1))
    assert list(read_examples("squad/v1.1:dev")) == SQUAD_1[1:]
    assert caplog.text.count("left out 1 bad rows") == 2


def test_a_broken_download_is_never_used(monkeypatch):
    from tensorflow_datasets.core.download.checksums import UrlInfo

    body = squad_file("v2.0")
    checksum = UrlInfo(len(body), hashlib.sha256(body).hexdigest(), "dev-v2.0.json")
    with downloads.server("/dev-v2.0.json") as (address, replies):
        downloads.redirect(monkeypatch, "squad", address)
        monkeypatch.setattr(SplitBuilder, "url_infos", {f"{address}dev-v2.0.json": checksum})
        replies.append((body[:100], len(body)))
        with pytest.raises(InfrastructureError, match=r"could not download .* MSMRC_DATA_DIR"):
            list(read_examples("squad/v2.0:dev"))
        replies[0] = (body[:100], 100)
        with pytest.raises(InputError, match=r"could not download .* checksum"):
            list(read_examples("squad/v2.0:dev"))
        replies[0] = (body, len(body))
        assert list(read_examples("squad/v2.0:dev")) == SQUAD_2


@pytest.mark.parametrize(
    ("error", "kind"),
    [(requests.ReadTimeout(), InfrastructureError), (requests.TooManyRedirects(), InputError)],
)
def test_a_download_that_times_out_is_no_mistake(monkeypatch, error, kind):
    monkeypatch.delenv("MSMRC_DATA_DIR")
    monkeypatch.setattr(requests.Session, "send", mock.Mock(side_effect=error))
    with pytest.raises(kind, match="could not download"):
        list(read_examples("boolq:dev"))


def test_a_splits_file_that_times_out_is_no_mistake(tmp_path, monkeypatch):
    (tmp_path / "dev.jsonl").write_bytes(BOOLQ_FILE)
    monkeypatch.setattr(hashlib, "file_digest", mock.Mock(side_effect=TimeoutError))
    with pytest.raises(TimeoutError):
        list(read_examples("boolq:dev"))


def test_boolq_is_downloaded_as_the_hubs_parquet(monkeypatch):
    columns = {"question": ["deep", "dry"], "answer": [True, False], "passage": ["Deep.", "Full."]}
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), file)
    body = file.getvalue()
    with downloads.server("/validation-00000-of-00001.parquet") as (address, replies):
        downloads.redirect(monkeypatch, "boolq", address)
        replies.append((body[:100], 100))
        with pytest.raises(InputError, match="The download was removed"):
            list(read_examples("boolq:dev"))
        replies[0] = (body, len(body))
        examples = list(read_examples("boolq:dev"))
    assert examples == [Example("deep", "Deep.", "Yes", 1), Example("dry", "Full.", "No", 2)]


def test_squads_addresses_are_those_that_tfds_has_checksums_for():
    urls = {parse_split(name).url for name in DATA_SETS["squad"].files}
    assert urls == SplitBuilder.url_infos.keys()


@pytest.mark.parametrize(
    "name", ["squad", "squad:dev", "squad/v2.0", "squad/v2:dev", "SQuAD/v1.1:dev", "sqaud/v1.1:dev"]
)
def test_a_wrong_squad_name_lists_the_right_ones(name):
    with pytest.raises(InputError, match=r"no such split.*squad/v1\.1:train.*squad/v2\.0:dev"):
        parse_split(name)


@pytest.mark.parametrize("name", ["boolq:", "boolq:test", "bool_q:dev", "boolq/v1:dev"])
def test_a_wrong_boolq_name_lists_the_right_ones(name):
    with pytest.raises(InputError, match=r"no such split.*boolq:train, boolq:dev"):
        parse_split(name)


@pytest.mark.parametrize("name", ["squad/v1.1.json", "boolq/dev.jsonl", "sample:dev", "gs://squad"])
def test_a_path_is_not_taken_for_a_name(name):
    assert parse_split(name) is None


def test_a_file_wins_over_a_split(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert DataReader("boolq:dev").format == "boolq"
    (tmp_path / "boolq:dev").write_text('{"question": "q", "passage": "p"}\n')
    assert list(read_examples("boolq:dev")) == [Example("q", "p", id=1)]


def test_each_split_has_its_own_fingerprint():
    names = [name for data_set in DATA_SETS.values() for name in data_set.files]
    assert len(set(map(fingerprint, names))) == len(names)
