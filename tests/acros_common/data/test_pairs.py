import csv
import json

import pytest
from datasets import Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st

from acros import read_parallel
from acros.trainer import SensiaArguments

PAIRS = [("Good morning.", "Selamat pagi."), ('He said "no, thanks".', 'Dia berkata "tidak".'), ("A café", "Kafé")]
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))


def write(path, lines, ending="\n", encoding="utf-8"):
    path.write_bytes(ending.join(lines).encode(encoding))
    return path


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_two_files_as_people_save_them(tmp_path, ending, encoding):
    pairs = read_parallel(write(tmp_path / "a é", [*SOURCES, "", ""], ending, encoding), write(tmp_path / "b", TARGETS))
    assert list(pairs) == list(pairs) == PAIRS


@given(st.lists(st.tuples(*[st.sampled_from(["", " ", "a\u2028b", "c\x85d", '"e', "f\tg"])] * 2), max_size=8))
def test_an_empty_line_never_shifts_the_alignment(tmp_path_factory, rows):
    folder, rows = tmp_path_factory.mktemp("pairs"), [("first", "pertama"), *rows]
    sides = [write(folder / str(n), [*side, ""]) for n, side in enumerate(zip(*rows, strict=True))]
    assert list(read_parallel(*sides)) == [row for row in rows if all(map(str.strip, row))]


def test_unequal_files_are_refused_with_both_counts(tmp_path):
    with pytest.raises(ValueError, match="en.txt has 3 lines and id.txt has 2"):
        read_parallel(write(tmp_path / "en.txt", SOURCES), write(tmp_path / "id.txt", TARGETS[:2]))


@pytest.mark.parametrize("header", [None, ("Source", "TARGET"), ("en", "id"), ("English", "Indonesian")])
@pytest.mark.parametrize("name", ["pairs.tsv", "pairs.csv"])
def test_tables(tmp_path, header, name):
    with open(tmp_path / name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t" if name.endswith("tsv") else ",").writerows([*filter(None, [header]), *PAIRS])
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


def filtered(pairs, tokenizer, held_out=(), **options):
    return SensiaArguments("unused", **options).pair_filter().apply(read_parallel(pairs), tokenizer, held_out)


def test_the_filter_says_how_many_went_and_why(tokenizer):
    bad = {
        "with an empty side": ("Alone.", ""),
        "untranslated": ("Jakarta", "JAKARTA"),
        "held out": ("Kept  apart.", "Dipisahkan."),
        "repeated": ("good morning.", "Selamat pagi."),
        "by max_length_ratio": ("Hi", "Ini kalimat yang jauh lebih panjang."),
        "over max_length or of one token": ("long " * 70, "panjang " * 70),
    }
    result = filtered([*PAIRS, *bad.values()], tokenizer, [("Kept apart.", "Lain.")])
    assert result.kept == PAIRS and +result.dropped == dict.fromkeys(bad, 1)
    assert str(result).startswith("kept 3 of 9 pairs; dropped 1 with an empty side, 1 untranslated")
    assert filtered(PAIRS, tokenizer, max_pairs=2).kept == PAIRS[:2]
    with pytest.raises(ValueError, match="kept 0 of 3 pairs; dropped 3 over max_length"):
        filtered(PAIRS, tokenizer, max_length=2)


def test_language_id_drops_pairs_in_other_languages(tokenizer, language_id):
    good = [
        ("The children are playing.", "Die Kinder spielen."),
        ("I have no time today.", "Ich habe heute keine Zeit."),
    ]
    pairs = [*good, ("Where is the station?", "Où est la gare ?"), ("Wir gehen nach Hause.", "Wir gehen jetzt heim.")]
    result = filtered(pairs, tokenizer, language_id=language_id, target_language="deu")
    assert result.kept == good and result.dropped["by language_id"] == 2


def test_a_sentence_embedding_model_drops_unlike_pairs(tokenizer, tmp_path):
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    # Each token has its own axis, so the cosine is the share of tokens in common.
    embedding = StaticEmbedding(tokenizer.backend_tokenizer, torch.eye(len(tokenizer)))
    SentenceTransformer(modules=[embedding], device="cpu").save(str(tmp_path))
    alike = [("It was the end of the day", "It was the day of the end"), ("In the old town", "In the town old")]
    result = filtered([*alike, ("zzz zzz", "QQQ-QQQ")], tokenizer, similarity_model=str(tmp_path))
    assert result.kept == alike and result.dropped["by min_similarity"] == 1
