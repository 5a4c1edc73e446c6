"""CSV and TSV: finding the header and the delimiter, then holding every row to them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from acros_common.data import files
from acros_common.data.cells import (
    DELIMITERS,
    NO_DELIMITER,
    Line,
    is_comment,
    parse_delimiter,
    split_line,
    split_rows,
    trim,
)
from acros_common.data.columns import Columns, Row, pick

HEAD_LINES = 50  # how far down the header may be


class _Layout(NamedTuple):
    line: int  # of the header, or of the first row when there is none
    delimiter: str
    names: list[str] | None = None
    quoted: bool = False


def read_delimited(
    path: files.StrPath, columns: Columns, encoding: str | None, delimiter: str | None, comment: str | None
) -> Iterator[Row]:
    """Stream ``columns`` from a CSV or TSV file."""
    delimiter = None if delimiter is None else parse_delimiter(delimiter)
    lines = enumerate(files.read_lines(path, encoding=encoding, keep_blank=True), 1)
    top = next((line for line in lines if line[1].strip()), None)
    if top is None:
        return
    if top[1].startswith("```"):
        raise ValueError(f"{path}, line {top[0]}: the table is inside a Markdown fence; remove the ``` lines")
    head = list(itertools.islice(lines, HEAD_LINES))
    if hint := re.fullmatch(r'"?sep=(.)"?[,;\t ]*', top[1], re.IGNORECASE):  # Excel's own convention
        delimiter = delimiter or parse_delimiter(hint[1])
    else:
        head.insert(0, top)

    filled = [(number, text) for number, text in head if re.search(r"[^\s,;|]", text)]
    candidates = (delimiter,) if delimiter else DELIMITERS
    layout = _find_header(path, filled, columns, candidates, comment)
    if layout is None:
        body = (line for line in filled if not is_comment(line[1], comment))
        if (first := next(body, None)) is None:  # nothing but comments so far: look further down
            first = next((line for line in lines if line[1].strip() and not is_comment(line[1], comment)), None)
            if first is None:
                return
            head = [first]
        layout = _find_header(path, [first], columns, candidates, None)
        layout = layout or _guess_layout(path, [first, *body], columns, candidates)
    if layout.names and len(layout.names) == 1 and not delimiter:
        layout = _one_column(path, layout, dict(head)[layout.line])

    start = layout.line + (layout.names is not None)
    rest = itertools.chain((line for line in head if line[0] >= start), lines)
    yield from _read_body(path, split_rows(path, rest, layout.delimiter, comment, layout.quoted), columns, layout)


def _read_body(
    path: files.StrPath, rows: Iterator[tuple[int, list[str]]], columns: Columns, layout: _Layout
) -> Iterator[Row]:
    if layout.names is None:
        indices, width, basis = columns.by_position(), len(columns.required), "a table without a header needs"
    else:
        indices, width = columns.locate(layout.names, f"{path}, line {layout.line}"), len(layout.names)
        basis = f"the header on line {layout.line} has"
    for number, cells in rows:
        used = trim(cells)
        if not used or (width > 1 and used == layout.names):  # joined files repeat their header
            continue
        if len(used) > width or len(cells) < width:
            remedy = "remove tabs and line breaks from the text" if layout.delimiter == "\t" else "quote the text"
            raise ValueError(
                f"{path}, line {number}: {len(used)} field(s) separated by {layout.delimiter!r}, but {basis} {width}; "
                f"complete the row, {remedy}, or pass --delimiter"
            )
        yield Row(number, pick(cells, indices))


def _are_names(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[A-Za-z_][\w-]{0,39}", cell) for cell in cells if cell)


def _find_header(
    path: files.StrPath, head: list[Line], columns: Columns, candidates: Sequence[str], comment: str | None
) -> _Layout | None:
    """Return the first line that names every required column, unless it is plainly a row of data."""
    single = len(columns.required) == 1
    above: list[Line] = []
    for position, (number, text) in enumerate(head):
        commented = is_comment(text, comment)
        if commented:
            if single:
                continue
            text = text.lstrip()[len(comment or "") :]  # "# Word 1<TAB>Word 2<TAB>Score" still gives the order
        splits = sorted(((d, split_line(text, d)) for d in candidates), key=lambda split: -len(split[1]))
        for delimiter, cells in splits:
            if columns.count_found(cells) < len(columns.required):
                continue
            # Rows of the same shape just above may be data, which must not be dropped as a title.
            if _continues_table(above, number, delimiter, len(cells), 1 if columns.headerless else 3):
                raise ValueError(
                    f"{path}, line {number}: this looks like the header, but the lines above it look like rows; "
                    "put the header first, or leave a blank line between a title and the header"
                )
            if len(cells) == 1 and any(_is_wider_header(t, columns) for _, t in head[position + 1 : position + 2]):
                break  # a title that happens to be "Text"
            return _Layout(number, delimiter, cells, quoted=text.rstrip().endswith('"'))
        else:
            # One name is weak evidence: below another header, "text" is a value.
            if single and len(splits[0][1]) > 1 and _are_names(splits[0][1]):
                return None
        if not commented:
            above.append((number, text))
    return None


def _continues_table(above: list[Line], number: int, delimiter: str, width: int, count: int) -> bool:
    """Whether the ``count`` lines just above line ``number`` all have its shape."""
    return sum(n >= number - count and len(split_line(text, delimiter)) == width for n, text in above) == count


def _reads_as_text(lines: list[Line]) -> bool:
    """Whether the lines below a lone name are text, rather than ids or a titled table's real header."""
    splits = (text.split(delimiter) for _, text in lines[:1] for delimiter in DELIMITERS)
    if any(len(trim(cells)) > 1 and _are_names(cells) for cells in splits):
        return False
    return not lines or any(character.isalpha() for _, text in lines for character in text)


def _is_wider_header(text: str, columns: Columns) -> bool:
    splits = (text.split(delimiter) for delimiter in DELIMITERS)
    return any(sum(map(bool, cells)) > 1 and _are_names(cells) and columns.count_found(cells) for cells in splits)


def _one_column(path: files.StrPath, layout: _Layout, header: str) -> _Layout:
    """A lone name shows no delimiter, unless the row is padded with one."""
    padding = next((d for d in DELIMITERS if header.rstrip(" ").endswith(d)), None)
    return layout._replace(delimiter=padding or (NO_DELIMITER if files.extension(path) == ".csv" else "\t"))


def _guess_layout(path: files.StrPath, sample: list[Line], columns: Columns, candidates: Sequence[str]) -> _Layout:
    """Settle a table in which no line names the wanted columns."""
    number, text = sample[0]
    where, width = f"{path}, line {number}", len(columns.required)
    delimiter = max(candidates, key=lambda d: len(split_line(text, d)))
    cells = split_line(text, delimiter)
    if not columns.headerless:
        if columns.only_column and len(cells) == 1 and _are_names(cells) and _reads_as_text(sample[1:6]):
            return _Layout(number, delimiter, cells, quoted=text.rstrip().endswith('"'))
        # Show the likeliest header, which a title may precede.
        splits = ((n, split_line(t, d)) for n, t in sample for d in candidates)
        number, cells = next(((n, c) for n, c in splits if len(c) > 1 and _are_names(c)), (number, cells))
        error = columns.missing(cells, f"{path}, line {number}")
        raise ValueError(f"{error} in a header row (for an unusual separator, pass --delimiter)")
    if _are_names(cells) and 2 * columns.count_found(cells) >= width:  # a header with a wrong name, not data
        raise columns.missing(cells, where)

    if len(candidates) == 1 or "\t" in text:
        return _Layout(number, candidates[0])
    if width == 1:
        return _Layout(number, "," if files.extension(path) == ".csv" else "\t")
    if files.extension(path) == ".tsv" and any("\t" in t for _, t in sample):
        return _Layout(number, "\t")
    # A quoted first field may run over several lines, so split rows rather than lines.
    scores = {d: _count_fitting(path, sample, d, width) for d in candidates}
    best = [d for d in candidates if scores[d] == max(scores.values()) > 0]
    if len(best) > 1:
        raise ValueError(f"{where}: both {best[0]!r} and {best[1]!r} give {width} columns; choose with --delimiter")
    if not best:
        names = ", ".join(aliases[0] for aliases in columns.required)
        raise ValueError(
            f"{where}: expected {width} columns ({names}) but found {len(cells)}; "
            "add a header row with these names, or pass --delimiter"
        )
    return _Layout(number, best[0])


def _count_fitting(path: files.StrPath, sample: list[Line], delimiter: str, width: int) -> int:
    count = 0
    try:
        for _, cells in split_rows(path, sample, delimiter, None, False):
            count += len(trim(cells)) == width
    except ValueError:  # the wrong delimiter, or the sample ends inside a field
        pass
    return count
