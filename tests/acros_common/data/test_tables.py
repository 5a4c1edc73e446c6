import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acros_common.data import files, json_values, read_rows

PAIR = [("source", "src"), ("target", "tgt")]
SIMILARITY = [("word1", "word"), ("word2", "word"), ("score",)]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def pairs(exclude):
    awkward = st.sampled_from([c for c in '",;|\t\n #\\[]{}' if c not in exclude])
    cell = st.text(awkward | st.characters(codec="utf-8", exclude_characters=exclude), max_size=12)
    cell = cell.map(lambda text: text.strip() or "x")
    return st.lists(st.tuples(cell, cell), min_size=1, max_size=5)


def values(path, columns=PAIR, **options):
    return [row.values for row in read_rows(path, columns, **options)]


@seeded
@given(
    rows=pairs("\r\0\ufeff"),
    delimiter=st.sampled_from(",;|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_csv_round_trip(tmp_path_factory, rows, delimiter, ending, quoting, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows([("Source", "TGT"), *rows])
    path = tmp_path_factory.getbasetemp() / "round.csv"
    path.write_bytes(text.getvalue().replace("\n", ending).encode(encoding))
    assert values(path) == rows


@seeded
@given(rows=pairs("\t\r\n\0\ufeff"))
def test_tsv_round_trip(tmp_path_factory, rows):
    rows = [(a + ".", b + ".") for a, b in rows]  # a cell wholly in quotes is tested below
    path = tmp_path_factory.getbasetemp() / "round.tsv"
    path.write_bytes("\n".join(map("\t".join, rows)).encode())
    assert values(path, headerless=True) == rows


@seeded
@given(rows=pairs(""), form=st.sampled_from(["lines", "array", "indented", "lists"]), chunk=st.integers(1, 30))
def test_json_round_trip(tmp_path_factory, rows, form, chunk):
    records = [{"n": -1.5e-7, "src": a, "ok": False, "tgt": b} for a, b in rows]
    text = {
        "lines": "\n".join(map(json.dumps, records)),
        "array": json.dumps(records),
        "indented": json.dumps(records, indent=2),
        "lists": "\n".join(map(json.dumps, rows)),
    }[form]
    path = tmp_path_factory.getbasetemp() / "round.json"
    path.write_text(" " * 4090 + text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_values, "CHUNK_CHARS", chunk)  # so that escapes straddle chunks
        assert values(path, headerless=True) == rows


@seeded
@given(rows=pairs(""), zipped=st.booleans())
def test_parquet_round_trip(tmp_path_factory, rows, zipped):
    path = tmp_path_factory.getbasetemp() / "round.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"TGT": b, "n": 1, "src": a} for a, b in rows]), path)
    if zipped:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert list(read_rows(path, PAIR)) == list(enumerate(rows, 1))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("old\tnew\t1.5", 1),
        ("old;new;1.5;;\n;;;;\n", 1),
        ("# SimLex, 999\n# Word 1\tWord 2\tHuman (mean)\nold\tnew\t1.5\n", 3),
        ("# note\n" * 80 + "word1,word2,score\nold,new,1.5\n", 82),
        ("# Score\tWord 1\tWord 2\n1.5\told\tnew\n", 2),
        ("word,word,score\nold,new,1.5\nword,word,score\n", 2),
        ("Ratings, 2024\n,,\n\nid|WORD_2|Word 1|score\n\n7|new|old|1.5\n", 6),
        ('sep=:\nword1:word2:score\nold: "new": 1.5\n', 3),
        ('\n{"word1": "old", "word2": "new", "score": "1.5"}\n', 2),
        ('[\n\n{"word1": "old",\n"word2": "new", "score": "1.5"}]', 1),
    ],
)
def test_layouts_and_line_numbers(write, text, line):
    rows = read_rows(write("a.txt", text), SIMILARITY, headerless=True, comment="#")
    assert list(rows) == [(line, ("old", "new", "1.5"))]


def test_tsv_quotes(write):
    path = write("a.tsv", 'src\ttgt\n"Open\ta\nshut"\tb\n"Hello."\t"He said ""no""."\n')
    assert values(path) == [('"Open', "a"), ('shut"', "b"), ('"Hello."', 'He said "no".')]
    assert values(write("b.tsv", '"src"\t"tgt"\n"a"\t"b"\n')) == [("a", "b")]


def test_big_and_multi_line_fields(write):
    path = write("a.csv", f'src,tgt\n"a\n\n# b",{"x" * 300_000}\n# skipped\nc,d\n')
    assert list(read_rows(path, PAIR, comment="#")) == [(2, ("a\n\n# b", "x" * 300_000)), (6, ("c", "d"))]


def test_optional_columns_and_named_delimiters(write):
    path = write("a.txt", "tgt note src\nb n a\n")
    assert values(path, optional=[("id",), ("note",)], delimiter="space") == [("a", "b", None, "n")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "src,tgt\na,b\nWell, yes,c\n", "line 3: 3 field.*--delimiter"),
        ("a.tsv", "src\ttgt\na\n", "line 2: 1 field"),
        ("a.csv", 'src,tgt\n"open,b\nc,d\n', "line 2: a quoted field does not close"),
        ("a.csv", "src,src,tgt\na,b,c\n", "2 columns are named 'src'"),
        ("a.csv", "src,german\na,b\n", "line 1: no column is named 'target'"),
        ("a.csv", "a,b;c\n", "line 1: both ',' and ';'.*--delimiter"),
        ("a.csv", "1,a,b\n", "expected 2 columns"),
        ("a.tsv", "1\ta\tb\n", "line 1: 3 field"),
        ("a.tsv", "Quelle\tZiel\nsource\ttarget\n", "line 2: this looks like the header"),
        ("a.csv", "```csv\nsrc,tgt\na,b\n```\n", "Markdown fence"),
        ("a.jsonl", '{"src": "a", "tgt": "b"}\n{"src": "a"}\n', "line 2: no column is named 'target'"),
        ("a.jsonl", '{"src": "a", "tgt": "b"}\n{"src": "a', "line 2: invalid JSON"),
        ("a.json", '[{"src": "a", "tgt": "b"},\n', "cut short"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.parquet", "PAR1\x15 cut", "truncated, damaged or not Parquet"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_or_broken_tables(write, name, text, message):
    with pytest.raises(ValueError, match=message) as error:
        values(write(name, text), headerless=True)
    assert name in str(error.value) and "\n" not in str(error.value)


def test_the_line_limit_spares_an_array(write, monkeypatch):
    monkeypatch.setattr(files, "MAX_CHARS", 100_000)
    assert len(values(write("a.json", json.dumps([{"src": "a" * 50_000, "tgt": "b"}] * 9)))) == 9
    with pytest.raises(ValueError, match="over 100,000 characters"):
        values(write("a.json", json.dumps({"src": "a" * 400_000, "tgt": "b"})))
