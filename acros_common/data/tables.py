"""One streamed reader for every kind of table: in a file, on the Hub or already in Python."""

import contextlib
import gzip
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from acros_common import hub
from acros_common.data import files
from acros_common.data.columns import Columns, Record, Row, select
from acros_common.data.delimited import find_header, read_delimited
from acros_common.data.files import BY_EXTENSION, RECORDS, SUBTITLES, Format, format_of
from acros_common.data.json_values import is_json_lines, read_json_values
from acros_common.data.tmx import read_tmx

_ROW_NAMES = {Format.PARQUET: "row", Format.EXCEL: "row", Format.TMX: "unit"}
_DELIMITED_NAMES = {"\t": "TSV", ";": "CSV (semicolons)", "|": "CSV (pipes)"}

Source = files.StrPath | Iterable[object]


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
    """Stream chosen columns of a JSONL, JSON, CSV, TSV, Excel, Parquet or TMX file, gzipped or not.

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
    kind = table_format(path, encoding, delimiter)
    if kind not in RECORDS:
        return read_delimited(path, columns, encoding, delimiter, comment)
    records = read_parquet(path, columns) if kind is Format.PARQUET else _records_for(columns, path, encoding)
    return select(records, columns, table_place(path, columns, encoding, delimiter))


def read_records(path: files.StrPath, encoding: str | None, asked: Sequence[str], list_rows: bool) -> Iterator[Record]:
    """Stream the whole records of a JSON, Parquet or TMX file.

    `asked` is as in `read_tmx`, and `list_rows` as in `read_json_values`.
    """
    kind = format_of(path, encoding)
    if kind is Format.PARQUET:
        return read_parquet(path)
    if kind is Format.TMX:
        return read_tmx(path, asked)
    return read_json_values(path, encoding, list_rows=list_rows)


def table_place(path: files.StrPath, columns: Columns, encoding: str | None, delimiter: str | None) -> str:
    """Return what comes before the number of one of `read_table`'s rows in an error, such as "a.csv, line"."""
    kind = table_format(path, encoding, delimiter)
    if kind is Format.JSON and not is_json_lines(path, encoding, list_rows=len(columns.required) > 1):
        return f"{path}, item"
    return f"{path}, {_ROW_NAMES.get(kind, 'line')}"


def table_layout(path: files.StrPath, columns: Columns, encoding: str | None, delimiter: str | None) -> str:
    """Return, for a person, a table's format and the columns that `read_table` takes from it."""
    kind = table_format(path, encoding, delimiter)
    if kind in RECORDS:
        records = _records_for(columns, path, encoding)
        number, first = next((row for row in records if row[1]), (1, None))
        if not isinstance(first, Mapping):
            return kind.value
        where = f"{table_place(path, columns, encoding, delimiter)} {number}"
        return f"{kind.value}, {columns.describe(list(first), where)}"
    header, _ = find_header(path, columns, encoding, delimiter, comment=None)
    if header is None:
        return kind.value
    name = kind.value if kind is Format.EXCEL else _DELIMITED_NAMES.get(header.delimiter, "CSV")
    if header.names is None:
        return f"{name} with no header, {columns.describe(None, str(path))}"
    taken = columns.describe(header.names, f"{path}, line {header.line}")
    return f"{name} with a header on line {header.line}, {taken}"


def table_format(path: files.StrPath, encoding: str | None, delimiter: str | None) -> Format:
    """Return the format of a file that must be a table. Plain text is then CSV or TSV."""
    if delimiter is not None and files.extension(path) not in BY_EXTENSION:
        return Format.DELIMITED
    kind = format_of(path, encoding)
    if kind in SUBTITLES:
        raise ValueError(f"{path} holds {kind.value}, which have no columns; give a table")
    return Format.DELIMITED if kind is Format.TEXT else kind


def _records_for(columns: Columns, path: files.StrPath, encoding: str | None) -> Iterator[Record]:
    asked = [aliases[0] for aliases in columns.required]
    return read_records(path, encoding, asked, list_rows=len(asked) > 1)


def dataset_from(source: Source, split: str, config_name: str | None) -> tuple[Path | Iterable[object], str]:
    """Return what `source` names, as an absolute path or as an iterable of items, and a description of it."""
    name = hub.dataset_id(source) if isinstance(source, str) else None
    if name:
        description = f"{name} ({config_name}, {split})" if config_name else f"{name} ({split})"
        return hub.stream_dataset(name, config_name, split), description
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, split)
    if "://" in os.fspath(source):
        raise FileNotFoundError(f"no such file: {source}; download it first, or give a dataset id such as owner/name")
    path = Path(source).expanduser().absolute()  # a later chdir must not change the corpus
    return path, path.name


def read_columns(
    source: Source, columns: Sequence[Sequence[str]], split: str, config_name: str | None, **options: Any
) -> Iterator[Row]:
    """Stream chosen columns of a file or of a dataset's `split`. For a file, `options` go to `read_rows`."""
    items, description = dataset_from(source, split, config_name)
    if isinstance(items, Path):
        return read_rows(items, columns, **options)
    return select(enumerate(items, 1), Columns(columns), f"{description}, item")


def _from_object(source: Iterable[object], split: str) -> tuple[Iterable[object], str]:
    datasets = sys.modules.get("datasets")  # if it was never imported, the source is not one of its objects
    if datasets and isinstance(source, datasets.DatasetDict | datasets.IterableDatasetDict):
        if split not in source:
            raise ValueError(f"split={split!r}, but this dataset has {', '.join(map(str, source))}; use one of these")
        source = source[split]
    if datasets and isinstance(source, datasets.Dataset | datasets.IterableDataset):
        return source, f"a datasets.{type(source).__name__}"
    # Looping over a dict or a DataFrame gives its column names, which would pass for items.
    if isinstance(source, Mapping | bytes) or hasattr(source, "columns") or not isinstance(source, Iterable):
        raise ValueError(
            f"cannot read texts from a {type(source).__name__}; pass a path, a dataset id, or a list such as "
            "table['text']"
        )
    return source, f"a Python {type(source).__name__}"


def read_parquet(path: files.StrPath, columns: Columns | None = None) -> Iterator[Record]:
    """Yield each row's number and its values by name. With `columns`, the other columns are not read."""
    import pyarrow
    import pyarrow.parquet

    with contextlib.ExitStack() as stack:
        file = stack.enter_context(files.reading(path))
        if isinstance(file, gzip.GzipFile):  # Parquet's index is at its end, so gzip is unpacked to disk
            unpacked = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, unpacked)
            file = unpacked
        try:
            # Buffered reads keep a huge row group out of memory.
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]  # pandas
            if columns is not None:
                names = [names[index] for index in columns.indices_in(names, str(path)) if index is not None]
            first_row = 1
            for batch in table.iter_batches(batch_size=256, columns=names, use_threads=False):
                yield from enumerate(batch.to_pylist(), first_row)
                first_row += len(batch)
        except (pyarrow.ArrowException, OSError) as error:
            cause = " ".join(str(error).split())
            raise ValueError(f"{path} is truncated, damaged or not Parquet ({cause}); fetch it again") from None
