"""Two files or lists in which each text of one translates the same text of the other. They never shift."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from acros_common.data import files
from acros_common.data.cells import WHOLE_LINES
from acros_common.data.column_names import is_bare_code, is_plain_name, languages_named
from acros_common.data.columns import Columns, Row
from acros_common.data.formats import SUBTITLES, Format, format_of
from acros_common.data.records import Source
from acros_common.data.table_start import start_of
from acros_common.data.text_files import (
    TextOptions,
    TextRows,
    plain_format,
    subtitle_texts,
    table_texts,
    text_column_of,
)


class Side:
    """One of two aligned files or lists. Each `iter()` starts again, and keeps the places of blank texts."""

    def __init__(self, source: Source, options: TextOptions) -> None:
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser().absolute()
            self.name = path.name
            self.texts = _open_side(path, options)
        else:
            self.name = "a list"
            self.texts = TextRows(partial(_list_rows, list(source)), "a list, item", "a list")
        self.length = 0
        self.last_filled = 0
        for _, (text, *_) in self:
            self.length += 1
            if str(text or "").strip():
                self.last_filled = self.length

    def __iter__(self) -> Iterator[Row]:
        return self.texts.rows()


def check_aligned(source: Side, target: Side) -> None:
    """Raise unless the two sides have as many texts, and the same ids or times if both have any."""
    # Blank lines at the end shift nothing.
    if source.last_filled > target.length or target.last_filled > source.length:
        raise ValueError(
            f"{source.name} has {source.last_filled:,} lines and {target.name} has {target.last_filled:,}; "
            "each line of one must translate the same line of the other, and a file must keep to one line ending"
        )
    for source_row, target_row in zip(source, target, strict=False):
        source_mark = _mark(source_row)
        target_mark = _mark(target_row)
        if source_mark and target_mark and source_mark != target_mark:
            raise ValueError(
                f"{source.texts.place} {source_row.line} has the id or time {source_mark}, but {target.name} has "
                f"{target_mark} there; put both in the same order, or save only their texts if they are aligned"
            )


def aligned_rows(source: Side, target: Side) -> Iterator[Row]:
    """Yield the two sides' texts together."""
    for number, (source_row, target_row) in enumerate(zip(source, target, strict=False), 1):
        yield Row(number, (source_row.values[0], target_row.values[0]))


def _mark(row: Row) -> str:
    return "".join(str(value) for value in row.values[1:] if value is not None)


def _open_side(path: Path, options: TextOptions) -> TextRows:
    if options.column is None and options.delimiter is None:
        options = _for_a_lone_column(path, options)
    columns = text_column_of(path, options)
    if columns is not None:
        return table_texts(path, replace(columns, optional=[("id",)], keep_blank=True), options)
    kind = plain_format(path, options)
    if kind in SUBTITLES:
        return subtitle_texts(path, kind, options.encoding)
    return TextRows(partial(_line_rows, path, options.encoding), f"{path}, line", "plain text, a text a line")


def _for_a_lone_column(path: Path, options: TextOptions) -> TextOptions:
    """One side is often a .csv or a sheet with a sentence a row and no header."""
    kind = format_of(path, options.encoding)
    if kind not in (Format.DELIMITED, Format.EXCEL):
        return options
    start = start_of(path, options.encoding, None)
    if not start.numbered_rows:
        return options
    _, first_row = start.numbered_rows[0]
    has_text_column = any(Columns([options.default_columns]).count_found(row) for _, row in start.numbered_rows[:2])
    if has_text_column:
        return options
    lone = start.filled_columns[0] if len(start.filled_columns) == 1 and start.is_even else None
    name = first_row[lone or 0]
    if (len(first_row) == 1 or lone is not None) and (
        is_plain_name(name) or (languages_named(name) and not is_bare_code(name))
    ):
        return replace(options, column=name)
    if lone:
        return replace(options, column=str(lone + 1))
    if start.width > 1 and start.is_even and len(start.rows) > 1:
        return options
    is_quoted = kind is Format.EXCEL or (files.extension(path) == ".csv" and _is_one_csv_column(path, options))
    return replace(options, column="1") if is_quoted else replace(options, delimiter=WHOLE_LINES)


def _is_one_csv_column(path: Path, options: TextOptions) -> bool:
    start = start_of(path, options.encoding, ",")
    return start.width == 1 and start.is_even and start.numbered_rows[0][0] == 1


def _line_rows(path: Path, encoding: str | None) -> Iterator[Row]:
    """Only the file's own line ending counts: a stray CR would split one side and shift all that follows."""
    with files.reading_text(path, encoding, newline="") as text:
        start = text.read(files.START_CHARS).strip()
    ending = "\r" if "\r" in start and "\n" not in start else "\n"
    for number, line in files.read_numbered_lines(path, encoding, newline=ending):
        yield Row(number, (line.replace("\r", " "),))


def _list_rows(texts: list[object]) -> Iterator[Row]:
    for number, text in enumerate(texts, 1):
        yield Row(number, (text,))
