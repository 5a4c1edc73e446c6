"""The files that flags name: read the inputs as the flags say, and keep every output off them."""

import os
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Protocol, TextIO, TypedDict, TypeVar

from acros_common.data import Pairs, Texts, read_parallel
from acros_common.data.file_lists import files_in
from storage_acros import Kind, check_file

Read = TypeVar("Read", Texts, Pairs)


class TextFileFlags(Protocol):
    """Parsed flags that say how to read texts from a file."""

    text_column: str | None
    encoding: str | None
    delimiter: str | None


class PairFileFlags(Protocol):
    """Parsed flags that say how to read sentence pairs from files."""

    columns: list[str] | None
    encoding: str | None
    delimiter: str | None


class FileOptions(TypedDict):
    """The keywords of `read_texts` that say how to read a file."""

    column: str | None
    encoding: str | None
    delimiter: str | None


def file_options(flags: TextFileFlags) -> FileOptions:
    """Return the keywords for `read_texts` that `flags` ask for."""
    return FileOptions(column=flags.text_column, encoding=flags.encoding, delimiter=flags.delimiter)


def pairs_from(data: Sequence[str], flags: PairFileFlags, **options: Any) -> Pairs:
    """Return the sentence pairs in `data`: two aligned files, or one table. `options` go to `read_parallel`."""
    if len(data) > 2:
        raise ValueError(f"{len(data)} files were given; give two aligned files, or one table")
    return read_parallel(*data, columns=flags.columns, encoding=flags.encoding, delimiter=flags.delimiter, **options)


def announced(source: Read, file: TextIO | None = None) -> Read:
    """Print what was taken from `source`, so that a misread shows before the long work, and return it.

    A command whose standard output is its result gives `file=sys.stderr`.
    """
    if os.environ.get("RANK", "0") == "0":  # Once, however many processes train.
        print(source.summary(), file=file, flush=True)
    return source


def check_output(path: str | os.PathLike[str] | None, kind: Kind, *inputs: str | None) -> None:
    """Raise if a file of `kind` cannot be written at `path`, or if it is among `inputs`. Call it before the long work.

    The `inputs` are the files, folders and patterns that the command reads. Any argument may be None.
    """
    if path is not None:
        check_not_read(path, *inputs)
        check_file(path, kind)


def check_not_read(path: str | os.PathLike[str], *inputs: str | None) -> None:
    """Raise a ValueError if an output at `path` would replace one of `inputs`, or be read with them the next time."""
    output = Path(path).expanduser()
    for source in filter(None, inputs):
        if _covers(Path(source).expanduser(), output):
            raise ValueError(f"{path} is an input, or would be read as part of {source}; give another place")


def _covers(source: Path, output: Path) -> bool:
    places = (Path(os.path.abspath(output)), output.resolve())
    if source.exists():
        is_inside = any(place.is_relative_to(source.resolve()) for place in places) and not source.is_char_device()
    else:
        pattern = os.path.abspath(source)
        is_recursive = "**" in pattern  # Path.match takes that for one level, and fnmatch any star for many.
        is_inside = any(
            fnmatch(str(place), pattern.replace(f"**{os.sep}", "*")) if is_recursive else place.match(pattern)
            for place in places
        )
    if is_inside or not output.is_file():
        return is_inside
    return any(file.exists() and file.samefile(output) for file in files_in(source) or [source])  # Through a link.
