"""Sources whose items are whole records: datasets, JSON and Parquet."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from acros_common import hub
from acros_common.data.columns import Columns, Row, select
from acros_common.data.json_values import read_json_values
from acros_common.data.tables import open_parquet, read_rows, starts_like_json, table_format


def dataset_from(source: Any, split: str, config_name: str | None) -> tuple[Any, str]:
    """What `source` names, as an absolute path or as an iterable of items; and a description of it."""
    if isinstance(source, str) and (name := hub.dataset_id(source)):
        description = f"{name} ({config_name}, {split})" if config_name else f"{name} ({split})"
        return hub.stream_dataset(name, config_name, split), description
    if isinstance(source, (str, os.PathLike)):
        if "://" in os.fspath(source):
            raise FileNotFoundError(
                f"no such file: {source}; download it first, or give a dataset id such as owner/name"
            )
        path = Path(source).expanduser().absolute()  # a later chdir must not change the corpus
        return path, path.name
    datasets = sys.modules.get("datasets")  # if it was never imported, the source is not one of its objects
    if datasets and isinstance(source, (datasets.DatasetDict, datasets.IterableDatasetDict)):
        if split not in source:
            raise ValueError(f"split={split!r}, but this dataset has {', '.join(map(str, source))}; use one of these")
        source = source[split]
    if datasets and isinstance(source, (datasets.Dataset, datasets.IterableDataset)):
        return source, f"a datasets.{type(source).__name__}"
    # Looping over a dict or a DataFrame gives its column names, which would pass for items.
    if isinstance(source, (Mapping, bytes)) or hasattr(source, "columns") or not isinstance(source, Iterable):
        raise ValueError(
            f"cannot read texts from a {type(source).__name__}; pass a path, a dataset id, or a list such as "
            "table['text']"
        )
    return source, f"a Python {type(source).__name__}"


def is_json_like(path: Path, encoding: str | None) -> bool:
    kind = table_format(path)
    return kind in ("json", "parquet") or (kind is None and starts_like_json(path, encoding))


def read_records(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """The numbered records of a JSON or Parquet file."""
    if table_format(path) != "parquet":
        yield from read_json_values(path, encoding, list_rows=True)
        return
    with open_parquet(path) as (names, records):
        yield from records(names)


def read_columns(
    source: Any, columns: Sequence[Sequence[str]], split: str, config_name: str | None, **options: Any
) -> Iterator[Row]:
    """As `read_rows`, from a file or a dataset."""
    items, description = dataset_from(source, split, config_name)
    if isinstance(items, Path):
        return read_rows(items, columns, **options)
    return select(enumerate(items, 1), Columns(columns), f"{description}, item")
