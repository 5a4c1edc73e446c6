import csv
import json

import pytest
from datasets import Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st

from acros import read_parallel

PAIRS = [("Good morning.", "Selamat pagi."), ('He said "no, thanks".', 'Dia berkata "tidak".'), ("A café", "Kafé")]
SOURCES = [source for source, _ in PAIRS]
TARGETS = [target for _, target in PAIRS]


def write(path, lines, ending="\n", encoding="utf-8"):
    path.write_bytes(ending.join(lines).encode(encoding))
    return path


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_two_files_as_people_save_them(tmp_path, ending, encoding):
    pairs = read_parallel(write(tmp_path / "a é", [*SOURCES, "", ""], ending, encoding), write(tmp_path / "b", TARGETS))
    assert list(pairs) == list(pairs) == PAIRS


@given(st.lists(st.tuples(*[st.sampled_from(["", " ", "a\u2028b", "c\x85d", '"e', "f\tg"])] * 2), max_size=8))
def test_an_empty_line_never_shifts_the_alignment(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("pairs")
    rows = [("first", "pertama"), *rows]
    sides = [write(folder / str(n), [*side, ""]) for n, side in enumerate(zip(*rows, strict=True))]
    assert list(read_parallel(*sides)) == [row for row in rows if all(map(str.strip, row))]


def test_unequal_files_are_refused_with_both_counts(tmp_path):
    with pytest.raises(ValueError, match="en.txt has 3 lines and id.txt has 2"):
        read_parallel(write(tmp_path / "en.txt", SOURCES), write(tmp_path / "id.txt", TARGETS[:2]))


@pytest.mark.parametrize("header", [None, ("Source", "TARGET"), ("en", "id"), ("English", "Indonesian")])
@pytest.mark.parametrize("name", ["pairs.tsv", "pairs.csv"])
def test_tables(tmp_path, header, name):
    with open(tmp_path / name, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t" if name.endswith("tsv") else ",")
        writer.writerows([header, *PAIRS] if header else PAIRS)
    assert list(read_parallel(tmp_path / name)) == PAIRS


@pytest.mark.parametrize(
    "records",
    [
        [{"id": n, "target": b, "source": a} for n, (a, b) in enumerate(PAIRS)],
        [{"id": b, "en": a} for a, b in PAIRS],
        [{"id": n, "translation": {"id": b, "en": a}} for n, (a, b) in enumerate(PAIRS)],
    ],
)
def test_records(tmp_path, records):
    dataset = Dataset.from_list(records)
    dataset.to_parquet(tmp_path / "pairs.parquet")
    files = write(tmp_path / "pairs.jsonl", map(json.dumps, records)), tmp_path / "pairs.parquet"
    for source in (records, iter(records), dataset, DatasetDict(train=dataset), dataset.to_iterable_dataset(), *files):
        assert list(read_parallel(source)) == PAIRS


def test_lists_and_chosen_columns(tmp_path):
    assert list(read_parallel(PAIRS)) == list(read_parallel(SOURCES, TARGETS)) == PAIRS
    table = write(tmp_path / "three.tsv", ["en\tde\tid", "Yes.\tJa.\tYa."])
    assert list(read_parallel(table, columns=("de", "id"))) == [("Ja.", "Ya.")]
    with pytest.raises(ValueError, match="--columns"):
        read_parallel(table)


@pytest.mark.parametrize(
    ("source", "message"),
    [([], "no pair"), ([("a", " ")], "no pair"), ([("a", 1)], "not text"), (["ab"], "replace"), ({"a": "b"}, "dict")],
)
def test_what_holds_no_pairs_is_refused(source, message):
    with pytest.raises(ValueError, match=message):
        read_parallel(source)
