"""Every reader that users feed gives the clean file's result, however the file was saved."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acros.evaluation.wordsim import read_pairs
from acros_common.data import read_parallel, read_texts

SENTENCES = ['"Ja, sagte sie', "Größe; 3,5 €\u2028weiter", "a\x85b | c", 'Er sagte "nein".', "Schluss, aus."]
READERS = {
    "texts": (["text", "id"], [[s, "7"] for s in SENTENCES], read_texts, SENTENCES),
    "pairs": (
        ["source", "target"],
        [[s, s + "!"] for s in SENTENCES],
        read_parallel,
        [(s, s + "!") for s in SENTENCES],
    ),
    "wordsim": (["word1", "word2", "score"], [["café", "tea", "7.5"]] * 3, read_pairs, [("café", "tea", 7.5)] * 3),
}
FORMS = {
    "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    "ending": st.sampled_from(["\n", "\r\n", "\n\n", "\r\n\r\n"]),
    "final": st.booleans(),
}


def save(folder, name, lines, encoding, ending, final):
    path = folder / "my données" / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes((ending.join(lines) + ending * final).encode(encoding))
    return path


def line_of(cells, delimiter):
    if delimiter == "\t":
        return "\t".join(cells)
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="").writerow(cells)
    return text.getvalue()


@pytest.mark.parametrize("kind", READERS)
@given(
    delimiter=st.sampled_from("\t,;|"),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.sampled_from([[], ["Exported on Friday"]]),
    **FORMS,
)
def test_tables(tmp_path_factory, kind, delimiter, case, title, encoding, ending, final):
    header, rows, read, expected = READERS[kind]
    lines = [*title, *(line_of(cells, delimiter) for cells in ([*map(case, header)], *rows))]
    name = "table é.tsv" if delimiter == "\t" else "table é.csv"
    assert list(read(save(tmp_path_factory.getbasetemp(), name, lines, encoding, ending, final))) == expected


@given(**FORMS)
def test_sentences_and_glosses_a_line(tmp_path_factory, encoding, ending, final):
    path = save(tmp_path_factory.getbasetemp(), "lines é.txt", SENTENCES, encoding, ending, final)
    assert list(read_texts(path)) == SENTENCES
    assert list(read_parallel(path, path)) == [(s, s) for s in SENTENCES]


@pytest.mark.parametrize("kind", READERS)
def test_windows_1252_is_refused_by_name_and_read_when_named(tmp_path, kind):
    header, _, read, _ = READERS[kind]
    path = save(
        tmp_path, "old.tsv", ["\t".join(header), "\t".join(["café", "thé", "1"][: len(header)])], "cp1252", "\n", 1
    )
    with pytest.raises(ValueError, match="old.tsv: byte 0xe9.*--encoding cp1252"):
        list(read(path))
    assert "café" in str(list(read(path, encoding="cp1252")))
