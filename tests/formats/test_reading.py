import gzip
import io
import json
import tracemalloc
from unittest.mock import Mock

import fsspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msmrc_jax.dataset.reading import DataReader, Fault, fingerprint, read_examples, read_records
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats import json_text
from msmrc_jax.formats.layouts import json_files

ROWS = [
    {
        "id": 7,
        "question": "which café?",
        "passages": ["Zoë’s, by the weir.", "b"],
        "answers": ["a"],
    },
    {"id": "x", "question": "who built it", "passages": ["Stone."], "answers": []},
]
EXAMPLES = [Example(**row) for row in ROWS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
SQUAD = {
    "context": "Ann met Bo. Ann left.",
    "qas": [
        {
            "id": "1",
            "question": "who",
            "answers": [{"text": "Ann", "answer_start": 12}, {"text": "Bo", "answer_start": 8}],
        },
        {"id": "2", "question": "why", "answers": [], "is_impossible": True},
    ],
}


def by_column(rows):
    return json.dumps({key: {str(n): row[key] for n, row in enumerate(rows)} for key in rows[0]})


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    path = tmp_path_factory.mktemp("reading") / "data"

    def write(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("content", "layout"),
    [
        (LINES, "jsonl"),
        ("\n" + LINES.replace("\n", "\r\n\r\n"), "jsonl"),
        *((LINES.encode(name), "jsonl") for name in ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
        (gzip.compress(LINES.encode()), "jsonl"),
        (LINES.replace('"question"', '"Query"').replace('"passages"', '"CONTEXT"'), "jsonl"),
        (json.dumps(ROWS, indent=2), "json"),
        (json.dumps({"version": 1, "data": ROWS}), "json"),
        ("".join(json.dumps(row, indent=1) for row in ROWS), "json"),
        (by_column(ROWS), "columns"),
        (gzip.compress(by_column(ROWS).encode()), "columns"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 10 else "",
)
def test_every_spelling_gives_the_same_examples(save, content, layout):
    assert DataReader(save(content)).format == layout
    assert list(read_examples(save(content))) == EXAMPLES


def test_parquet(tmp_path):
    import pyarrow.parquet

    passages = {"passage_text": ["a", "b"], "is_selected": [0, 1]}
    rows = [{"query_id": 5, "query": "q", "passages": passages, "answers": ["b"]}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "data")
    expected = Example("q", ["a", "b"], "b", 5, selected=[False, True])
    assert list(read_examples(tmp_path / "data")) == [expected]


def test_standard_input(monkeypatch):
    stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO(LINES.encode("utf-8-sig") + b"{")))
    monkeypatch.setattr("sys.stdin", stdin)
    *examples, fault = read_records("-")
    assert examples == EXAMPLES
    assert fault.message.startswith("<stdin>:3: invalid JSON")
    assert not stdin.closed


def test_squad_lists_alternatives_and_quoref_lists_parts(save):
    path = save(json.dumps({"data": [{"title": "t", "paragraphs": [SQUAD]}]}))
    who, why = read_examples(path)
    assert (who.answers, who.gold_spans, why.answers) == (("Ann", "Bo"), ((0, 12, 15),), ())
    who, _ = read_examples(path, format="quoref")
    assert (who.answers, who.gold_spans) == (("Ann Bo",), ((0, 12, 15), (0, 8, 10)))


def test_a_drifted_offset_moves_to_the_nearest_match():
    record = {"question": "who", "context": SQUAD["context"]}
    answers = {"text": ["Ann"], "answer_start": [10]}
    assert Example.from_record(record | {"answers": answers}).gold_spans == ((0, 12, 15),)
    with pytest.raises(InputError, match="not in the passage"):
        Example.from_record(record | {"answers": answers | {"text": ["Cy"]}})


def test_tags_become_spans():
    record = {"question": ["who", "met"], "context": ["Ann", "Lee", "Bo", "met"]}
    example = Example.from_record(record | {"label": ["B", "I", "B", "O"]})
    assert example == Example(
        "who met", "Ann Lee Bo met", "Ann Lee Bo", gold_spans=[(0, 0, 7), (0, 8, 10)]
    )


def test_columns_settle_what_cannot_be_guessed(save):
    path = save('{"Ask": "q", "context": "a", "document": "b"}')
    with pytest.raises(InputError, match="'context' and 'document' could each be the passages"):
        list(read_examples(path, columns={"question": "Ask"}))
    columns = {"question": "Ask", "passage": "document"}
    assert list(read_examples(path, columns=columns)) == [Example("q", "b", id=1)]
    with pytest.raises(InputError, match="no record has 'Gold'"):
        list(read_examples(path, columns=columns | {"answers": "Gold"}))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no records"),
        ("[]", "holds no records"),
        ("Dear Ann,\nhello", "no row is a header"),
        (b"\x89PNG\0\0\0\0", "not a text"),
        (b"PAR1 cut", "damaged Parquet"),
        (b"PK\x03\x04 cut", "not a readable xlsx"),
        (gzip.compress(LINES.encode())[:-20], "damaged gzip"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0", "old or encrypted Office"),
        ('{"id": 1, "quest\n' + LINES, "data:1: invalid JSON"),
        (LINES + LINES.replace("7", '"7"'), "data:3: the id '7' was already used on line 1"),
        ('[\n{"question": "q", "passages": []},\n{"question": }]', "data:3: invalid JSON"),
        ('[\n{"question": "q", "passages": []},\n7]', r"data:3: .* \(record 2\)"),
        ('{"query": {"0": "q", "1": "r"}, "passages": {"1": [], "0": []}}', "columns disagree"),
        (LINES + "[" * 70 + "]" * 70, "data:3: .* limit of 64 levels"),
        ("[" * 100_000, "limit of 64 levels"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_files_name_the_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        list(read_examples(save(content)))


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="absent: no such file"):
        list(read_records(tmp_path / "absent"))


def test_a_url_is_read_through_its_file_system():
    fsspec.filesystem("memory").pipe("/data[1].gz", gzip.compress(LINES.encode()))
    assert list(read_examples("memory://data[1].gz")) == EXAMPLES
    with pytest.raises(InputError, match="file system is not installed"):
        list(read_examples("unheard://data"))


def test_a_timeout_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setattr(fsspec.filesystem("memory"), "open", Mock(side_effect=TimeoutError))
    with pytest.raises(TimeoutError):
        list(read_examples("memory://data"))


def test_a_record_past_the_limit_fails_alone(save, monkeypatch):
    monkeypatch.setattr(json_text, "MAX_RECORD_CHARS", 200)
    monkeypatch.setattr(json_files, "MAX_RECORD_CHARS", 200)
    large = json.dumps({"question": "q", "passages": "a" * 1000})
    fault, *rest = read_records(save(f"{large}\n{LINES}"))
    assert "longer than the limit" in fault.message
    assert rest == EXAMPLES
    with pytest.raises(InputError, match="longer than the limit"):
        list(read_records(save(f"[{large}]")))


def test_fingerprint_follows_content_alone(save, tmp_path):
    (tmp_path / "copy").write_bytes(LINES.encode())
    assert fingerprint(save(LINES)) == fingerprint(tmp_path / "copy")
    assert fingerprint(save(LINES + " ")) != fingerprint(tmp_path / "copy")


def test_columns_are_never_loaded_whole(save):
    path = save(by_column([{"query": "q", "passages": ["word " * 4000]}] * 1500))
    next(read_records(path))  # What chardet loads once is not the file's cost.
    tracemalloc.start()
    count = sum(isinstance(item, Example) for item in read_records(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1500
    assert peak < path.stat().st_size / 3


@pytest.mark.parametrize(
    ("name", "count", "multi_span"),
    [
        ("marco/one_passage_train.jsonl", 6929, 0),
        ("marco/one_passage_dev.jsonl", 1000, 0),
        ("marco/all_passages_train.json", 200, 0),
        ("marco/all_passages_dev.jsonl", 180, 0),
        ("marco/well_formed_dev.jsonl", 63, 0),
        ("fairytaleqa/train.jsonl", 8548, 0),
        ("fairytaleqa/dev.jsonl", 1025, 0),
        ("clapnq/dev.jsonl", 400, 0),
        ("multispanqa/valid.json", 653, 653),
        ("quoref/dev.json", 2418, 221),
    ],
)
def test_real_files_give_their_row_counts(shared, name, count, multi_span):
    spans = [len(example.gold_spans) for example in read_examples(shared / "data" / name)]
    assert (len(spans), sum(n > 1 for n in spans)) == (count, multi_span)


def test_marco_columns(shared):
    examples = list(read_examples(shared / "cases/marco_columns.json"))
    found = [(e.id, len(e.answers), len(e.well_formed_answers)) for e in examples]
    assert found == [(501, 1, 1), (77, 1, 0), (900, 0, 0)]


def test_marco_export(shared):
    answered, hidden = read_examples(shared / "cases/marco_hf.jsonl")
    assert (len(answered.answers), answered.selected) == (1, (False, False))
    assert (hidden.answers, hidden.selected) == (None, None)


def test_dirty_file(shared):
    path = shared / "cases/user_dirty.jsonl"
    first, second, *faults = read_records(path, unique_ids=True)
    assert first.passages == second.passages
    causes = {4: "is null", 5: "lone surrogate", 6: "already used", 7: "invalid JSON"}
    for fault, (line, cause) in zip(faults, causes.items(), strict=True):
        assert fault.message.startswith(f"{path}:{line}: ")
        assert cause in fault.message


@pytest.mark.parametrize("folder", ["tables", "reports", "answers"])
def test_awkward_files_are_read_rightly_or_refused(shared, folder):
    cases = json.loads((shared / "cases" / folder / "expected.json").read_text())
    for name, case in cases.items():
        try:
            examples = (
                list(read_examples(shared / "cases" / folder / name)) if "examples" in case else []
            )
        except InputError:
            assert case.keys() & {"or_error", "or_error_names"}, name
            continue
        for example, wanted in zip(examples, case.get("examples", []), strict=True):
            for key in wanted.keys() - {"passages_hold"}:
                assert json.loads(json.dumps(getattr(example, key))) == wanted[key], name


KEYS = st.sampled_from(
    [
        "id",
        "question",
        "passages",
        "answers",
        "text",
        "answer_start",
        "is_selected",
        "passage_text",
        "passage_1",
        "passage_2",
        "label",
        "gold_spans",
        "selected",
        "wellFormedAnswers",
        "data",
        "paragraphs",
        "qas",
        "context",
        "0",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 5) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_record_gives_an_example_or_a_fault_at_its_line(save, changes):
    path = save(LINES + json.dumps(ROWS[0] | changes))
    *_, last = items = list(read_records(path))
    assert len(items) == 3
    assert isinstance(last, Example) or last.message.startswith(f"{path}:3: ")


@settings(max_examples=300)
@given(
    st.sampled_from(
        [
            LINES,
            json.dumps(ROWS, indent=1),
            by_column(ROWS),
            json.dumps({"data": [{"paragraphs": [SQUAD]}]}),
            "id,question,passage,answer,selected\n1,q,\"a, b\",['a'],1\n1,q,c,,0\n2,r,d,e,\n",
        ]
    ),
    st.integers(0, 250),
    st.integers(0, 9),
    st.binary(max_size=3) | st.text("[]{}\",:\n\r\\'0", max_size=3).map(str.encode),
)
def test_a_damaged_file_gives_records_or_an_error_naming_it(save, text, start, cut, inserted):
    content = text.encode()
    start %= len(content)
    path = save(content[:start] + inserted + content[start + cut :])
    try:
        messages = [item.message for item in read_records(path) if isinstance(item, Fault)]
    except InputError as error:
        messages = [str(error)]
    assert all(message.startswith(f"{path}:") for message in messages)


@given(st.lists(VALUES), st.integers(1, 9))
def test_the_cursor_equals_json_wherever_the_buffer_ends(values, chunk):
    text = json.dumps(values, indent=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "CHUNK_CHARS", chunk)
        rows = list(json_text.JsonCursor(io.StringIO(text), "data").rows())
    assert json.dumps([row.record for row in rows], indent=1) == text
