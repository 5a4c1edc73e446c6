"""Flags that several commands share."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from acros_common.data import Pairs, read_parallel
from acros_common.models.precision import DTYPES


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dtype", choices=DTYPES, default="float32", help="The model's precision.")
    parser.add_argument("--device", help="cpu, cuda, mps...; by default the best there is.")


def add_file_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text_column", help="The column that holds the text.")
    parser.add_argument("--encoding", help="The file's encoding, if it is not Unicode.")
    parser.add_argument("--delimiter", help="A table's separator, if it is not detected.")


def file_options(flags: Any) -> dict[str, Any]:
    return {"column": flags.text_column, "encoding": flags.encoding, "delimiter": flags.delimiter}


def pairs_from(data: Sequence[str], flags: Any, **options: Any) -> Pairs:
    if len(data) > 2:
        raise ValueError(f"{len(data)} files were given; give two aligned files, or one table")
    return read_parallel(*data, columns=flags.columns, encoding=flags.encoding, delimiter=flags.delimiter, **options)


def check_writable(path: str | None, *inputs: str) -> None:
    """Fail before the long work rather than after it."""
    if path is not None:
        if Path(path).is_dir():
            raise IsADirectoryError(f"{path} is a folder; give a file name")
        if any(Path(path).resolve() == Path(source).resolve() for source in inputs):
            raise ValueError(f"{path} is an input, which the output would replace; give another name")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=Path(path).parent).close()
