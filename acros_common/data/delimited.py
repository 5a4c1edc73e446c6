"""CSV and TSV: streaming the rows below the header, and holding each to it."""

import itertools
import re
from collections.abc import Iterator

from acros_common.data import files
from acros_common.data.cells import NumberedCells, is_comment, parse_delimiter, split_rows, split_tabs, trim
from acros_common.data.columns import Columns, Row, pick
from acros_common.data.files import NumberedLine
from acros_common.data.header import HEAD_LINES, Header, HeaderSearch

TITLE_LINES = 3  # how many lines a title may take where no header marks its end
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)  # Excel's own convention
_CONTENT = re.compile(r"[^\s,;|]")
_THREE_OR_MORE_QUOTED_CELLS = re.compile(r'(?: *"[^\t]*" *\t){2,} *"[^\t]*" *')


def read_delimited(
    path: files.StrPath, columns: Columns, encoding: str | None, delimiter: str | None, comment: str | None
) -> Iterator[Row]:
    """Stream `columns` from a CSV or TSV file. `read_rows` describes the arguments."""
    if delimiter is not None:
        delimiter = parse_delimiter(delimiter)
    numbered = files.read_numbered_lines(path, encoding)
    lines = itertools.dropwhile(lambda line: not line[1].strip(), numbered)
    head = list(itertools.islice(lines, HEAD_LINES + 1))
    if not head:
        return
    number, top = head[0]
    if top.startswith("```"):
        raise ValueError(f"{path}, line {number}: the table is inside a Markdown fence; remove the ``` lines")
    hint = _SEPARATOR_HINT.fullmatch(top)
    if hint:
        delimiter = delimiter or parse_delimiter(hint[1])
        del head[0]

    search = HeaderSearch(path, columns, delimiter)
    filled = [line for line in head if _CONTENT.search(line[1])]
    header = search.find_named(filled, comment)
    if header is None:
        sample = [line for line in filled if not is_comment(line[1], comment)]
        if not sample:  # nothing but comments so far: look further down
            head = sample = _next_row(lines, comment)
        if not sample:
            return
        header = search.find_named(sample[:1], None) or search.find_unnamed(sample)

    first_row = header.line if header.names is None else header.line + 1
    body = itertools.chain([line for line in head if line[0] >= first_row], lines)
    rows = split_rows(path, body, header.delimiter, comment, header.quoted)
    yield from _pick_columns(path, rows, columns, header)


def read_tsv_cells(path: files.StrPath) -> Iterator[NumberedCells]:
    """Stream all cells of a TSV file whose columns have neither names nor a known number. A title is skipped."""
    in_title = True
    for number, text in files.read_numbered_lines(path, encoding=None):
        if not text.strip():
            continue
        in_title = in_title and number <= TITLE_LINES and "\t" not in text.strip()
        if not in_title:
            # Two sentences may both be speech, but a third cell in quotes shows that a spreadsheet added them.
            quoted = bool(_THREE_OR_MORE_QUOTED_CELLS.fullmatch(text))
            yield number, split_tabs(text, quoted)


def _next_row(lines: Iterator[NumberedLine], comment: str | None) -> list[NumberedLine]:
    """Return the next line that is neither blank nor a comment, in a list that is empty if there is none."""
    for number, text in lines:
        if text.strip() and not is_comment(text, comment):
            return [(number, text)]
    return []


def _pick_columns(
    path: files.StrPath, rows: Iterator[NumberedCells], columns: Columns, header: Header
) -> Iterator[Row]:
    if header.names is None:
        indices = columns.by_position()
        width = len(columns.required)
        basis = "a table without a header needs"
    else:
        indices = columns.indices_in(header.names, f"{path}, line {header.line}")
        width = len(header.names)
        basis = f"the header on line {header.line} has"
    for number, cells in rows:
        used = trim(cells)
        if not used or (width > 1 and used == header.names):  # joined files repeat their header
            continue
        if len(used) > width or len(cells) < width:
            remedy = "remove tabs and line breaks from the text" if header.delimiter == "\t" else "quote the text"
            raise ValueError(
                f"{path}, line {number}: {len(used)} field(s) separated by {header.delimiter!r}, but {basis} {width}; "
                f"complete the row, {remedy}, or pass --delimiter"
            )
        yield Row(number, pick(cells, indices))
