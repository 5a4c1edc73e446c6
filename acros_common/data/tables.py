"""One streamed reader for every kind of table."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from acros_common.data import files
from acros_common.data.columns import Columns, Row, select
from acros_common.data.delimited import read_delimited
from acros_common.data.json_values import read_json_values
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
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*\[?\s*"')  # a first key, or a first string in an array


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
    kind = table_format(path)
    if kind == "parquet":
        return select(read_parquet(path, columns), columns, f"{path}, row")
    if kind == "json" or (delimiter is None and is_json_like(path, encoding)):
        values = read_json_values(path, encoding, list_rows=len(columns.required) > 1)
        return select(values, columns, f"{path}, line")
    return read_delimited(path, columns, encoding, delimiter, comment)


def table_format(path: files.StrPath) -> TableFormat | None:
    """Return a table's format, or None when the file is not Parquet and its name does not say that it is a table."""
    with files.reading(path) as file:
        if file.read(len(files.PARQUET_MAGIC)) == files.PARQUET_MAGIC:
            return "parquet"
    return _FORMATS.get(files.extension(path))


def is_json_like(path: files.StrPath, encoding: str | None) -> bool:
    """Return whether a file holds whole records, as JSON and Parquet do, rather than lines of cells."""
    kind = table_format(path)
    if kind is not None:
        return kind != "delimited"
    start = ""
    for piece in files.read_pieces(path, encoding, files.HEAD_BYTES):
        start += piece
        if len(start) >= files.HEAD_BYTES:
            break
    return bool(_JSON_START.match(start))
