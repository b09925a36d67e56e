"""SQuAD's and BoolQ's named splits, on model-written files in the official layouts."""

import gzip
import hashlib
import json
import pkgutil
import sys

import pytest

from msmrc_jax import score
from msmrc_jax.dataset.named_splits import DATA_SETS, parse_split, splits_of
from msmrc_jax.dataset.reading import detect_format, fingerprint, read_examples
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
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

    path.unlink()
    predictions = {example.id: (example.answers or [None])[-1] for example in examples}
    assert score(predictions, name)["exact_match"] == 100


def test_a_missing_or_wrong_local_file_is_named_and_kept(tmp_path):
    with pytest.raises(InputError, match=r"no dev-v2\.0\.json in .* unset MSMRC_DATA_DIR"):
        list(read_examples("squad/v2.0:dev"))
    (tmp_path / "dev-v2.0.json").write_bytes(squad_file("v1.1"))
    with pytest.raises(InputError, match=r"dev-v2\.0\.json: this is not a whole SQuAD v2\.0"):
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


@pytest.mark.parametrize(
    ("name", "file", "body", "examples"),
    [
        ("squad/v2.0:dev", "dev-v2.0.json", squad_file("v2.0"), SQUAD_2),
        ("boolq:dev", "dev.jsonl", BOOLQ_FILE, BOOLQ),
    ],
    ids=["squad", "boolq"],
)
def test_a_broken_download_is_never_used(name, file, body, examples, monkeypatch):
    from tensorflow_datasets.core.download.checksums import UrlInfo

    monkeypatch.delenv("MSMRC_DATA_DIR")
    builder = pkgutil.resolve_name(parse_split(name).data_set.builder)
    checksum = UrlInfo(len(body), hashlib.sha256(body).hexdigest(), file)
    with downloads.server(f"/{file}") as (address, replies):
        monkeypatch.setattr(f"{builder.__module__}.BASE_URL", address)
        monkeypatch.setattr(builder, "url_infos", {address + file: checksum})
        replies.append((body[:100], len(body)))
        with pytest.raises(InputError, match=r"could not download .* MSMRC_DATA_DIR"):
            list(read_examples(name))
        replies[0] = (body[:100], 100)
        with pytest.raises(InputError, match=r"could not download .* checksum"):
            list(read_examples(name))
        replies[0] = (body, len(body))
        assert list(read_examples(name)) == examples


@pytest.mark.parametrize("data_set_name", ["squad", "boolq"])
def test_the_addresses_are_those_that_tfds_has_checksums_for(data_set_name, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
    builder = pkgutil.resolve_name(DATA_SETS[data_set_name].builder)
    splits = splits_of(data_set_name)
    urls = {builder(split=split, data_dir=tmp_path).official_url() for split in splits}
    assert urls == builder.url_infos.keys()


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
    assert detect_format("boolq:dev") == "boolq"
    (tmp_path / "boolq:dev").write_text('{"question": "q", "passage": "p"}\n')
    assert list(read_examples("boolq:dev")) == [Example("q", "p", id=1)]


def test_each_split_has_its_own_fingerprint():
    names = [str(split) for name in DATA_SETS for split in splits_of(name)]
    assert len(set(map(fingerprint, names))) == len(names)
