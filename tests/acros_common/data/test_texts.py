import gzip
import json
import pickle
import tracemalloc

import datasets
import pyarrow
import pyarrow.parquet
import pytest

from acros_common.data import read_texts

TEXTS = ["The café, she said.", "Second"]


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    monkeypatch.setattr(datasets, "load_dataset", lambda *args, **kwargs: pytest.fail("asked the Hub"))


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "The café, she said.\n \nSecond"),
        ("eng_Latn.devtest", "The café, she said.\nSecond\n"),
        ("a.jsonl", '{"id": 1, "Text": "The café, she said."}\n{"text": null}\n\n{"text": "Second"}\n'),
        ("shard-00", '{"text": "The café, she said."}\n{"text": "Second"}\n'),
        ("a.json", '["The café, she said.", "", "Second"]'),
        ("a.json", '{"body": "The café, she said."}\n{"body": "Second"}'),
        ("a.json", '{"text": "The café, she said.", "score": NaN}\n{"text": "Second"}'),
        ("a.json", '{\n"text": "The café, she said."\n}\n{\n"text": "Second"\n}'),
        ("a.json", '[{"text": "The café, she said."}]\n[{"text": "Second"}]'),
        ("a.CSV", ',sentence\n0,"The café, she said."\n1,\n2,Second\n'),
        ("a.csv", "Text\nid;text\n1;The café, she said.\n2;Second\n"),
        ("a.csv", "text\nThe café, she said.\nSecond\n"),
        ("a.csv", 'body\n"The café, she said."\nSecond\n'),
        ("a.tsv", "content\tid\nThe café, she said.\t1\nSecond\t2\n"),
    ],
)
def test_files(write, name, content, zipped):
    path = write(name + ".gz", gzip.compress(content.encode())) if zipped else write(name, content)
    texts = read_texts(str(path))
    assert list(texts) == list(texts) == list(pickle.loads(pickle.dumps(texts))) == TEXTS
    assert str(texts) == path.name


def test_options(write):
    path = write("a.txt", "text:body\nno:café\n".encode("cp1252"))
    assert list(read_texts(path, column="BODY", encoding="cp1252", delimiter=":")) == ["café"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n \n", "holds no text"),
        ("a.txt", b"fine\n" * 5000 + b"caf\xe9\n", "byte 0xe9 .*cp1252"),
        ("a.csv", "text\n", "holds no text"),
        ("a.csv", "Corpus\nid,body\n1,text\n", "line 2: .*found 'id', 'body'.*--text_column"),
        ("a.csv", "A first sentence.\nA second.\n", "line 1: .*header row"),
        ("a.tsv", "id\n1\n2\n", "found 'id'"),
        ("a.jsonl", '{"text": "a"}\n{"id": "b"}\n', "line 2: no column"),
        ("a.json", '["\\ud83d\\u00e9"]', "ud83d is half of a character"),
        ("a.json", '["a", "\\ude00"]', "item 2: invalid JSON"),
        ("a.json", '[{"text": "a"}, {"text": 1}]', "item 2: expected text"),
        ("a.json", '[{"text": "a"}, {"text": "b", "score": NaN}]', "item 2: .*JSON Lines if it holds NaN"),
        ("a.json", '[{"text": "a"}]\n{"text": "b"}', "item 2: .*follows the array"),
        ("a.json", '{\n"text": "a"}\n"cut', "item 2: invalid JSON"),
        ("a.jsonl", '{"text": ["a"]}\n', "line 1: expected text but found the list"),
        ("a.jsonl", '{"text": "\\ud83d"}\n', "line 1: .*half of a character"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_fail_at_once(write, name, content, message):
    with pytest.raises(ValueError, match=message):
        read_texts(write(name, content))


@pytest.mark.parametrize("name", ["corpus", "a.txt", "dta/a.jsonl.gz", "dta/eng.devtest", "data/a", "./a/b", "a/b/c"])
def test_mistyped_paths_stay_local(tmp_path, monkeypatch, name):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="no such file"):
        read_texts(name)


@pytest.mark.parametrize("prefix", ["", "hf://datasets/"])
def test_hub_datasets_are_streamed(monkeypatch, prefix):
    def load_dataset(*args, **kwargs):
        assert (args, kwargs) == (("owner/web-v1.5", "en"), {"split": "test", "streaming": True})
        return datasets.Dataset.from_dict({"id": [1, 2], "text": TEXTS}).to_iterable_dataset()

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    texts = read_texts(prefix + "owner/web-v1.5", config_name="en", split="test")
    assert list(texts) == list(pickle.loads(pickle.dumps(texts))) == TEXTS
    assert str(texts) == "owner/web-v1.5 (en, test)"


@pytest.mark.parametrize(("raised", "expected"), [(FileNotFoundError,) * 2, (ConnectionError, ValueError)])
def test_hub_failures_take_one_line(monkeypatch, raised, expected):
    def load_dataset(*args, **kwargs):
        raise raised("two\nlines")

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    with pytest.raises(expected, match="owner/web.*two lines"):
        read_texts("owner/web")


def test_objects():
    table = datasets.Dataset.from_dict({"id": [1, 2], "text": TEXTS})
    records = [{"text": text} for text in TEXTS]
    for source in [*TEXTS, " "], records, table, datasets.DatasetDict(train=table), read_texts(TEXTS):
        texts = read_texts(source)
        assert list(texts) == list(pickle.loads(pickle.dumps(texts))) == TEXTS
    with pytest.raises(ValueError, match="no column is named 'body'"):
        read_texts(table, column="body")
    with pytest.raises(ValueError, match="split='train', but this dataset has test"):
        read_texts(datasets.DatasetDict(test=table))


@pytest.mark.parametrize("source", [[], iter([]), [3], {"text": TEXTS}, b"text", None, pyarrow.table({"text": TEXTS})])
def test_bad_objects(source):
    with pytest.raises(ValueError, match="no text|cannot read|item 1"):
        read_texts(source)


def test_a_generator_is_read_once():
    texts = read_texts(text for text in TEXTS)
    assert list(texts) == TEXTS
    with pytest.raises(ValueError, match="only once"):
        list(texts)


@pytest.mark.parametrize("kind", ["txt", "csv", "jsonl.gz", "json", "parquet"])
def test_memory_does_not_grow_with_the_corpus(write, kind):
    def peak(count):
        records = [{"text": f"{i} " + "word " * 400} for i in range(count)]
        lines = "\n".join(record["text"] for record in records)
        path = write(f"a.{kind}", {"csv": "text\n" + lines, "json": json.dumps(records)}.get(kind, lines))
        if kind == "jsonl.gz":
            path.write_bytes(gzip.compress("\n".join(map(json.dumps, records)).encode(), 1))
        if kind == "parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
        tracemalloc.start()
        try:
            seen = arrow = 0  # Arrow allocates where tracemalloc cannot see
            for _ in read_texts(path):
                seen += 1
                arrow = max(arrow, pyarrow.total_allocated_bytes())
            assert seen == count
            return tracemalloc.get_traced_memory()[1] + arrow
        finally:
            tracemalloc.stop()

    assert peak(4000) - peak(1500) < 1_500_000  # the corpus grows by 5 MB
