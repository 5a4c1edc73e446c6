"""One streamed reader for every kind of table."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from acros_common.data import files
from acros_common.data.columns import Columns, Row, select
from acros_common.data.delimited import read_delimited
from acros_common.data.json_values import is_json_lines, read_json_values
from acros_common.data.parquet import read_parquet

TableFormat = Literal["delimited", "json", "parquet"]

_FORMATS: dict[str, TableFormat] = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".tab": "delimited",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
}
_JSON_START = re.compile(r'(\[\s*)?\{\s*"|\[\s*\[?\s*"')  # a first key, or a first string in an array


def read_rows(
    path: files.StrPath,
    columns: Sequence[Sequence[str]],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    optional: Sequence[Sequence[str]] = (),
    headerless: bool = False,
    comment: str | None = None,
    only_column: bool = False,
    column_flag: str | None = None,
) -> Iterator[Row]:
    """Stream chosen columns of a JSONL, JSON, CSV, TSV or Parquet file, gzipped or not.

    CSV and TSV values are stripped strings; JSON and Parquet values keep their types. Blank rows are skipped.

    Args:
        columns: For each wanted column, its accepted names, best first. Case, spaces, "_" and "-" are ignored.
        encoding: Needed only for files that are not Unicode.
        delimiter: A character, or "tab", "comma", "semicolon", "pipe" or "space". Detected by default.
        optional: Further columns, whose values follow the others and are None where the column is absent.
        headerless: Also accept a table with no header and exactly these columns, in this order.
        comment: Skip CSV and TSV lines that start with this prefix.
        only_column: When one column is wanted, accept a table's only column under any name.
        column_flag: The flag that errors suggest when a column is missing, such as "--text_column".

    Example:
        >>> for line, (word, score) in read_rows("ratings.csv", [("word",), ("score", "rating")]):
        ...     print(line, word, float(score))
    """
    if not columns or any(isinstance(names, str) or not names for names in [*columns, *optional]):
        raise ValueError(f"columns={columns!r}; give a tuple of names for each column, as in [('text', 'sentence')]")
    wanted = Columns(columns, optional, headerless, only_column=only_column and len(columns) == 1, flag=column_flag)
    return read_table(path, wanted, encoding, delimiter, comment)


def read_table(
    path: files.StrPath, columns: Columns, encoding: str | None, delimiter: str | None, comment: str | None = None
) -> Iterator[Row]:
    """Stream `columns` from a table with the reader for its format. `read_rows` describes the arguments."""
    kind = _format_to_read(path, encoding, delimiter)
    if kind == "delimited":
        return read_delimited(path, columns, encoding, delimiter, comment)
    if kind == "parquet":
        records = read_parquet(path, columns)
    else:
        records = read_json_values(path, encoding, list_rows=len(columns.required) > 1)
    return select(records, columns, table_place(path, columns, encoding, delimiter))


def table_place(path: files.StrPath, columns: Columns, encoding: str | None, delimiter: str | None) -> str:
    """Return what comes before the number of one of `read_table`'s rows in an error, such as "a.csv, line"."""
    kind = _format_to_read(path, encoding, delimiter)
    if kind == "parquet":
        return f"{path}, row"
    if kind == "json" and not is_json_lines(path, encoding, list_rows=len(columns.required) > 1):
        return f"{path}, item"
    return f"{path}, line"


def table_format(path: files.StrPath) -> TableFormat | None:
    """Return a table's format, or None when the file is not Parquet and its name does not say that it is a table."""
    with files.reading(path) as file:
        if file.read(len(files.PARQUET_MAGIC)) == files.PARQUET_MAGIC:
            return "parquet"
    return _FORMATS.get(files.extension(path))


def is_json_like(path: files.StrPath, encoding: str | None) -> bool:
    """Return whether a file holds whole records, as JSON and Parquet do, rather than lines of cells."""
    return _format_to_read(path, encoding, delimiter=None) != "delimited"


def _format_to_read(path: files.StrPath, encoding: str | None, delimiter: str | None) -> TableFormat:
    """Return the `table_format`, or where there is none, the one that the options and the file's start suggest."""
    kind = table_format(path)
    if kind is not None:
        return kind
    if delimiter is None and _JSON_START.match(files.read_start(path, encoding)):
        return "json"
    return "delimited"
