"""SRT, WebVTT and SubStation subtitles: the words that are said, each once, without numbers, times or styling.

SRT and WebVTT are split into cues here. pysubs2 drops the words between "<" and ">" and a number that ends a file,
and webvtt-py drops a cue whose top line is a space, as the first of YouTube's is.
"""

import html
import html.entities
import itertools
import re
from typing import NamedTuple

import pysubs2
from pysubs2.time import ms_to_str

from acros_common.data import files
from acros_common.data.files import Format

FLASH_MS = 50  # A cue this short is not read. It holds a line in place while the captions scroll.
PAUSE_MS = 100  # Cues that are closer than this follow one another with no pause.
ROLLED_LINES = 4  # the most that roll-up captions show at once

_TIME = r"(?:\d+:)?\d\d?:\d\d?[,.]\d{1,3}"
_TIMES = re.compile(rf"\s*({_TIME})\s*-+>\s*({_TIME})")
_DAMAGED_TIMES = re.compile(rf"\s*(\d+:\S*\s*-->|\S*\s*-->\s*\d+:\d|{_TIME}\W+{_TIME}\s*$|00:\d\d:[\d,.]*[ -]*$)")
_NOT_A_CUE = re.compile(r"(WEBVTT|NOTE)(\s|$)|(STYLE|REGION)\s*$")

_WORD_TIME = re.compile(rf"<{_TIME}>")
_RUBY_READING = re.compile(r"<(r[tp])(\.[^\s<>]*)?>[^<]*(</\1>)?", re.IGNORECASE)  # It spells its word a second time.
_LINE_BREAK = re.compile(r"</?(br|p|div)\s*/?>", re.IGNORECASE)
_TAG_NAME = "(?:[biusc]|v|lang|ruby|rb|font|span|em|strong|sub|sup)"
_STYLING = re.compile(
    rf"""
    <{_TAG_NAME} (\.[^\s<>]*)? (\s+[\w-]+\s*=[^<>]*)? \s*/?>   # only known tags, so that "a<b and c>d" stays
    | <\s+({_TAG_NAME})\s*> (?=.{{0,500}}<\s*/\s*\3\s*>)       # "< i >", if it is closed
    | <\s*/\s*{_TAG_NAME} (\.[^\s<>]*)? \s*>
    | <((?<!\w<)v|lang) (\.[^\s<>]*)? [ \t][^<>\n]*>           # a speaker's name is not shown
    | {_WORD_TIME.pattern}
    | \{{ (\\[^{{}}]* | /?[biu] | [ycfsp]:[^\s{{}}]+) \}}      # {{\an8}}, {{i}} and {{y:i}}
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_ESCAPE_OR_PATH = re.compile(r"\\[Nh]|\b[A-Z]:\\\S*")
_ESCAPES = {r"\N": "\n", r"\h": " "}
_ENTITY = re.compile(r"&(#\d{1,7};|#[xX][\da-fA-F]{1,6};|\w+;)")
_DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e]")


class Cue(NamedTuple):
    """When a subtitle appears, and the words that it adds, on one line."""

    start: str
    text: str


class _Screen(NamedTuple):
    """What a cue shows, and from which millisecond to which. It `is_fresh` if its top line is marked as new."""

    start: int
    end: int
    lines: tuple[str, ...]
    is_fresh: bool

    @property
    def text(self) -> str:
        return " ".join(self.lines)

    @property
    def is_flash(self) -> bool:
        return 0 < self.end - self.start <= FLASH_MS


def read_cues(path: files.StrPath, kind: Format, encoding: str | None) -> list[Cue]:
    """Return the cues of a file in the format `kind`. One that adds no words keeps its place, with no text."""
    with files.reading_text(path, encoding) as file:
        content = file.read(files.MAX_CHARS + 1)
    if len(content) > files.MAX_CHARS:
        raise ValueError(f"{path} is over {files.MAX_CHARS:,} characters long; give a folder with a file for each film")
    content = content.replace("\ufeff", "")  # `cat` leaves the marks of the joined files inside
    screens = _substation_screens(path, content) if kind is Format.SUBSTATION else _timed_screens(path, content)
    distinct = list(dict.fromkeys(screens))  # Layers, and the segments of a stream, repeat a cue with its times.
    added = dict(zip(distinct, _added_texts(distinct), strict=True))
    return [Cue(ms_to_str(screen.start, fractions=True), added.pop(screen, "")) for screen in screens]


def _substation_screens(path: files.StrPath, content: str) -> list[_Screen]:
    try:
        events = pysubs2.SSAFile.from_string(content)
    except (pysubs2.Pysubs2Error, ValueError) as error:
        raise ValueError(f"{path} cannot be read as SubStation subtitles ({error}); save it again, or as SRT") from None
    return [_screen(event.start, event.end, [event.plaintext]) for event in sorted(events.get_text_events())]


def _timed_screens(path: files.StrPath, content: str) -> list[_Screen]:
    """Read SRT or WebVTT, whichever the content is."""
    times: list[tuple[int, int]] = []
    head: list[str] = []
    sections = [head]  # the lines above the first times, and those below each
    for number, line in enumerate(content.split("\n"), 1):
        if match := _TIMES.match(line):
            times.append((_milliseconds(match[1]), _milliseconds(match[2])))
            sections.append([])
        elif _DAMAGED_TIMES.match(line):
            raise ValueError(
                f"{path}, line {number}: a cue's times cannot be read; write them as 00:01:02,500 --> 00:01:04,000"
            )
        else:
            sections[-1].append(line)
    is_webvtt = content.lstrip().startswith("WEBVTT")
    if not times and not is_webvtt and content.strip():
        raise ValueError(f"{path} has no times such as 00:01:02,500 --> 00:01:04,000; if it is text, rename it to .txt")
    is_numbered = _last_filled(head).isdecimal()
    bodies = [_without_next_label(lines, is_webvtt, is_numbered) for lines in sections[1:]]
    is_cut_after_label = content.rstrip().endswith(f"\n\n{len(times) + 1}")
    if bodies and not is_cut_after_label:
        bodies[-1] = sections[-1]  # No cue follows, so a number there is said.
    if is_webvtt:
        bodies = list(map(_without_comments, bodies))
    return [_screen(start, end, lines) for (start, end), lines in zip(times, bodies, strict=True)]


def _milliseconds(time: str) -> int:
    parts = reversed(time.replace(",", ".").split(":"))
    return round(1000 * sum(float(part) * 60**power for power, part in enumerate(parts)))


def _last_filled(lines: list[str]) -> str:
    return next(filter(None, map(str.strip, reversed(lines))), "")


def _without_next_label(lines: list[str], is_webvtt: bool, is_numbered: bool) -> list[str]:
    """Return the lines between two cues' times, less the second cue's number or identifier."""
    filled = [index for index, line in enumerate(lines) if line.strip()]
    if not filled:
        return lines
    last = filled[-1]
    is_number = lines[last].strip().isdecimal()
    is_set_off = last > 0 and not lines[last - 1].strip()
    touches_times = last == len(lines) - 1
    if is_numbered and is_number:
        is_label = is_set_off or touches_times
    else:
        is_label = is_set_off and touches_times and (is_number or is_webvtt)
    return lines[:last] if is_label else lines


def _without_comments(lines: list[str]) -> list[str]:
    blocks = [list(block) for _, block in itertools.groupby(lines, key=lambda line: not line.strip())]
    kept = blocks[:1] + [block for block in blocks[1:] if not _NOT_A_CUE.match(block[0])]
    return list(itertools.chain.from_iterable(kept))


def _screen(start: int, end: int, lines: list[str]) -> _Screen:
    top = lines[0] if lines else ""
    is_fresh = top.isspace() or any(_milliseconds(time[1:-1]) > start for time in _WORD_TIME.findall(top))
    shown = (" ".join(line.split()) for line in _shown_text("\n".join(lines)).split("\n"))
    return _Screen(start, end, tuple(filter(None, shown)), is_fresh)


def _shown_text(markup: str) -> str:
    text = _LINE_BREAK.sub("\n", _RUBY_READING.sub("", markup))
    text = _STYLING.sub("", text)
    text = _ESCAPE_OR_PATH.sub(lambda match: _ESCAPES.get(match[0], match[0]), text)
    return _DIRECTION_MARKS.sub("", _ENTITY.sub(_character, text))


def _character(entity: re.Match[str]) -> str:
    """Alone, `html.unescape` also finds an entity in "cut&copy"."""
    is_known = entity[1].startswith("#") or entity[1] in html.entities.html5
    return html.unescape(entity[0]) if is_known else entity[0]


def _added_texts(screens: list[_Screen]) -> list[str]:
    """Return the words that each cue adds.

    Only rolling captions lose what they carry over, since elsewhere a repeat is said again. They are known by the
    flashes that hold a line, or else by carrying words over in at least half of their cues.
    """
    added = [screen.text for screen in screens[:1]]
    for before, screen in itertools.pairwise(screens):
        added.append(screen.text.removeprefix(_carried_text(before, added[-1], screen)).lstrip())
    cues = list(zip(screens, added, strict=True))
    has_hold = any(screen.is_flash and screen.text and not text for screen, text in cues)
    rolled = sum(
        text not in ("", screen.text) and screen.lines != before.lines
        for (before, _), (screen, text) in itertools.pairwise(cues)
    )
    is_rolling = rolled > 0 if has_hold else rolled > 1 and 2 * rolled >= sum(map(bool, added[1:]))
    return [text if is_rolling or (screen.is_flash and not text) else screen.text for screen, text in cues]


def _carried_text(before: _Screen, last_added: str, screen: _Screen) -> str:
    """Return the start of a rolling caption that the cue before it has shown already."""
    if screen.is_fresh and not screen.is_flash:
        return ""
    endings = {" ".join(before.lines[-count:]) for count in range(1, ROLLED_LINES + 1)} | {last_added}
    is_continuous = screen.start - before.end <= PAUSE_MS
    if is_continuous:
        carried = [ending for ending in endings if screen.text.startswith(ending + " ")]
    else:  # After a pause, a line that only starts like the last one is new.
        tops = (" ".join(screen.lines[:count]) for count in range(1, min(len(screen.lines), ROLLED_LINES + 1)))
        carried = [top for top in tops if top in endings]
    if is_continuous and screen.text in endings and (screen.is_flash or not carried):
        return screen.text
    return max(carried, key=len, default="")
