import io

import pytest

from msmrc_jax.dataset.reading import read_examples, read_records
from msmrc_jax.errors import InputError

HEADER = "question,passage\n"


def test_a_guess_is_reported_once_and_can_be_overruled(read_file, caplog):
    content = f"{HEADER}where,in a café\n".encode("cp1252")
    read_file(content)
    (notice,) = caplog.messages
    assert "read as cp1252" in notice and "--encoding" in notice
    caplog.clear()
    assert read_file(content, encoding="Windows-1251")[0].passages == ("in a cafй",)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("encoding", "notices"),
    [("utf-8", 0), ("utf-8-sig", 0), ("utf-16", 1), ("utf-16-le", 1), ("utf-32", 1), ("cp1252", 1)],
)
@pytest.mark.parametrize(
    "text", ["Zoë’s café", "Add 5–6 ½ cups at 20 ±1 °C…", "„Fuß“ für", "«\xa0été\xa0»"]
)
def test_text_survives_and_only_utf8_is_silent(read_file, caplog, text, encoding, notices):
    assert read_file(f"{HEADER}q,{text}\n".encode(encoding))[0].passages == (text,)
    assert len(caplog.messages) == notices


def test_stray_bytes_in_utf8_fail_their_own_record_once_it_is_named(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(HEADER.encode() + b"q,\x93it\x94\n" + "q,на мысе".encode())
    fault, last = read_records(path, encoding="utf-8")
    assert "data:2: passage 0 has a lone surrogate or an undecodable byte" in fault.message
    assert last.passages == ("на мысе",)


@pytest.mark.parametrize("text", ["Маяк стоит на мысе у входа в залив", "灯塔在海湾入口的海角上"])
@pytest.mark.parametrize("rows", [1, 30])
def test_utf8_with_a_stray_byte_is_not_read_in_another_script(read_file, text, rows):
    content = HEADER.encode() + b"q,it\x92s\n" + f"q,{text}\n".encode() * rows
    with pytest.raises(InputError, match=r"data: not valid UTF-8.*--encoding"):
        read_file(content)


def test_the_notice_shows_how_a_guess_reads_the_text(read_file, caplog):
    text = "Die Fähre legt im Sommer jede Stunde ab, und im Winter nur einmal am Tag"
    read_file(f'{HEADER}q,"{text}"\n'.encode() + b"q,it\x92s\n")
    assert "which gives 'FÃ¤hre'" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["问题", "вопрос", "aé", "😀"])
def test_standard_input_is_utf8_unless_it_has_a_byte_order_mark(monkeypatch, name, encoding):
    content = f'{{"{name}": "Łódź", "passages": []}}'.encode(encoding)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    assert next(read_examples("-", columns={"question": name})).question == "Łódź"


def test_utf8_that_starts_as_a_megabyte_of_ascii(read_file):
    text = "a" * 2**20 + "語 café"
    assert read_file(f"{HEADER}q,{text}\n")[0].passages == (text,)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Маяк стоит на мысе у входа в залив", "cp1251"),
        ("灯塔在海湾入口的海角上", "gbk"),
        ("Největší město v České republice je Praha", "cp1250"),
    ],
)
def test_legacy_encodings_are_recognised(read_file, text, encoding):
    assert read_file(f"{HEADER}q,{text}\n".encode(encoding))[0].passages == (text,)


def test_a_named_encoding_applies_to_standard_input(monkeypatch):
    content = '{"question": "Łódź", "passages": []}'.encode("cp1250")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    assert next(read_examples("-", encoding="cp1250")).question == "Łódź"


def test_a_byte_order_mark_is_never_read_as_text(read_file):
    content = '[{"question": "é", "passages": []}]'.encode("utf-8-sig")
    assert read_file(content, encoding="utf-8")[0].question == "é"


@pytest.mark.parametrize("name", ["polish", "base64"])
def test_an_unknown_encoding_is_refused(read_file, name):
    with pytest.raises(InputError, match=f"no encoding called '{name}'"):
        read_file(HEADER, encoding=name)
