"""A corpus from anywhere, as a stream of documents that can be read again and again, and its held-out part."""

import itertools
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import partial
from pathlib import Path
from typing import TypeVar

from acros_common.data import files
from acros_common.data.columns import Columns, Row, select
from acros_common.data.file_lists import describe_files, files_in
from acros_common.data.tables import dataset_from
from acros_common.data.text_files import (
    FLAG,
    TEXT_COLUMNS,
    TextOptions,
    TextRows,
    is_chat,
    open_text_file,
    spoken_texts,
)

CHECKED_CHARS = 1_000_000  # how much of a file is read up front, so that a small file's faults all show at once
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")

HOLD_OUT_EVERY = 10
MAX_HELD_OUT = 64
_LAST_HELD_OUT = HOLD_OUT_EVERY * MAX_HELD_OUT

Item = TypeVar("Item")

SHOWN_CHARS = 80


class Texts:
    """The non-blank documents of a source. Each `iter()` starts again; `str()` names the source.

    Attributes:
        is_streamed: Whether the source may be remote, endless or readable only once, so that only its start is cheap.
    """

    def __init__(
        self,
        rows: Callable[[], Iterator[Row]],
        description: str,
        place: str,
        layout: str = "texts",
        is_streamed: bool = False,
    ) -> None:
        self.is_streamed = is_streamed
        self._rows = rows
        self._description = description
        self._place = place  # in errors, it comes before a row's number
        self._layout = layout

    def __iter__(self) -> Iterator[str]:
        empty = True
        for text in _checked_texts(self._rows(), self._place):
            empty = False
            yield text
        if empty:
            raise ValueError(f"{self._description} holds no text; give at least one non-blank document")

    def summary(self) -> str:
        """Return what was taken, for a person to check: the format, the column and the first text."""
        return f"Reading {self}: {self._layout}. First text: {preview(next(iter(self)))}"

    def __str__(self) -> str:
        return self._description

    def __repr__(self) -> str:
        return f"Texts({self._description!r})"


def read_texts(
    source: files.StrPath | Iterable[object],
    *,
    column: str | int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    split: str = "train",
    config_name: str | None = None,
    default_columns: Sequence[str] = TEXT_COLUMNS,
) -> Texts:
    """Return a corpus as a streamed, picklable, re-iterable collection of non-blank strings.

    The start of the source is read at once, so that bad input fails here rather than in a long run.

    Args:
        source: A file (text with a document a line, JSONL, JSON, chats, CSV, TSV, Excel, Parquet, TMX or
            subtitles, gzipped or not), a folder or list of files, a Hub dataset id, a `datasets` object, or an
            iterable of strings or dicts.
        column: The column that holds the text, by name or by number from 1. By default "text", "sentence",
            "content", "document" or the only one. In chats, "user" or "assistant" keeps that speaker's turns.
        encoding: Needed only for files that are not Unicode.
        delimiter: The separator of a CSV or TSV file. Detected by default. "none" reads any file as whole lines.
        split: The split of a Hub dataset or of a `DatasetDict`.
        config_name: The configuration of a Hub dataset.
        default_columns: The names to look for when no `column` is given, best first.

    Example:
        >>> texts = read_texts("export.csv", column="body")
        >>> first = next(iter(texts))
    """
    if isinstance(source, Texts):
        return source
    options = TextOptions(None if column is None else str(column), encoding, delimiter, default_columns)
    paths = files_in(source)
    if paths:
        return _from_files(paths, describe_files(paths), options)
    items, description = dataset_from(source, split, config_name)
    if isinstance(items, Path):
        return _from_files([items], description, options)
    return _from_items(items, options, description)


def _from_files(paths: Sequence[Path], description: str, options: TextOptions) -> Texts:
    opened = [open_text_file(path, options) for path in paths]
    layouts = dict.fromkeys(file.layout for file in opened)
    texts = Texts(partial(_file_rows, opened, options.role), description, f"{description}, text", "; ".join(layouts))
    for total in itertools.accumulate(map(len, texts)):
        if total > CHECKED_CHARS:
            break
    return texts


def _file_rows(opened: Sequence[TextRows], role: str | None) -> Iterator[Row]:
    for file in opened:
        for number, text in enumerate(_checked_texts(_with_turns(file.rows(), role), file.place), 1):
            yield Row(number, (text,))


def _from_items(items: Iterable[object], options: TextOptions, description: str) -> Texts:
    columns = options.columns()
    layout = "records"
    names = getattr(items, "column_names", None)
    if names and hasattr(items, "select_columns"):
        wanted = [names[index] for index in columns.indices_in(names, description)]
        items = items.select_columns(wanted)  # leaves images and audio undecoded
        columns = Columns([wanted], flag=FLAG)
        layout = f"records, {columns.describe(wanted, description)}"
    is_streamed = not isinstance(items, Sized)
    probe = items
    if isinstance(items, Iterator):  # the check must not use up the first document
        probe, kept = itertools.tee(items)
        items = _OnePass(kept, description)
    place = f"{description}, item"
    checked = Texts(partial(_item_rows, probe, columns, place, options.role), description, place)
    next(iter(checked))
    return Texts(partial(_item_rows, items, columns, place, options.role), description, place, layout, is_streamed)


def _item_rows(items: Iterable[object], columns: Columns, place: str, role: str | None) -> Iterator[Row]:
    return _with_turns(select(enumerate(items, 1), columns, place), role)


def _with_turns(rows: Iterable[Row], role: str | None) -> Iterator[Row]:
    """Yield the rows, with one for each turn in place of a chat."""
    for row in rows:
        if is_chat(row.values[0]):
            yield from (Row(row.line, (text,)) for text in spoken_texts(row.values[0], role))
        else:
            yield row


def _checked_texts(rows: Iterable[Row], place: str) -> Iterator[str]:
    for number, (text, *_) in rows:
        if text is None:
            continue
        if not isinstance(text, str):
            raise ValueError(
                f"{place} {number}: expected text but found the {type(text).__name__} {reprlib.repr(text)}; "
                f"give each record one string, or choose another column with {FLAG}"
            )
        if len(text) > files.MAX_CHARS:
            raise ValueError(f"{place} {number}: over {files.MAX_CHARS:,} characters long; split it into shorter texts")
        # JSON can escape half of a surrogate pair, on which tokenizers fail without saying where.
        half = None if text.isascii() else _HALF_A_CHARACTER.search(text)
        if half:
            raise ValueError(f"{place} {number}: {ascii(half[0])} is half of a character; remove it")
        if text and not text.isspace():
            yield text


class _OnePass:
    """An iterator that refuses a second pass instead of yielding nothing."""

    def __init__(self, items: Iterator[object], description: str) -> None:
        self._items: Iterator[object] | None = items
        self._refusal = f"{description} can be read only once and not pickled; pass a list, a file or a dataset"

    def __iter__(self) -> Iterator[object]:
        if self._items is None:
            raise ValueError(self._refusal)
        items = self._items
        self._items = None
        return items

    def __reduce__(self) -> str:
        raise ValueError(self._refusal)


def held_out_items(items: Iterable[Item]) -> list[Item]:
    """Return every tenth of the first 640 items."""
    return list(itertools.islice(items, HOLD_OUT_EVERY - 1, _LAST_HELD_OUT, HOLD_OUT_EVERY))


def hold_out(texts: Texts) -> tuple[Texts, list[str]]:
    """Return the documents to train on, and the `held_out_items`. With fewer than ten, nothing is held out."""
    held_out = held_out_items(texts)
    description = f"{texts}, less {len(held_out)} held-out documents"
    training = Texts(partial(_training_rows, texts), description, f"{texts}, document", is_streamed=texts.is_streamed)
    return training, held_out


def _training_rows(texts: Texts) -> Iterator[Row]:
    for number, text in enumerate(texts, 1):
        is_held_out = number % HOLD_OUT_EVERY == 0 and number <= _LAST_HELD_OUT
        if not is_held_out:
            yield Row(number, (text,))


def preview(text: str) -> str:
    """Return `text` in quotes, cut short, with line breaks and control characters escaped."""
    return repr(text[:SHOWN_CHARS]) + ("..." if len(text) > SHOWN_CHARS else "")
