import io

import pytest

from msmrc_jax.dataset.reading import read_examples, read_records
from msmrc_jax.errors import InputError

HEADER = "question,passage\n"


def test_a_guess_is_reported_once_and_can_be_overruled(read_file, caplog):
    content = f"{HEADER}where,in Łódź\n".encode("cp1250")
    read_file(content)
    (notice,) = caplog.messages
    assert "Windows-1252, which gives '£ódŸ'" in notice and "--encoding" in notice
    caplog.clear()
    assert read_file(content, encoding="Windows-1250")[0].passages == ("in Łódź",)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("encoding", "notices"),
    [("utf-8", 0), ("utf-8-sig", 0), ("utf-16", 1), ("utf-16-le", 1), ("utf-32", 1), ("cp1252", 1)],
)
@pytest.mark.parametrize("text", ["Zoë’s café", "5–6 ½ ×2 ±1 °C…", "„Fuß“ für", "«\xa0été\xa0»"])
def test_text_survives_and_only_utf8_is_silent(read_file, caplog, text, encoding, notices):
    assert read_file(f"{HEADER}q,{text}\n".encode(encoding))[0].passages == (text,)
    assert len(caplog.messages) == notices


@pytest.mark.parametrize("padding", [0, 1_100_000])
@pytest.mark.parametrize("text", ["café", "на мысе"])
def test_stray_bytes_fail_their_own_record_and_garble_no_other(tmp_path, text, padding):
    path = tmp_path / "data"
    path.write_bytes(HEADER.encode() + b"q,\x93it\x94\n" + f"q,a{' ' * padding}\nq,{text}".encode())
    fault, _, last = read_records(path)
    assert "data:2: passage 0 has a lone surrogate or an undecodable byte" in fault.message
    assert last.passages == (text,)


@pytest.mark.parametrize(("text", "encoding"), [("где маяк", "cp1251"), ("灯塔在哪里", "gbk")])
def test_other_scripts_are_refused_until_their_encoding_is_named(read_file, text, encoding):
    content = f"{HEADER}{text},{text}\n".encode(encoding)
    with pytest.raises(InputError, match=r"not UTF-8.*--encoding"):
        read_file(content)
    assert read_file(content, encoding=encoding)[0].question == text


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
