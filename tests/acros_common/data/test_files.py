import bz2
import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acros_common.data import files, open_binary, read_lines

LINES = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\ufeff"), max_size=20), max_size=8)


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(
    lines=LINES,
    form=st.sampled_from(["utf-8", "utf-8+", "utf-16-le+", "utf-16-be+", "utf-32-le+", "utf-32-be+"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    final=st.booleans(),
    zipped=st.booleans(),
)
def test_lines_round_trip(tmp_path_factory, lines, form, ending, final, zipped):
    lines = ["x" * 4096, *lines, "end"]  # pushes the drawn lines past the head
    data = ("\ufeff" * form.endswith("+") + ending.join(lines) + ending * final).encode(form.rstrip("+"))
    path = tmp_path_factory.getbasetemp() / "lines"
    path.write_bytes(gzip.compress(data) if zipped else data)
    assert list(read_lines(path, keep_blank=True)) == lines
    assert list(read_lines(path)) == [line for line in lines if line.strip()]


def test_only_newlines_split(write):
    assert list(read_lines(write("a.txt", "a\u2028b\x85c\fd\x1ce\n"))) == ["a\u2028b\x85c\fd\x1ce"]


def test_joined_files_lose_their_marks(write):
    assert list(read_lines(write("a.txt", "\ufeffa\n\ufeffb\n"))) == ["a", "b"]


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("first", "“一😀")
def test_the_first_character_does_not_decide_the_encoding(write, codec, first):
    line = first + " is how this line starts"
    path = write("a.txt", line.encode(codec))
    assert list(read_lines(path)) == list(read_lines(path, encoding=codec[:6])) == [line]


@pytest.mark.parametrize("position", range(5))
def test_a_stray_nul_does_not_make_utf16(write, position):
    text = "Some plain words.\n"
    with pytest.raises(ValueError, match="line 1: found a NUL"):
        list(read_lines(write("a.txt", text[:position] + "\0" + text[position + 1 :])))


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_encodings_without_a_mark(write, codec):
    assert list(read_lines(write("a.txt", "The café\nis open\n".encode(codec)))) == ["The café", "is open"]


def test_unmarked_chinese_utf16_needs_its_name(write):
    path = write("a.txt", "银行批准了贷款\n".encode("utf-16-le"))
    with pytest.raises(ValueError, match="--encoding utf-16-le"):
        list(read_lines(path))
    with pytest.raises(ValueError, match="--encoding utf-16-le"):
        list(read_lines(path, encoding="utf-16"))
    assert list(read_lines(path, encoding="utf-16-le")) == ["银行批准了贷款"]


@pytest.mark.parametrize("before", [1, 30_000])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_windows_1252_is_refused_by_name(write, before, ending):
    path = write("a.txt", (f"plain{ending}" * before + "“café”").encode("cp1252"))
    with pytest.raises(ValueError, match=r'a.txt: byte 0x93 .*--encoding cp1252.*encoding="cp1252"'):
        list(read_lines(path))
    assert list(read_lines(path, encoding="cp1252"))[-1] == "“café”"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b"some words\n" * 1000)[:-12], "truncated or damaged gzip"),
        (b"\x1f\x8bnot gzip at all", "truncated or damaged gzip"),
        (bz2.compress(b"text"), "bzip2"),
        (b"PK\x03\x04rest", "zip archive"),
        (bytes(range(256)), "binary file"),
        (b"fine\n" * 2000 + b"\0\0", "line 2001: found a NUL"),
        ("é\n".encode() + b"caf\xe9 x\n", "byte 0xe9 .*mixes encodings"),
    ],
    ids=["cut", "damaged", "bzip2", "zip", "binary", "late-nul", "mixed"],
)
def test_unreadable_content(write, data, message):
    with pytest.raises(ValueError, match=message):
        list(read_lines(write("a.txt", data)))


def test_unreadable_paths_and_options(tmp_path, write):
    with pytest.raises(FileNotFoundError, match="no such file"):
        open_binary(tmp_path / "absent")
    with pytest.raises(ValueError, match="is a folder"):
        open_binary(tmp_path)
    with pytest.raises(ValueError, match="'hex' is unknown"):
        list(read_lines(write("a.txt", "a"), encoding="hex"))


def test_line_limit(write, monkeypatch):
    monkeypatch.setattr(files, "MAX_CHARS", 100_000)
    assert len(list(read_lines(write("a.txt", ("x" * 100_000 + "\n") * 2)))) == 2
    with pytest.raises(ValueError, match="line 2: over 100,000 characters"):
        list(read_lines(write("a.txt", "a\n" + "x" * 100_001)))


def test_open_binary_goes_by_content(write):
    for path in write("a.xml", gzip.compress(b"<a/>")), write("a.xml.gz", b"<a/>"):
        with open_binary(path) as file:
            assert file.read() == b"<a/>"


def test_a_character_across_the_head_does_not_hide_utf16(write):
    line = "x" * (files.HEAD_BYTES // 2 - 1) + "😀"
    assert list(read_lines(write("a.txt", line.encode("utf-16-le")))) == [line]
