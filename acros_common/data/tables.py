"""One streamed reader for every kind of table."""

from __future__ import annotations

import contextlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from acros_common.data import files
from acros_common.data.columns import Columns, Row, pick, select
from acros_common.data.delimited import read_delimited
from acros_common.data.json_values import read_json_values

__all__ = ["Row", "read_rows", "table_format"]

_FORMATS = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".tab": "delimited",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
}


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
    """
    if not columns or any(isinstance(names, str) or not names for names in [*columns, *optional]):
        raise ValueError(f"columns={columns!r}; give a tuple of names for each column, as in [('text', 'sentence')]")
    wanted = Columns(columns, optional, headerless, only_column and len(columns) == 1, column_flag)
    kind = table_format(path)
    if kind == "parquet":
        return _read_parquet(path, wanted)
    if kind == "json" or (kind is None and delimiter is None and starts_like_json(path, encoding)):
        return select(read_json_values(path, encoding, list_rows=len(columns) > 1), wanted, f"{path}, line")
    return read_delimited(path, wanted, encoding, delimiter, comment)


def table_format(path: files.StrPath) -> str | None:
    """Return "parquet", "json" or "delimited", or None when the file's name does not say that it is a table."""
    with files.open_binary(path) as file:
        if file.read(len(files.PARQUET_MAGIC)) == files.PARQUET_MAGIC:
            return "parquet"
    return _FORMATS.get(files.extension(path))


def starts_like_json(path: files.StrPath, encoding: str | None) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\s*\[?\s*"', next(files.read_chunks(path, encoding))))


def _read_parquet(path: files.StrPath, columns: Columns) -> Iterator[Row]:
    with open_parquet(path) as (names, records):
        indices = columns.locate(names, str(path))
        for number, record in records([names[index] for index in indices if index is not None]):
            yield Row(number, pick([record.get(name) for name in names], indices))


@contextlib.contextmanager
def open_parquet(path: files.StrPath) -> Iterator[tuple[list[str], Callable[[list[str]], Iterator[tuple[int, Any]]]]]:
    """The file's column names, and a function from some of them to its numbered records."""
    import pyarrow
    import pyarrow.parquet

    with contextlib.ExitStack() as stack:
        file = stack.enter_context(files.open_binary(path))
        if not file.seekable():  # Parquet's index is at its end, so gzip is unpacked to disk
            unpacked = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, unpacked)
            file = unpacked
        try:
            # Buffered reads keep a huge row group out of memory.
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]  # pandas

            def records(chosen: list[str]) -> Iterator[tuple[int, Any]]:
                batches = table.iter_batches(batch_size=256, columns=chosen, use_threads=False)
                return enumerate((record for batch in batches for record in batch.to_pylist()), 1)

            yield names, records
        except (pyarrow.ArrowException, OSError) as error:
            cause = " ".join(str(error).split())
            raise ValueError(f"{path} is truncated, damaged or not Parquet ({cause}); fetch it again") from None
