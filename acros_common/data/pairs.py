"""Parallel text from a table or from two aligned files, as a stream of pairs that can be read again and again."""

import itertools
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from acros_common.data import files
from acros_common.data.cells import WHOLE_LINES, start_of
from acros_common.data.column_choice import (
    FLAG,
    is_bare_code,
    is_plain_name,
    languages_named,
    sides_of_records,
    sides_of_table,
)
from acros_common.data.columns import Columns, Record, Row, select
from acros_common.data.file_lists import describe_files, files_in
from acros_common.data.files import RECORDS, SUBTITLES, Format, format_of
from acros_common.data.tables import Source, dataset_from, read_records, read_table, table_format, table_layout
from acros_common.data.text_files import (
    TextOptions,
    TextRows,
    plain_format,
    subtitle_texts,
    table_texts,
    text_column_of,
)
from acros_common.data.texts import preview

Pair = tuple[str, str]
Rows = Callable[[], Iterator[Row]]
CHECKED_PAIRS = 5_000  # read up front, so that a small file's faults all show at once


class Pairs:
    """The pairs of a source that have text on both sides. Each `iter()` starts again; `str()` names the source."""

    def __init__(self, rows: Rows, description: str, layout: str = "pairs") -> None:
        self._rows = rows
        self._layout = layout
        self._description = description
        checked = list(itertools.islice(self.with_blanks(), CHECKED_PAIRS))
        if not any(map(all, checked)) and not any(self):
            raise ValueError(f"{description} holds no pair with text on both sides; give at least one")

    def __iter__(self) -> Iterator[Pair]:
        return filter(all, self.with_blanks())

    def with_blanks(self) -> Iterator[Pair]:
        """Yield the pairs, and also those in which one side is empty."""
        for number, (source, target) in self._rows():
            pair = self._text(source, number), self._text(target, number)
            if any(pair):
                yield pair

    def summary(self) -> str:
        """Return what was taken, for a person to check: the format, the columns and the first pair."""
        source, target = next(iter(self))
        return f"Reading {self}: {self._layout}. First pair: {preview(source)} -> {preview(target)}"

    def _text(self, value: object, number: int) -> str:
        if value is None:
            return ""
        # JSON can escape half of a surrogate pair, on which tokenizers fail without saying where.
        if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
            raise ValueError(f"{self}, row {number}: {reprlib.repr(value)} is not text; fix it, or pass {FLAG}")
        return value.strip()

    def __str__(self) -> str:
        return self._description


def read_parallel(
    source: Source,
    target: Source | None = None,
    *,
    columns: Sequence[str | int] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    split: str = "train",
    config_name: str | None = None,
) -> Pairs:
    """Return sentence pairs as a streamed, re-iterable collection of `(source, target)`.

    Args:
        source: A table, a TMX file, a folder or list of these, a Hub dataset id, a `datasets` object or a list of
            pairs. With `target`, a file or list that holds one side.
        target: The other side, aligned with `source` text by text.
        columns: The two sides, by name, language or number from 1. By default they are "source" and "target"; or two
            languages, English first; or the only two, without a header. With `target`, each file's text column.
        encoding: Needed only for files that are not Unicode.
        delimiter: The separator of a CSV or TSV file. Detected by default.
        split: The split of a Hub dataset or of a `DatasetDict`.
        config_name: The configuration of a Hub dataset.

    Example:
        >>> pairs = read_parallel("train.en", "train.id")
        >>> pairs = read_parallel("pairs.tsv", columns=("en", "id"))
    """
    if isinstance(source, Pairs) and target is None:
        return source
    if columns is not None and (isinstance(columns, str) or len(columns) != 2):
        raise ValueError(f"columns={columns!r}; give two names or numbers, the source's and the target's")
    asked = None if columns is None else [str(column) for column in columns]
    if target is not None:
        return _from_aligned((source, target), asked, encoding, delimiter)
    paths = files_in(source)
    if paths:
        tables, layouts = zip(*(_open_table(path, asked, encoding, delimiter) for path in paths), strict=True)
        return Pairs(partial(_joined_rows, tables), describe_files(paths), layouts[0])
    items, description = dataset_from(source, split, config_name)
    if isinstance(items, Path):
        rows, layout = _open_table(items, asked, encoding, delimiter)
    else:
        kept = list(items) if isinstance(items, Iterator) else items
        rows, layout = _open_records(partial(enumerate, kept, 1), asked, f"{description}, item", "records")
    return Pairs(rows, description, layout)


def _from_aligned(
    sources: tuple[Source, Source], asked: Sequence[str] | None, encoding: str | None, delimiter: str | None
) -> Pairs:
    columns = asked or (None, None)
    source, target = (
        Side(side, TextOptions(column, encoding, delimiter, flag=FLAG))
        for side, column in zip(sources, columns, strict=True)
    )
    check_aligned(source, target)
    layouts = dict.fromkeys([source.texts.layout, target.texts.layout])
    return Pairs(partial(aligned_rows, source, target), f"{source.name} and {target.name}", "; and ".join(layouts))


def _open_table(
    path: Path, asked: Sequence[str] | None, encoding: str | None, delimiter: str | None
) -> tuple[Rows, str]:
    """Return how to read a table's pairs, and its layout."""
    kind = table_format(path, encoding, delimiter)
    if kind in RECORDS:
        read = partial(read_records, path, encoding, asked or (), list_rows=True)
        return _open_records(read, asked, f"{path}, row", kind.value)
    sides = sides_of_table(asked, start_of(path, encoding, delimiter), str(path))
    return partial(read_table, path, sides, encoding, delimiter), table_layout(path, sides, encoding, delimiter)


def _open_records(
    read: Callable[[], Iterator[Record]], asked: Sequence[str] | None, place: str, format_name: str
) -> tuple[Rows, str]:
    """Return how to read the pairs of records, and their layout. The first record's keys choose the sides."""
    number, first = next(_filled_records(read), (1, None))
    names = [str(name) for name in first] if isinstance(first, Mapping) else []
    sides = sides_of_records(asked, names)
    taken = sides.describe(names or None, f"{place} {number}")
    return partial(_record_rows, read, sides, place), f"{format_name}, {taken}"


def _record_rows(read: Callable[[], Iterator[Record]], sides: Columns, place: str) -> Iterator[Row]:
    return select(_filled_records(read), sides, place)


def _filled_records(read: Callable[[], Iterator[Record]]) -> Iterator[Record]:
    return ((number, _translation_in(record)) for number, record in read() if record)


def _joined_rows(tables: Sequence[Rows]) -> Iterator[Row]:
    for rows in tables:
        yield from rows()


def _translation_in(record: object) -> object:
    """Return a record's `translation` object, where the Hub's datasets keep the sides, or else the record."""
    inner = record.get("translation") if isinstance(record, Mapping) else None
    return inner if isinstance(inner, Mapping) else record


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
