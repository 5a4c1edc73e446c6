"""A corpus from anywhere, as a stream of documents that can be read again and again."""

import itertools
import json
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from acros_common.data import files
from acros_common.data.columns import Columns, Row, select
from acros_common.data.records import dataset_from
from acros_common.data.tables import read_table, table_format, table_place

TEXT_COLUMNS = ("text", "sentence", "content", "document")
CHECKED_CHARS = 1_000_000  # how much of a file is read up front, so that a small file's faults all show at once
_FLAG = "--text_column (column= in Python)"


class Texts:
    """The non-blank documents of a source. Each `iter()` starts again; `str()` names the source."""

    def __init__(self, rows: Callable[[], Iterator[Row]], description: str, place: str) -> None:
        self._rows = rows
        self._description = description
        self._place = place  # in errors, it comes before a row's number

    def __iter__(self) -> Iterator[str]:
        empty = True
        for number, (text,) in self._rows():
            if text is None:
                continue
            if not isinstance(text, str):
                raise ValueError(
                    f"{self._place} {number}: expected text but found the {type(text).__name__} {reprlib.repr(text)}; "
                    f"give each record one string, or choose another column with {_FLAG}"
                )
            if text and not text.isspace():
                self._check_unicode(text, number)
                empty = False
                yield text
        if empty:
            raise ValueError(f"{self._description} holds no text; give at least one non-blank document")

    def _check_unicode(self, text: str, number: int) -> None:
        # JSON can escape half of a surrogate pair, on which tokenizers fail without saying where.
        try:
            text.encode()
        except UnicodeEncodeError as error:
            half = ascii(text[error.start])
            raise ValueError(f"{self._place} {number}: {half} is half of a character; remove it") from None

    def __str__(self) -> str:
        return self._description

    def __repr__(self) -> str:
        return f"Texts({self._description!r})"


def read_texts(
    source: files.StrPath | Iterable[object],
    *,
    column: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    split: str = "train",
    config_name: str | None = None,
    default_columns: Sequence[str] = TEXT_COLUMNS,
) -> Texts:
    """Return a corpus as a streamed, picklable, re-iterable collection of non-blank strings.

    The start of the source is read at once, so that bad input fails here rather than in a long run.

    Args:
        source: A file (text with a document a line, JSONL, JSON, CSV, TSV or Parquet, gzipped or not), a Hub
            dataset id, a `datasets` object, or an iterable of strings or dicts.
        column: The column that holds the text. By default "text", "sentence", "content", "document" or the only one.
        encoding: Needed only for files that are not Unicode.
        delimiter: The separator of a CSV or TSV file. Detected by default.
        split: The split of a Hub dataset or of a `DatasetDict`.
        config_name: The configuration of a Hub dataset.
        default_columns: The names to look for when no `column` is given, best first.

    Example:
        >>> texts = read_texts("export.csv", column="body")
        >>> first = next(iter(texts))
    """
    if isinstance(source, Texts):
        return source
    names = default_columns if column is None else (column,)
    columns = Columns([names], only_column=column is None, flag=_FLAG)
    items, description = dataset_from(source, split, config_name)
    if isinstance(items, Path):
        return _from_file(items, columns, encoding, delimiter)
    return _from_items(items, columns, description)


def _from_file(path: Path, columns: Columns, encoding: str | None, delimiter: str | None) -> Texts:
    has_table_options = delimiter is not None or not columns.only_column
    if table_format(path) or has_table_options or _starts_with_text_record(path, columns, encoding):
        rows = partial(read_table, path, columns, encoding, delimiter)
        place = table_place(path, columns, encoding, delimiter)
    else:
        rows = partial(_line_rows, path, encoding)
        place = f"{path}, line"
    texts = Texts(rows, path.name, place)
    for total in itertools.accumulate(map(len, texts)):
        if total > CHECKED_CHARS:
            break
    return texts


def _line_rows(path: Path, encoding: str | None) -> Iterator[Row]:
    for number, line in files.read_numbered_lines(path, encoding):
        yield Row(number, (line,))


def _starts_with_text_record(path: Path, columns: Columns, encoding: str | None) -> bool:
    """Catch JSONL under a name such as `shard-00.gz`, whose braces would otherwise be trained on."""
    line = next(files.read_lines(path, encoding=encoding), "")
    if not line.lstrip().startswith("{"):
        return False
    try:
        keys = list(json.loads(line))
    except (ValueError, RecursionError):
        return False
    return columns.count_found(keys) > 0


def _from_items(items: Iterable[object], columns: Columns, description: str) -> Texts:
    names = getattr(items, "column_names", None)
    if names and hasattr(items, "select_columns"):
        wanted = [names[index] for index in columns.indices_in(names, description)]
        items = items.select_columns(wanted)  # leaves images and audio undecoded
    probe = items
    if isinstance(items, Iterator):  # the check must not use up the first document
        probe, kept = itertools.tee(items)
        items = _OnePass(kept, description)
    place = f"{description}, item"
    checked = Texts(partial(_item_rows, probe, columns, place), description, place)
    next(iter(checked))
    return Texts(partial(_item_rows, items, columns, place), description, place)


def _item_rows(items: Iterable[object], columns: Columns, place: str) -> Iterator[Row]:
    return select(enumerate(items, 1), columns, place)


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
