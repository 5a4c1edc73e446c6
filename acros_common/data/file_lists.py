"""The files that a folder, a pattern or a list of paths stands for."""

import glob
import os
from pathlib import Path

from acros_common.data import files
from acros_common.data.files import BY_EXTENSION

_NOT_DATA = ("readme", "license", "licence", "citation", "dataset_info", "dataset_infos")
_SYSTEM_FILES = ("desktop.ini", "thumbs.db")


def files_in(source: object) -> list[Path] | None:
    """Return the files of a folder, a pattern or a list of paths, in order; or None if `source` is none of these."""
    if isinstance(source, list | tuple) and source and all(map(_is_path, source)):
        return [file for path in source for file in files_in(path) or [Path(path).expanduser().absolute()]]
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser().absolute()
    if path.is_dir() and source:
        return _files_in_folder(path)
    if not path.exists() and "*" in str(path):
        return sorted(map(Path, glob.glob(str(path), recursive=True))) or None
    return None


def describe_files(paths: list[Path]) -> str:
    """Return a short name for one file or several."""
    return paths[0].name if len(paths) == 1 else f"{len(paths):,} files, from {paths[0].name} to {paths[-1].name}"


def _is_path(item: object) -> bool:
    """Tell a file's name from a text, so that a list of names is never taken for the corpus."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    if os.path.isfile(os.path.expanduser(item)):
        return "." in item or os.sep in item  # A plain word may be a file's name by chance.
    return len(item.split(maxsplit=1)) == 1 and files.extension(item) in (".txt", *BY_EXTENSION)


def _files_in_folder(folder: Path) -> list[Path]:
    found = [file for file in sorted(folder.rglob("*")) if file.is_file() and _is_data(file.relative_to(folder))]
    if not found:
        raise ValueError(f"{folder} is a folder with no data file in it; check the path")
    return found


def _is_data(name: Path) -> bool:
    is_hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in name.parts)
    return not is_hidden and name.stem.lower() not in _NOT_DATA and name.name.lower() not in _SYSTEM_FILES
