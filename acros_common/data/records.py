"""What a user's source names: a file, a dataset on the Hub, or records that are already in Python."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from acros_common import hub
from acros_common.data import files
from acros_common.data.columns import Columns, Row, select
from acros_common.data.tables import read_rows

Source = files.StrPath | Iterable[object]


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
