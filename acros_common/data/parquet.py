"""Parquet, gzipped or not, a batch of rows at a time."""

import contextlib
import gzip
import shutil
import tempfile
from collections.abc import Iterator

from acros_common.data import files
from acros_common.data.columns import Columns, Record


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
