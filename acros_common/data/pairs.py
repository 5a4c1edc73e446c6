"""Parallel text from anywhere, as a stream of sentence pairs that can be read again and again."""

import itertools
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from acros_common.data.aligned import Side, aligned_rows, check_aligned
from acros_common.data.columns import Columns, Record, Row, select
from acros_common.data.file_lists import describe_files, files_in
from acros_common.data.formats import RECORDS
from acros_common.data.previews import preview
from acros_common.data.records import Source, dataset_from
from acros_common.data.sides import FLAG, sides_of_records, sides_of_table
from acros_common.data.table_start import start_of
from acros_common.data.tables import read_records, read_table, table_format, table_layout
from acros_common.data.text_files import TextOptions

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
