import gzip
import json

import pytest
from datasets import Dataset

from langfir.benchmark import read_corpus
from langfir.benchmark.corpora import DataSet
from support.tiny import sentences

PAIRS = list(zip(sentences("en", 60), sentences("de", 60), strict=True))
PAIRS[0] = ('"A quote opens this sentence\u2028and never closes.', PAIRS[0][1])
EARLY = PAIRS[:40]
LATE = PAIRS[40:]


def lines(pairs, pattern):
    return "".join(pattern.format(en=en, de=de, n=n) + "\n" for n, (en, de) in enumerate(pairs)).encode()


def records(pairs, side):
    """Each language in its own order, since FLORES+ is joined by id."""
    rows = [json.dumps({"id": n, "text": pair[side]}) for n, pair in enumerate(pairs)]
    return "\n".join(reversed(rows) if side else rows).encode()


def by_split(names, make):
    early_name, late_name = names
    return make(early_name, EARLY) | make(late_name, LATE)


FLORES = ("dev", "devtest")
LAYOUTS = {
    "flores-200": by_split(
        FLORES, lambda s, p: {f"{s}/eng_Latn.{s}": lines(p, "{en}"), f"{s}/deu_Latn.{s}": lines(p, "{de}\r")}
    ),
    "flores-plus": by_split(
        FLORES, lambda s, p: {f"{s}/eng_Latn.jsonl": records(p, 0), f"{s}/deu_Latn.jsonl": records(p, 1)}
    ),
    "tatoeba-challenge": by_split(
        ("dev", "test"), lambda s, p: {f"{s}/tatoeba-{s}.deu-eng.tsv": lines(p, "deu\teng\t{de}\t{en}")}
    ),
    "laser": {"tatoeba.deu-eng.eng": lines(PAIRS, "{en}"), "tatoeba.deu-eng.deu": lines(PAIRS, "{de}")},
    "tatoeba-export": {"en-de.tsv": lines(PAIRS, "{n}\t{en}\t{n}\t{de}")},
    "in-a-folder-named-the-other-way": {"en-de/WikiMatrix.de-en.tsv": lines(PAIRS, "1.2\t{de}\t{en}")},
    "with-a-title": {"en-de.tsv": b"Sentence pairs\t\n\nen\tde\n" + lines(PAIRS, "{en}\t{de}")},
    "quoted": {"en-de.tsv": lines([[t.replace('"', '""') for t in p] for p in PAIRS], '"1.2"\t"{en}"\t"{de}"')},
    "wikimatrix": {"WikiMatrix.de-en.tsv.gz": gzip.compress(lines(PAIRS, "1.2\t{de}\t{en}"))},
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return str(folder)


def check(source, has_splits):
    splits = read_corpus(source, ["DEU"], 20, 5, 10)["de"]
    chosen = [pair for part in splits for pair in part]
    assert list(map(len, splits)) == [20, 5, 10]
    assert len(set(chosen)) == 35
    assert set(chosen) <= set(PAIRS)
    assert not has_splits or (set(splits.test) <= set(LATE) and set(chosen[:25]) <= set(EARLY))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_three_disjoint_sets_from_a_folder_and_the_hub(layout, tmp_path, hub):
    hub.repos[f"me/{layout}"] = {**LAYOUTS[layout], "dev/fra_Latn.jsonl": b"unwanted"}
    for source in (write(tmp_path / "data é", LAYOUTS[layout]), f"me/{layout}"):
        check(source, has_splits=layout.startswith(("flores", "tatoeba-challenge")))
    assert "dev/fra_Latn.jsonl" not in hub.downloads


def test_wikimatrix_as_the_hub_has_it(tmp_path):
    for split, pairs in (("train", EARLY), ("dev", LATE)):
        table = Dataset.from_list([{"english": en, "non_english": de} for en, de in pairs])
        table.to_parquet(tmp_path / f"data/en-de/{split}-00000-of-00001.parquet")
    check(str(tmp_path / "data"), has_splits=True)


def test_short_long_and_repeated_sentences_are_left_out_but_short_chinese_is_not(tmp_path):
    extra = [("Too short.", "x" * 40), ("x" * 301, "y" * 40), ("z" * 40, "Kurz."), (PAIRS[1][0], "y" * 50)]
    source = write(tmp_path, {f"en-{code}.tsv": lines(PAIRS[1:4] + extra, "{en}\t{de}") for code in ("de", "zh")})
    assert ("z" * 40, "Kurz.") in [pair for part in read_corpus(source, ["zh"], 2, 1, 1)["zh"] for pair in part]
    with pytest.raises(ValueError, match="only 1 de pairs.*construction set of 2"):
        read_corpus(source, ["de"], 2, 1, 1)


def test_the_test_set_does_not_move_with_the_other_sizes_and_english_is_a_side(flores):
    small, large = (read_corpus(str(flores), ["en", "de"], size, size, 5) for size in (5, 10))
    assert small["de"].test == large["de"].test != read_corpus(str(flores), ["de"], 5, 5, 5, seed=1)["de"].test
    assert [text for _, text in small["en"].test] == [source for source, _ in small["de"].test]


def test_a_missing_language_and_a_broken_row_are_named(tmp_path):
    source = write(tmp_path, {"WikiMatrix.de-en.tsv": b"1.2\tEins.\tOne.\nno tabs here\n"})
    with pytest.raises(FileNotFoundError, match="no pairs of nl"):
        read_corpus(source, ["nl"])
    with pytest.raises(ValueError, match="de-en.tsv, line 2"):
        read_corpus(source, ["de"])


HEADER = "sourceLang\ttargetlang\tsourceString\ttargetString\n"
TATOEBA = {
    "eng-msa": 'eng\tind\t"Age?" "16."\t"Umur?" "16."\neng\tzsm_Latn\tWhy?\tKenapa?\n',
    "eng-zho": "eng\tcmn_Hans\tSpeak.\t说话。\neng\tcmn_Hant\tSpeak.\t說話。\neng\tyue_Hant\tSpeak.\t講嘢。\n",
    "eng-hbs": "eng\tsrp_Cyrl\tYes.\tДа.\neng\tsrp_Latn\tYes.\tDa.\neng\thrv\tBread.\tKruh.\n",
    "eng-jpn": "eng\tjpn_Hira\tYes.\tはい。\neng\tjpn_Latn\tYes.\tHai.\n",
    "eng-nor": '"eng"\t"nob"\t"Not."\t"Ikke."\n"eng"\t"nno"\t"Not."\t"Ikkje."\n',
    "ara-eng": "ara\teng\tلماذا؟\tWhy?\narz\teng\tليه؟\tWhy?\n",
}


def pairs_in(folder, language):
    (read,) = DataSet(str(folder)).splits(language)
    return list(read())


@pytest.mark.parametrize("header", ["", HEADER])
def test_a_macrolanguages_file_gives_only_the_rows_of_the_language(tmp_path, header):
    for codes, rows in TATOEBA.items():
        (tmp_path / f"tatoeba-test.{codes}.tsv").write_text(header + rows, encoding="utf-8")
    expected = {
        "id": ('"Age?" "16."', '"Umur?" "16."'),
        "ms": ("Why?", "Kenapa?"),
        "zh": ("Speak.", "说话。"),
        "zh-hant": ("Speak.", "說話。"),
        "yue": ("Speak.", "講嘢。"),
        "sr": ("Yes.", "Да."),
        "sr-latn": ("Yes.", "Da."),
        "hr": ("Bread.", "Kruh."),
        "ja": ("Yes.", "はい。"),
        "no": ("Not.", "Ikke."),
        "ar": ("Why?", "لماذا؟"),
    }
    for language, pair in expected.items():
        assert pairs_in(tmp_path, language) == [pair], language


def test_malay_without_labels_is_not_taken_for_indonesian(tmp_path):
    (tmp_path / "WikiMatrix.en-ms.tsv").write_text("1.2\tWhy?\tKenapa?\n")
    with pytest.raises(FileNotFoundError, match="no pairs of id"):
        pairs_in(tmp_path, "id")


def test_a_broken_row_among_labelled_ones_is_named(tmp_path):
    (tmp_path / "eng-msa.tsv").write_text(TATOEBA["eng-msa"] + "eng\tind\tAlone.\n")
    with pytest.raises(ValueError, match="line 3"):
        pairs_in(tmp_path, "id")


def test_a_header_wins_over_the_order_in_the_files_name(tmp_path):
    (tmp_path / "pairs.en-de.tsv").write_text("de\ten\nGuten Morgen.\tGood morning.\n")
    assert pairs_in(tmp_path, "de") == [("Good morning.", "Guten Morgen.")]


def test_excels_doubled_quotes_are_undone(tmp_path):
    (tmp_path / "excel.en-de.tsv").write_text('Good morning.\tGuten Morgen.\n"He said ""no""."\t"Er sagte ""nein""."\n')
    assert pairs_in(tmp_path, "de") == [("Good morning.", "Guten Morgen."), ('He said "no".', 'Er sagte "nein".')]
