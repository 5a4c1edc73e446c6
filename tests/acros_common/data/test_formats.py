"""Subtitles, TMX, Excel, chats, Tatoeba's exports and folders are read, and other markup is refused by name."""

import json
import pickle

import datasets
import openpyxl
import pytest

from acros_common.data import read_parallel, read_texts
from langfir.checking import read_prompts

PAIRS = [("It rains, again.", "Il pleut à nouveau."), ('Say "yes" & go.', "Dis « oui » & pars.")]
SOURCES = [source for source, _ in PAIRS]
TARGETS = [target for _, target in PAIRS]

SRT = """1
00:00:01,000 --> 00:00:02,900
{\\an8}<i>Il pleut</i>
à nouveau.

2
00:00:03,000 --> 00:00:04,900
Dis « oui » & pars.
"""
VTT = """WEBVTT

NOTE A comment

opening
00:01.000 --> 00:02.900 align:start
<v Anna>Il pleut <b>à</b> nouveau.

NOTE Another

00:03.000 --> 00:04.900
Dis « oui »<00:04.000><c> &amp; pars.</c>
"""
TMX = """<?xml version="1.0"?>
<!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx version="1.4"><header srclang="fr-FR"/><body>
<tu><tuv xml:lang="fr-FR"><seg>Il pleut à nouveau.</seg></tuv>
<tuv xml:lang="EN-US"><seg>It <bpt i="1">&lt;b&gt;</bpt>rains<ept i="1">&lt;/b&gt;</ept>, <hi>again</hi>.</seg></tuv>
</tu>
<tu><tuv xml:lang="en-US"><seg> </seg></tuv></tu>
<tu><note>x</note><tuv xml:lang="en-US"><seg>Say "yes" &amp; go.</seg></tuv>
<tuv xml:lang="fr-FR"><seg>Dis « oui » &amp; pars.</seg></tuv></tu>
</body></tmx>
"""


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
@pytest.mark.parametrize(("name", "content"), [("a.srt", SRT), ("a.txt", SRT), ("a.VTT", VTT), ("a", VTT)], ids=len)
def test_subtitles(write, name, content, ending, encoding):
    texts = read_texts(write(name, content.replace("\n", ending).encode(encoding)))
    assert list(texts) == list(pickle.loads(pickle.dumps(texts))) == TARGETS


@pytest.mark.parametrize(("name", "content"), [("a.srt", SRT), ("a.vtt", VTT)], ids=len)
def test_a_damaged_time_is_refused(write, name, content):
    with pytest.raises(ValueError, match="times cannot be read"):
        read_texts(write(name, content.replace(":03", ":xx")))


@pytest.mark.parametrize("name", ["a.tmx", "a.xml"])
def test_tmx(write, name):
    path = write(name, TMX)
    assert list(read_parallel(path)) == PAIRS
    assert list(read_parallel(path, columns=("fr", "en"))) == [pair[::-1] for pair in PAIRS]
    assert list(read_texts(path, column="fr")) == TARGETS
    with pytest.raises(ValueError, match="found 'fr-fr', 'en-us'.*--text_column"):
        read_texts(path)


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_excel(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["Corpus"], [], ["French", "English"], *(pair[::-1] for pair in PAIRS)])
    assert list(read_parallel(path)) == PAIRS
    assert list(read_texts(path, column="fr")) == TARGETS
    assert list(read_parallel(workbook(tmp_path / "b.xlsx", PAIRS))) == PAIRS
    texts = ["a, b\nc", "None", "1984"]
    assert list(read_texts(workbook(tmp_path / "c.xlsx", [["text"], [texts[0]], [texts[1]], [1984]]))) == texts


def test_excel_files_that_cannot_be_read(tmp_path, write):
    with pytest.raises(ValueError, match="several sheets"):
        read_parallel(workbook(tmp_path / "a.xlsx", PAIRS, PAIRS))
    with pytest.raises(ValueError, match="b.xlsx is damaged"):
        read_texts(write("b.xlsx", b"PK\x03\x04cut"))


@pytest.mark.parametrize(
    ("key", "role", "content", "names"),
    [
        ("messages", "role", "content", ["system", "user", "assistant"]),
        ("conversations", "from", "value", ["system", "human", "gpt"]),
    ],
)
def test_chats(write, key, role, content, names):
    chats = [
        {"id": 1, key: [{role: name, content: text} for name, text in zip(names, ["Be brief.", *pair], strict=True)]}
        for pair in PAIRS
    ]
    files = write("a.jsonl", "\n".join(map(json.dumps, chats))), write("b.json", json.dumps(chats, indent=1))
    for source in *files, chats, datasets.Dataset.from_list(chats):
        assert list(read_texts(source)) == [text for pair in PAIRS for text in pair]
        assert list(read_texts(source, column="assistant")) == TARGETS
        assert list(read_prompts(source)) == SOURCES


def test_a_chat_gives_only_its_words():
    parts = [{"type": "image", "url": "a.png"}, {"type": "text", "text": "What is it?"}]
    turns = [{"role": "user", "content": parts}, {"role": "assistant"}, {"role": "tool", "content": "{}"}]
    assert list(read_texts([{"messages": turns}])) == ["What is it?"]


@pytest.mark.parametrize(
    "line", ["12\t{}\t345\t{}", "{}\t{}\tCC-BY 2.0 (France) Attribution: tatoeba.org #1", "eng\tfra\t{}\t{}"]
)
def test_tatoebas_pairs(write, line):
    assert list(read_parallel(write("fra.txt", "\n".join(line.format(*pair) for pair in PAIRS)))) == PAIRS


def test_tatoebas_sentences_of_one_language(write):
    lines = "".join(f"{number}\tfra\t{text}\n" for number, text in enumerate(TARGETS))
    assert list(read_texts(write("fra_sentences.tsv", lines))) == TARGETS
    with pytest.raises(ValueError, match="--text_column"):
        read_texts(write("sentences.csv", lines + "9\teng\tYes.\n"))


def test_folders_patterns_and_lists_of_files(write, tmp_path):
    paths = [write("a.csv", "id,text\n1,One\n"), write("b.txt", ""), write("c d.jsonl", '{"text": "Two"}')]
    write("README.md", "About")
    write(".DS_Store", b"\0")
    for source in tmp_path, paths, [str(path) for path in paths], f"{tmp_path}/[a-c]*":
        texts = read_texts(source)
        assert list(texts) == list(pickle.loads(pickle.dumps(texts))) == ["One", "Two"]
    with pytest.raises(FileNotFoundError, match="absent.csv"):
        read_texts([str(paths[0]), "absent.csv"])
    assert list(read_texts(["See a.csv", "b.csv"])) == ["See a.csv", "b.csv"]


def test_each_table_of_a_folder_has_its_own_header(write, tmp_path):
    write("a.tsv", "en\tde\nYes.\tJa.\n")
    write("b.csv", "de,en\nNein.,No.\n")
    assert list(read_parallel(tmp_path)) == [("Yes.", "Ja."), ("No.", "Nein.")]


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.rtf", r"{\rtf1\ansi Sch\'f6n}", "RTF"),
        ("a.txt", r"{\rtf1\ansi Sch\'f6n}", "RTF"),
        ("a.txt", '<?xml version="1.0"?>\n<doc>Ja</doc>', "XML"),
        ("wiki_00", '<doc id="1">\nJa\n</doc>', "XML"),
        ("a.xml", "<doc>\nJa\n</doc>", "XML"),
        ("a.htm", "<!DOCTYPE html>\n<p>Ja</p>", "HTML"),
        ("a.sub", "{10}{20}Ja", "subtitles other than"),
        ("a.po", '# Ja\nmsgid "Yes"\nmsgstr "Ja"', "gettext"),
        ("a.conllu", "# text = Ja\n1\tJa\tja\tINTJ\t_\t_\t0\troot\t_\t_\n", "CoNLL-U"),
    ],
)
def test_other_markup_is_refused_by_name(write, name, content, kind):
    path = write(name, content)
    for read in read_texts, read_parallel, lambda path: read_parallel(path, path):
        with pytest.raises(ValueError, match=f"{name} is .*{kind}.*--delimiter none"):
            read(path)
    assert list(read_texts(path, delimiter="none")) == content.splitlines()


@pytest.mark.parametrize(
    "line", ["<s>Ja</s>", "<|user|> Ja", "<3 you", '["Ja", sagte sie]', "{Ja}", "1", "Text, please"]
)
def test_prose_that_only_starts_like_markup(write, line):
    assert list(read_texts(write("a.txt", f"{line}\nNein, danke\n"))) == [line, "Nein, danke"]
