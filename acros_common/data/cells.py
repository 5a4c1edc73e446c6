"""Splitting lines into cells: CSV's quoting, and TSV's lack of it."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator

from acros_common.data import files

Line = tuple[int, str]  # number, text

DELIMITERS = ("\t", ",", ";", "|")
NO_DELIMITER = "\x1f"  # for one-column tables, whose commas belong to the text
_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


def parse_delimiter(delimiter: str) -> str:
    """Accept names as well as characters, since a tab is hard to type in a shell."""
    character = _NAMES.get(delimiter.lower(), delimiter)
    if len(character) != 1 or character in '"\r\n\0':
        raise ValueError(f"delimiter={delimiter!r}; use one character, or tab, comma, semicolon, pipe or space")
    return character


def trim(cells: list[str]) -> list[str]:
    """Drop the empty cells with which spreadsheets pad a row."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def split_line(text: str, delimiter: str) -> list[str]:
    """Split one line leniently, to see what it would be under ``delimiter``."""
    if delimiter == "\t":
        return trim([_unquote(cell.strip(), True) for cell in text.split("\t")])
    return trim([cell.strip() for cell in next(_csv_reader([text], delimiter, strict=False), [])])


def split_rows(
    path: files.StrPath, lines: Iterable[Line], delimiter: str, comment: str | None, quoted_header: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line number and its stripped cells."""
    if delimiter == "\t":
        for number, text in lines:
            if not is_comment(text, comment):
                yield number, [_unquote(cell.strip(), quoted_header) for cell in text.split("\t")]
        return

    start = 0  # the line on which the current row began; 0 between rows

    def feed() -> Iterator[str]:
        nonlocal start
        for number, text in lines:
            if start or not is_comment(text, comment):  # inside a quoted field, "#" is text
                start = start or number
                yield text + "\n"

    try:
        for cells in _csv_reader(feed(), delimiter, strict=True):
            yield start, [cell.strip() for cell in cells]
            start = 0
    except csv.Error as error:
        cause = str(error).replace(f"'{NO_DELIMITER}'", "end of line")
        raise ValueError(
            f"{path}, line {start}: a quoted field does not close properly ({cause}); put the whole field in quotes "
            'and double the quotes inside it (""), or save the table as TSV'
        ) from None


def is_comment(text: str, comment: str | None) -> bool:
    return bool(comment and text.lstrip().startswith(comment))


def _csv_reader(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    # The limit is process-wide and 128 kB by default, which real documents exceed. It is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_CHARS))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _unquote(cell: str, always: bool) -> str:
    """Undo the quoting that Excel and pandas apply to a TSV cell, but keep a sentence's own quotes."""
    if not re.fullmatch(r'".*"', cell):
        return cell
    inner = cell[1:-1]
    if '"' in inner.replace('""', "") or not (always or '""' in inner):
        return cell
    return inner.replace('""', '"').strip()
