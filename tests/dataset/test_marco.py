import gzip
import http.server
import json
import socket
import sys
import threading

import pytest

from msmrc_jax.dataset.marco_splits import NamedSplit
from msmrc_jax.dataset.reading import fingerprint, read_examples
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example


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
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"tried to reach {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("MSMRC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MSMRC_MARCO_DIR", str(tmp_path))


@pytest.fixture
def replies(monkeypatch):
    """A server on loopback answers with the (body, claimed length) at the head of this list."""
    queue = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body, length = queue[0]
            self.send_response(200 if self.path == "/msmarco/dev_v2.1.json.gz" else 404)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr("msmrc_jax.dataset.marco_builder.BASE_URL", address)
        monkeypatch.delenv("MSMRC_MARCO_DIR")
        yield queue
        server.shutdown()


def test_answerable_dev_and_test_are_halves_with_one_passage():
    dev, test, train = (
        list(filter(None, map(NamedSplit("v2.1", "answerable", part).select, EXAMPLES)))
        for part in ("dev", "test", "train")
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

    (tmp_path / "dev_v2.1.json.gz").unlink()
    assert list(read_examples("msmarco/v2.1/all:dev")) == EXAMPLES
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
    with pytest.raises(InputError, match=r"could not download .* MSMRC_MARCO_DIR"):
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
