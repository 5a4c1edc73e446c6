"""Parallel text from anywhere, as a stream of sentence pairs that can be read again and again."""

import itertools
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from acros_common.data import files
from acros_common.data.cells import DELIMITERS, split_line
from acros_common.data.columns import Columns, Record, Row, select
from acros_common.data.header import HEAD_LINES
from acros_common.data.json_values import read_json_values
from acros_common.data.parquet import read_parquet
from acros_common.data.records import Source, dataset_from
from acros_common.data.tables import is_json_like, read_table, table_format

Pair = tuple[str, str]
SIDES = Columns([("source", "src", "source_text"), ("target", "tgt", "target_text")])
ENGLISH = Columns([("en", "eng", "eng_Latn", "english")])
CHECKED_PAIRS = 5_000  # read up front, so that a small file's faults all show at once
_FLAG = "--columns SOURCE TARGET (columns= in Python)"


class Pairs:
    """The pairs of a source that have text on both sides. Each `iter()` starts again; `str()` names the source."""

    def __init__(self, rows: Callable[[], Iterator[Row]], description: str) -> None:
        self._rows = rows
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

    def _text(self, value: object, number: int) -> str:
        if value is None:
            return ""
        # JSON can escape half of a surrogate pair, on which tokenizers fail without saying where.
        if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
            raise ValueError(f"{self}, row {number}: {reprlib.repr(value)} is not text; fix it, or pass {_FLAG}")
        return value.strip()

    def __str__(self) -> str:
        return self._description


def read_parallel(
    source: Source,
    target: Source | None = None,
    *,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    split: str = "train",
    config_name: str | None = None,
) -> Pairs:
    """Return sentence pairs as a streamed, re-iterable collection of `(source, target)`.

    Args:
        source: A table, a Hub dataset id, a `datasets` object or a list of pairs. With `target`, a file or list
            that holds one side, a sentence a line.
        target: The other side, aligned with `source` line by line.
        columns: A table's two sides, or two keys of its `translation` column. By default they are "source" and
            "target"; or, in a table of two columns, English and the other; or the only two, without a header.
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
        raise ValueError(f"columns={columns!r}; give two names, the source's and the target's")
    if target is not None:
        return _align(_Side(source, encoding), _Side(target, encoding))
    items, description = dataset_from(source, split, config_name)
    if not isinstance(items, Path):
        kept = list(items) if isinstance(items, Iterator) else items
        rows = partial(_record_rows, partial(enumerate, kept, 1), columns, f"{description}, item")
    elif delimiter is None and is_json_like(items, encoding):
        rows = partial(_record_rows, partial(_read_records, items, encoding), columns, f"{items}, row")
    else:
        wanted = _choose_sides(columns, _english_header(items, encoding))
        rows = partial(read_table, items, wanted, encoding, delimiter)
    return Pairs(rows, description)


class _Side:
    """One of two aligned files or lists. Each `iter()` starts again, and keeps blank lines."""

    def __init__(self, source: Source, encoding: str | None) -> None:
        self._lines: Callable[[], Iterator[object]]
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser().absolute()
            self.name = path.name
            self._lines = partial(files.read_lines, path, encoding=encoding, keep_blank=True)
        else:
            self.name = "a list"
            self._lines = list(source).__iter__
        self.length = 0
        self.last_filled = 0
        for line in self:
            self.length += 1
            if str(line or "").strip():
                self.last_filled = self.length

    def __iter__(self) -> Iterator[object]:
        return self._lines()


def _align(source: _Side, target: _Side) -> Pairs:
    # Blank lines at the end shift nothing.
    if source.last_filled > target.length or target.last_filled > source.length:
        raise ValueError(
            f"{source.name} has {source.last_filled:,} lines and {target.name} has {target.last_filled:,}; "
            "each line of one must translate the same line of the other"
        )
    return Pairs(partial(_aligned_rows, source, target), f"{source.name} and {target.name}")


def _aligned_rows(source: Iterable[object], target: Iterable[object]) -> Iterator[Row]:
    for number, lines in enumerate(zip(source, target, strict=False), 1):
        yield Row(number, lines)


def _choose_sides(asked: Sequence[str] | None, names: Sequence[str]) -> Columns:
    """Return the two columns to read from a table whose header, if it is known, is `names`."""
    if asked is None and len(names) == 2 and not SIDES.count_found(names) and ENGLISH.count_found(names):
        english_first = ENGLISH.count_found(names[:1])
        asked = names if english_first else names[::-1]
    if asked:
        return Columns([(name,) for name in asked], flag=_FLAG)
    return Columns(SIDES.required, headerless=not names, flag=_FLAG)


def _english_header(path: Path, encoding: str | None) -> list[str]:
    """Return the cells of the first line that calls a column English. Another line is more likely data."""
    for line in itertools.islice(files.read_lines(path, encoding=encoding), HEAD_LINES):
        for delimiter in DELIMITERS:
            cells = split_line(line, delimiter)
            if len(cells) < 2:
                continue
            if SIDES.count_found(cells):
                return []
            if ENGLISH.count_found(cells) and not any(" " in cell for cell in cells):
                return cells
    return []


def _read_records(path: Path, encoding: str | None) -> Iterator[Record]:
    if table_format(path) == "parquet":
        return read_parquet(path)
    return read_json_values(path, encoding, list_rows=True)


def _record_rows(read: Callable[[], Iterator[Record]], asked: Sequence[str] | None, place: str) -> Iterator[Row]:
    """Yield the two sides of each record. The first record's keys choose them."""
    records = ((number, _translation_in(record)) for number, record in read() if record)
    first = next(records, None)
    if first is None:
        return
    _, record = first
    names = list(record) if isinstance(record, Mapping) else []
    yield from select(itertools.chain([first], records), _choose_sides(asked, names), place)


def _translation_in(record: object) -> object:
    """Return a record's `translation` object, where the Hub's datasets keep the sides, or else the record."""
    inner = record.get("translation") if isinstance(record, Mapping) else None
    return inner if isinstance(inner, Mapping) else record
