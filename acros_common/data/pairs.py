"""Parallel text from anywhere, as a stream of sentence pairs that can be read again and again."""

import itertools
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from acros_common.data import files
from acros_common.data.cells import DELIMITERS, split_line, trim
from acros_common.data.columns import Columns, Row, select
from acros_common.data.delimited import HEAD_LINES
from acros_common.data.records import dataset_from, is_json_like, read_records
from acros_common.data.tables import read_rows

Pair = tuple[str, str]
NAMES = (("source", "src", "source_text"), ("target", "tgt", "target_text"))
ENGLISH = Columns([("en", "eng", "eng_Latn", "english")])
CHECKED_PAIRS = 5_000  # Read up front, so that a small file's faults all show at once.
_FLAG = "--columns SOURCE TARGET (columns= in Python)"


class Pairs:
    """The pairs of a source that have text on both sides. Each `iter()` starts again; `str()` names the source."""

    def __init__(self, rows: Callable[[], Iterator[Row]], description: str) -> None:
        self._rows, self._description = rows, description
        if not any(list(map(all, itertools.islice(self.with_blanks(), CHECKED_PAIRS)))) and not any(self):
            raise ValueError(f"{description} holds no pair with text on both sides; give at least one")

    def __iter__(self) -> Iterator[Pair]:
        return filter(all, self.with_blanks())

    def with_blanks(self) -> Iterator[Pair]:
        """Also the pairs in which one side is empty."""
        for number, values in self._rows():
            source, target = (self._text(value, number) for value in values)
            if source or target:
                yield source, target

    def _text(self, value: Any, number: int) -> str:
        if value is None:
            return ""
        # JSON can escape half of a surrogate pair, on which tokenizers fail without saying where.
        if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
            raise ValueError(f"{self}, row {number}: {reprlib.repr(value)} is not text; fix it, or pass {_FLAG}")
        return value.strip()

    def __str__(self) -> str:
        return self._description


def read_parallel(
    source: Any,
    target: Any = None,
    *,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    split: str = "train",
    config_name: str | None = None,
) -> Pairs:
    """Sentence pairs, from two aligned files or lists, or from one table, Hub dataset, `datasets` object or list.

    `columns` names a table's two sides, or two keys of its `translation` column. By default they are "source" and
    "target"; or, in a table of two columns, English and the other; or the only two, without a header.
    """
    if isinstance(source, Pairs) and target is None:
        return source
    if columns is not None and (isinstance(columns, str) or len(columns) != 2):
        raise ValueError(f"columns={columns!r}; give two names, the source's and the target's")
    if target is not None:
        return _aligned(source, target, encoding)
    items, description = dataset_from(source, split, config_name)
    if not isinstance(items, Path):
        kept = list(items) if isinstance(items, Iterator) else items
        return Pairs(partial(_record_rows, partial(enumerate, kept, 1), columns, f"{description}, item"), description)
    if delimiter is None and is_json_like(items, encoding):
        return Pairs(
            partial(_record_rows, partial(read_records, items, encoding), columns, f"{items}, row"), description
        )
    wanted = _columns(columns, _english_header(items, encoding))
    read = partial(read_rows, encoding=encoding, delimiter=delimiter, headerless=wanted.headerless, column_flag=_FLAG)
    return Pairs(partial(read, items, wanted.required), description)


def _aligned(source: Any, target: Any, encoding: str | None) -> Pairs:
    sides = [_lines_of(side, encoding) for side in (source, target)]
    names = [Path(side).name if isinstance(side, str | os.PathLike) else "a list" for side in (source, target)]
    totals, filled = zip(*(_count(lines()) for lines in sides), strict=True)
    if max(filled) > min(totals):  # Blank lines at the end shift nothing.
        raise ValueError(
            f"{names[0]} has {filled[0]:,} lines and {names[1]} has {filled[1]:,}; "
            "each line of one must translate the same line of the other"
        )
    return Pairs(partial(_zipped, sides), " and ".join(names))


def _lines_of(side: Any, encoding: str | None) -> Callable[[], Iterator[Any]]:
    if isinstance(side, str | os.PathLike):
        return partial(files.read_lines, Path(side).expanduser().absolute(), encoding=encoding, keep_blank=True)
    return partial(iter, list(side))


def _count(lines: Iterable[Any]) -> tuple[int, int]:
    """The number of lines, and of the last that is not blank."""
    total = filled = 0
    for total, line in enumerate(lines, 1):
        filled = total if str(line or "").strip() else filled
    return total, filled


def _zipped(sides: Sequence[Callable[[], Iterator[Any]]]) -> Iterator[Row]:
    return itertools.starmap(Row, enumerate(zip(*(lines() for lines in sides), strict=False), 1))


def _columns(asked: Sequence[str] | None, names: Sequence[Any]) -> Columns:
    if asked is None and len(names) == 2 and not Columns(NAMES).count_found(names) and ENGLISH.count_found(names):
        asked = sorted(names, key=lambda name: -ENGLISH.count_found([name]))
    return Columns([(name,) for name in asked] if asked else NAMES, headerless=not (asked or names), flag=_FLAG)


def _english_header(path: Path, encoding: str | None) -> list[str]:
    """The first line that calls a column English, as its cells. Another line is more likely data than a header."""
    for line in itertools.islice(files.read_lines(path, encoding=encoding), HEAD_LINES):
        for cells in (trim(split_line(line, delimiter)) for delimiter in DELIMITERS):
            if len(cells) > 1 and Columns(NAMES).count_found(cells):
                return []
            if len(cells) > 1 and ENGLISH.count_found(cells) and not any(" " in cell for cell in cells):
                return cells
    return []


def _record_rows(records: Callable[[], Iterator[Any]], asked: Sequence[str] | None, place: str) -> Iterator[Row]:
    unwrapped = ((number, _unwrap(record)) for number, record in records() if record)
    for number, first in unwrapped:
        wanted = _columns(asked, list(first) if isinstance(first, Mapping) else [])
        yield from select(itertools.chain([(number, first)], unwrapped), wanted, place)


def _unwrap(record: Any) -> Any:
    inner = record.get("translation") if isinstance(record, Mapping) else None
    return inner if isinstance(inner, Mapping) else record
