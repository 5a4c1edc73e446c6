"""Every word that a person would read in a file is read once, and nothing else is."""

import datetime
import gzip
import json
import re
import time
import zipfile

import openpyxl
import pytest

from acros_common.data import files, json_values, read_parallel, read_texts


def subtitles(kind, cues, gap=0):
    """Return a file with no last newline. A cue is its text, or its text and how many milliseconds it lasts."""
    blocks, start = ["WEBVTT"] * (kind == "vtt"), 0
    for number, cue in enumerate(cues, 1):
        text, length = (cue, 2000) if isinstance(cue, str) else cue
        first, last = (f"00:00:{ms // 1000:02}.{ms % 1000:03}" for ms in (start, start + length))
        times = f"{first} --> {last}"
        blocks.append(f"{times}\n{text}" if kind == "vtt" else f"{number}\n{times.replace('.', ',')}\n{text}")
        start += length + gap
    return "\n\n".join(blocks)


@pytest.fixture(params=["srt", "vtt"])
def said(request, write):
    return lambda cues, gap=0: list(read_texts(write(f"a.{request.param}", subtitles(request.param, cues, gap))))


SPOKEN = ["the tide is out", "come on", "come on", "come on", "42", "bring a spade"]


@pytest.mark.parametrize("blank", [" \n", "\n", ""])
@pytest.mark.parametrize("word_time", ["<00:00:59.000>", ""])
def test_automatic_captions(said, blank, word_time):
    cues = []
    for above, line in zip([blank, *(line + "\n" for line in SPOKEN)], SPOKEN, strict=False):
        cues += [above + line.replace(" ", word_time + " "), (line + "\n" + blank, 10)]
    assert said(cues) == said(cues[:-1]) == SPOKEN
    assert said(cues[:2]) == SPOKEN[:1]
    assert said(cues[:3]) == SPOKEN[:2]


@pytest.mark.parametrize("height", [2, 3])
@pytest.mark.parametrize("gap", [0, 40, 900])
def test_roll_up_captions(said, height, gap):
    assert said(["\n".join(SPOKEN[max(0, end - height) : end]) for end in range(1, 7)], gap) == SPOKEN


def test_captions_that_grow_or_roll_within_a_line(said):
    assert said(["we", "we dig", "we dig here"]) == ["we", "dig", "here"]
    assert said(["we dig", "we dig by the pier", "by the pier at noon"]) == ["we dig", "by the pier", "at noon"]


@pytest.mark.parametrize(
    "cues",
    [
        ["Run!", "Run!", "Run!"],
        ["Row\nRow", "Row\nRow", "Row\nRow"],
        ["Ready?\nGo.", "Go.\nNow.", "Where?", "Left."],
        ["No.", "No. Never.", "Why?"],
    ],
)
def test_what_is_said_twice_stays(said, cues):
    assert said(cues) == [cue.replace("\n", " ") for cue in cues]


SAME = None


@pytest.mark.parametrize(
    ("markup", "shown"),
    [
        ("one<br>two<BR />three\\Nfour\\hfive", "one two three four five"),
        ("salt &amp; pepper&nbsp;&#233; &lt;i&gt;&lrm;", "salt & pepper é <i>"),
        ('{\\an8}<font color="#fff">un<b>tidy</b></font> < i >room</ i >', "untidy room"),
        ("<v.loud Ana Paz><c.red>Stop</c></v> <lang en-GB>it</lang>", "Stop it"),
        ("<ruby>海<rp>(</rp><rt>うみ</rt><rp>)</rp></ruby>と<ruby>山<rt>やま</ruby>", "海と山"),
        ("The total is\n42", "The total is 42"),
        ("One.\n\nTwo.", "One. Two."),
        ("p < q, and r > s", SAME),
        ("a<b and c>d, a < b > c, u<v or v>w", SAME),
        ("I <3 it >_<", SAME),
        ("<sighs> {softly} cut&copy &notes;", SAME),
        ("Open C:\\New\\home", SAME),
        ("Oslo --> Bergen", SAME),
        ("NOTE the time: 10:30", SAME),
        ("1999", SAME),
    ],
)
def test_a_cue_is_read_as_it_is_shown(said, markup, shown):
    shown = shown or markup
    assert said([markup, "Then.", markup]) == [shown, "Then.", shown]


@pytest.mark.parametrize("ending", ["\n\n", "\r\r\n"])
def test_double_spaced_subtitles(write, ending):
    content = subtitles("srt", ["Up\nhere", "7", "Down"]).replace("\n", ending)
    assert list(read_texts(write("a.srt", content))) == ["Up here", "7", "Down"]


def test_a_file_that_ends_at_the_next_cues_number(write):
    assert list(read_texts(write("a.srt", subtitles("srt", ["Up"]) + "\n\n2\n"))) == ["Up"]


def test_joined_segments_of_a_stream(write):
    content = subtitles("vtt", ["Up"]) + "\n\n\ufeff" + subtitles("vtt", ["Up", "Down"])
    assert list(read_texts(write("a.vtt", content))) == ["Up", "Down"]


def test_subtitles_that_cannot_be_read(write):
    with pytest.raises(ValueError, match="line 6: a cue's times"):
        read_texts(write("a.srt", subtitles("srt", ["Up"]) + "\n\n2\n00:00:0"))
    with pytest.raises(ValueError, match="has no times.*rename"):
        read_texts(write("b.srt", "Only prose."))


@pytest.mark.parametrize("name", ["a.ass", "a.txt"])
def test_substation(write, name):
    events = [
        ("Dialogue", 5, r"{\an8}Well, p < q\Nand r > s"),
        ("Comment", 1, "Check this"),
        ("Dialogue", 1, r"{\p1}m 0 0 l 9 9"),
        ("Dialogue", 2, r"{\bord3}Hello"),
        ("Dialogue", 2, r"{\bord0}Hel{\i1}lo"),
    ]
    lines = [f"{kind}: 0,0:00:0{at}.00,0:00:0{at + 1}.00,Default,Ana,0,0,0,,{text}" for kind, at, text in events]
    content = "\n".join(["[Script Info]", "ScriptType: v4.00+", "[V4+ Styles]", "[Events]", *lines])
    assert list(read_texts(write(name, content))) == ["Hello", "Well, p < q and r > s"]


@pytest.fixture
def memory(write):
    def memory(*units):
        variants = ("".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit) for unit in units)
        return write("a.tmx", "<tmx><body>" + "".join(f"<tu>{unit}</tu>" for unit in variants) + "</body></tmx>")

    return memory


@pytest.mark.parametrize(
    ("segment", "shown"),
    [
        ('a<ph type="lb"/>b<ph>&lt;br/&gt;</ph>c<ph>\\tab </ph>d <ph>&lt;w:tab/&gt;</ph> e', "a b c d e"),
        ('un<bpt i="1">&lt;b&gt;</bpt>ti<hi>dy</hi><ept i="1">&lt;/b&gt;</ept><it pos="end">}</it>.', "untidy."),
        ("Press <ph>&lt;img&gt;</ph> now<ph>&amp;nbsp;</ph>or R<ph>&amp;amp;</ph>D", "Press now or R&D"),
        ("Elks<ph>{\\footnote <sub>Big deer.</sub>}</ph> swim.", "Elks swim. Big deer."),
        ('<bpt>&lt;a title="<sub>Tip</sub>"&gt;</bpt>Home<ept>&lt;/a&gt;</ept>', "Home"),
    ],
)
def test_a_segment_is_read_as_it_is_shown(memory, segment, shown):
    assert list(read_texts(memory([("en", segment)]))) == [shown]


@pytest.mark.parametrize("columns", [None, ("en", "pt"), ("en-US", "pt_BR"), ("English", "Portuguese")])
def test_tags_of_one_language_share_a_column(memory, columns):
    tags = [("en", "pt-BR"), ("en-US", "PT"), ("EN_us", "pt_br"), ("eng", "pt")]
    path = memory(*([(target, f"t{n}"), (source, f"s{n}")] for n, (source, target) in enumerate(tags)))
    assert list(read_parallel(path, columns=columns)) == [(f"s{n}", f"t{n}") for n in range(4)]
    assert list(read_texts(path, column=columns[1] if columns else "pt")) == [f"t{n}" for n in range(4)]


def test_varieties_in_one_unit_stay_two_columns(memory):
    path = memory([("pt-BR", "trem"), ("pt-PT", "comboio")])
    assert list(read_parallel(path, columns=("pt-PT", "pt-BR"))) == [("comboio", "trem")]
    with pytest.raises(ValueError, match="found 'pt-br', 'pt-pt'"):
        read_texts(path, column="pt")


def test_varieties_in_different_units(memory):
    path = memory([("en", "train"), ("pt-BR", "trem")], [("en", "bus"), ("pt-PT", "autocarro")])
    assert list(read_texts(path, column="pt")) == ["trem", "autocarro"]
    with pytest.warns(UserWarning, match="1 unit.* pt-pt but no pt-BR"):
        assert list(read_parallel(path, columns=("en", "pt-BR"))) == [("train", "trem")]
    with pytest.raises(ValueError, match="'pt-br', 'pt-pt'.*--columns"):
        read_parallel(path)


def test_a_second_translation_is_not_lost(memory):
    path = memory([("en", "car"), ("de", "Auto"), ("de", "Wagen")])
    assert list(read_parallel(path)) == [("car", "Auto")]
    assert list(read_texts(path, column="de")) == ["Auto", "Wagen"]


@pytest.fixture
def sheet(tmp_path):
    def sheet(rows, edit=lambda xml: xml, name="a.xlsx"):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        hidden = book.create_sheet()
        hidden.append(["A list of choices"])
        hidden.sheet_state = "hidden"
        book.save(tmp_path / "saved.zip")
        with zipfile.ZipFile(tmp_path / "saved.zip") as saved, zipfile.ZipFile(tmp_path / name, "w") as edited:
            for member in saved.namelist():
                edited.writestr(member, edit(saved.read(member).decode()))
        return tmp_path / name

    return sheet


PAIRS = [("The bus is late.", "Le bus est en retard."), ("We can walk.", "Nous pouvons marcher.")]


@pytest.mark.parametrize("size", ['<dimension ref="A1"/>', '<dimension ref="A1:Z900"/>', ""])
def test_a_sheets_declared_size_is_ignored(sheet, size):
    rows = [("en", "fr", "note"), (*PAIRS[0], "ok"), ("Alone.",), PAIRS[1]]
    path = sheet(rows, lambda xml: re.sub("<dimension[^>]*>", size, xml))
    assert list(read_parallel(path, columns=("en", "fr"))) == PAIRS


@pytest.mark.parametrize("header", [[], [("en", "fr")]])
def test_a_table_away_from_the_corner(sheet, header):
    path = sheet([(), (), *((None, None, *row) for row in header + PAIRS)])
    assert list(read_parallel(path)) == list(read_parallel(path, columns=(3, 4))) == PAIRS
    sides = [sheet([(None, pair[side]) for pair in PAIRS], name=f"{side}.xlsx") for side in (0, 1)]
    assert list(read_parallel(*sides)) == PAIRS


def test_cells_are_read_as_they_are_shown(sheet):
    shown = {
        "up~\ndown~left": "up\ndown\nleft",
        12345678901: "12345678901",
        0.1 + 0.2: "0.3",
        False: "FALSE",
        "007": "007",
        datetime.date(2021, 3, 4): "2021-03-04",
        datetime.datetime(2021, 3, 4, 5, 6): "2021-03-04 05:06:00",
        datetime.timedelta(hours=26): "26:00:00",
    }
    path = sheet([["text"], *([value] for value in shown)], lambda xml: xml.replace("~", "_x000D_"))
    assert list(read_texts(path)) == list(shown.values())


LAYOUTS = {
    "array": lambda text: json.dumps(["a", text]),
    "records": lambda text: json.dumps([{"text": "a"}, {"text": text}], indent=1),
    "values": lambda text: json.dumps({"text": "a"}, indent=1) + json.dumps({"text": text}, indent=1),
    "lines": lambda text: '"a"\n' + json.dumps(text),
}


@pytest.mark.parametrize("save", [bytes, gzip.compress])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_oversized_json_string_is_refused_before_its_end(write, monkeypatch, layout, save):
    monkeypatch.setattr(files, "MAX_CHARS", 1000)
    monkeypatch.setattr(json_values, "CHUNK_CHARS", 7)
    text = 'a"\\' * 150
    assert list(read_texts(write("a.json", save(LAYOUTS[layout](text).encode())))) == ["a", text]
    with pytest.raises(ValueError, match="over 1,000 characters"):
        read_texts(write("b.json", save(LAYOUTS[layout](text * 9).encode()[:-20])))


def test_a_long_json_string_takes_linear_time(write):
    path = write("a.json", json.dumps(["x" * 60_000_000]))
    start = time.process_time()
    assert len(next(json_values.read_json_values(path, None, list_rows=False))[1]) == 60_000_000
    assert time.process_time() - start < 5
