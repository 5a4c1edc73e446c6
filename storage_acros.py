"""The one writer. Every file that a command or a `save_pretrained` leaves behind goes through it.

- An output replaces only an earlier one of its `Kind`, or an empty file. Anything else is a FileExistsError.
- It is written aside and flushed first, so a kill or a full disk leaves the earlier one whole.
- What the user set up at the path stays: a link, a pipe, an owner, permissions, and a card of their own.

This file travels with every checkpoint, so it needs only what comes with Transformers.
"""

import filecmp
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

CARD = "README.md"
CARD_MARK = "<!-- Written anew on each save. Remove this line to keep your own edits. -->"
SCRATCH_PREFIX = ".saving-"
_SCRATCH = f"{SCRATCH_PREFIX}files"
_LOCK = f"{SCRATCH_PREFIX}lock"
_JOURNAL = f"{SCRATCH_PREFIX}journal"  # Lists the files that change, while they do.
_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Kind:
    """A kind of output, and how to tell an earlier one from anything else.

    Attributes:
        name: what messages call it, such as "a control vector". A kind that replaces nothing needs none.
        recognise: whether a file is of this kind. It may raise on one that is not. By default none is.
        marks: the files that speak for a whole folder, such as config.json. Without any, each file speaks for itself.
        parts: patterns of the files that only make sense together. When one is written, the older ones go.
        card_sign: text that only this kind's model card has.
        remedy: what to do about a file that is in the way.
    """

    name: str = ""
    recognise: Callable[[Path], object] = lambda path: False
    marks: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    card_sign: str | None = None
    remedy: str = "give another path, or move it away"

    def is_earlier(self, path: Path) -> bool:
        """Return whether the file at `path` is of this kind."""
        try:
            return bool(self.recognise(path))
        except Exception:  # Each library has its own errors for a file that is not in its format.
            return False

    def fills(self, folder: Path) -> bool:
        """Return whether one of the `marks` says that `folder` holds an output of this kind."""
        return any(self.is_earlier(folder / mark) for mark in self.marks)

    def has_card(self, folder: Path, *more: str) -> bool:
        """Return whether the card in `folder` is of this kind, and holds the texts in `more`."""
        card = folder / CARD
        return self.card_sign is not None and card.is_file() and mentions(card, self.card_sign, *more)


#: For an output that needs a folder to itself. Hidden files, such as .git, are no obstacle.
NEW_FOLDER = Kind(parts=("[!.]*",), remedy="that folder is not empty, so give a new one")
#: For a file under a name that only we would choose, such as a cache's entry.
OWN_NAME = Kind("a file of ours", lambda path: True)


def mentions(path: Path, *texts: str) -> bool:
    """Return whether the start of a file holds all `texts`."""
    with path.open("rb") as file:
        start = file.read(2**20)
    return all(text.encode() in start for text in texts)


class NewerFormatError(ValueError):
    """A file is whole, but in a version of its format that this release does not know."""


def check_version(source: object, version: int, newest: int) -> None:
    """Raise if `source` is stored in a later version of its format than the `newest` that we read."""
    if version > newest:
        raise NewerFormatError(
            f"{source} has format_version={version}, but this code reads up to {newest}; upgrade acros-langfir"
        )


def check_file(path: AnyPath, kind: Kind) -> None:
    """Raise what `writing_file` would, without writing. Call it before long work."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give a file name")
    if not _is_stream(path):
        _check_replaceable(path, kind, kind.is_earlier)
        _check_can_write_in(_real(path).parent)


@contextmanager
def writing_file(path: AnyPath, kind: Kind) -> Iterator[Path]:
    """Yield a scratch path to write, which then takes `path`'s place in one step.

    Example:
        with writing_file("lama.json", RESULT) as scratch:
            scratch.write_text(text)
    """
    path = Path(path).expanduser()
    check_file(path, kind)
    parent = None if _is_stream(path) else _real(path).parent
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with _naming_failures(path), tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent) as private:
        scratch = Path(private, path.name)  # Some writers choose a format by the suffix.
        yield scratch
        if parent:
            check_file(path, kind)  # Something may have been put there since.
            _make_ready(scratch, like=path)
            os.replace(scratch, _real(path))
        else:
            with scratch.open("rb") as written, path.open("ab") as stream:
                shutil.copyfileobj(written, stream)


def write_text(path: AnyPath, text: str, kind: Kind) -> None:
    """Write `text` to `path` as UTF-8: all of it, or if that fails, nothing."""
    with writing_file(path, kind) as scratch:
        scratch.write_text(text, encoding="utf-8")


def check_folder(folder: AnyPath, kind: Kind, patterns: Iterable[str] = ()) -> None:
    """Raise what `writing_folder` would for the kind's parts, and for files that match `patterns`, without writing."""
    folder = Path(folder).expanduser()
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file; give a folder")
    _check_can_write_in(folder)
    _check_all_replaceable(folder, kind, _matching(folder, [*kind.parts, *patterns]))


@contextmanager
def writing_folder(folder: AnyPath, kind: Kind) -> Iterator[Path]:
    """Yield a scratch folder. Only once all its files are on disk do they take their places in `folder`.

    Writers of one folder take turns, so the block may read the folder, to write a card for all that it holds.
    """
    folder = Path(folder).expanduser()
    check_folder(folder, kind)
    scratch = folder / _SCRATCH
    with _naming_failures(folder), _making(_real(folder)), holding(FileLock(folder / _LOCK)):
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed save left.
        scratch.mkdir(mode=0o700)
        try:
            yield scratch
            _move_in(plan(files_under(scratch), folder, kind), folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _making(folder: Path) -> Iterator[None]:
    """Make `folder` if it is missing, and take it away again if nothing was put in it."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def holding(lock: FileLock) -> Iterator[None]:
    """Hold `lock`, and leave no file behind. The system frees it when its process ends, even by a kill."""
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows deletes no open file. One that is left blocks nobody.
                os.unlink(lock.lock_file)


def files_under(folder: Path) -> dict[str, Path]:
    """Return every file below `folder`, by its name there."""
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


class Plan(NamedTuple):
    """How a folder or repository changes: the files that are `added`, by name, and the names that are `superseded`."""

    added: dict[str, Path]
    superseded: list[str]


def plan(files: Mapping[str, Path], folder: Path, kind: Kind) -> Plan:
    """Return how `files` go into `folder`, or raise if that would lose something. Another card is left as it is."""
    parts = _matching(folder, kind.parts)
    _check_all_replaceable(folder, kind, parts)
    added = dict(files)
    if (folder / CARD).exists() and not kind.has_card(folder, CARD_MARK) and CARD not in _half_moved(folder):
        added.pop(CARD, None)
    changed = [name for name, file in added.items() if name != CARD and not _is_same(file, folder / name)]
    _check_all_replaceable(folder, kind, changed)
    has_new_part = any(Path(name).match(pattern) for name in added for pattern in kind.parts)
    return Plan(added, [name for name in parts if has_new_part and name not in added])


def _move_in(change: Plan, folder: Path) -> None:
    """Do all that is slow or can fail first, so that the renames follow each other at once."""
    scratch = folder / _SCRATCH
    targets = {file: _real(folder / name) for name, file in change.added.items()}
    for number, (file, target) in enumerate(targets.items()):
        _make_ready(file, like=target if target.exists() or not change.superseded else folder / change.superseded[0])
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # Freeing a large file takes time; a second link puts that off until the end.
            os.link(target, scratch / f".old-{number}")
    write_text(folder / _JOURNAL, json.dumps([*_half_moved(folder), *change.added, *change.superseded]), OWN_NAME)
    for file, target in targets.items():
        if file.stat().st_dev == target.parent.stat().st_dev:
            os.replace(file, target)
        else:  # A link to another disk.
            with writing_file(target, OWN_NAME) as beside_target:
                shutil.copyfile(file, beside_target)
    for name in change.superseded:
        (folder / name).unlink()
    (folder / _JOURNAL).unlink()


def _half_moved(folder: Path) -> list[str]:
    """The files of a save that was killed between two renames. They are no finished output, and may be replaced."""
    journal = folder / _JOURNAL
    return json.loads(journal.read_bytes()) if journal.exists() else []


def _check_all_replaceable(folder: Path, kind: Kind, names: Collection[str]) -> None:
    is_earlier = (lambda path: kind.fills(folder)) if kind.marks else kind.is_earlier
    for name in sorted(set(names) - set(_half_moved(folder))):
        path = folder / name
        _check_replaceable(path, kind, is_earlier)
        if kind.marks and path.is_symlink():  # The mark here says nothing of the folder that the link leads to.
            raise FileExistsError(f"{path} is a link to {_real(path)}, which would be replaced; {kind.remedy}")


def _check_replaceable(path: Path, kind: Kind, is_earlier: Callable[[Path], bool]) -> None:
    if not path.exists():
        return
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) or (status.st_size and not is_earlier(path)):
        which = f", which is not {kind.name}" if kind.name else ""
        raise FileExistsError(f"the output would replace {path}{which}; {kind.remedy}")
    if not status.st_mode & 0o222 or not os.access(path, os.W_OK):  # The first holds for the superuser too.
        raise PermissionError(f"{path} is read-only; give another path, or make it writable")


def _check_can_write_in(folder: Path) -> None:
    nearest = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise PermissionError(f"cannot write in {folder}, since {nearest} is no folder that you can write in")


def _make_ready(file: Path, like: Path) -> None:
    """Flush `file`, and give it the owner and permissions of `like`, or if that is missing, those of a new file."""
    with file.open("rb+") as written:  # Some file systems report a full disk only now.
        os.fsync(written.fileno())
    if like.exists():
        status = like.stat()
        for owner in ({"group": status.st_gid}, {"user": status.st_uid}):
            with suppress(OSError, AttributeError):  # Only the superuser may give a file away, and Windows cannot.
                shutil.chown(file, **owner)  # type: ignore[arg-type]
        shutil.copystat(like, file)  # With its access control list.
        os.utime(file)
    else:  # safetensors makes its files private. The umask cannot be read without changing it for all threads.
        probe = file.with_name(f"{SCRATCH_PREFIX}probe")
        probe.touch()
        shutil.copymode(probe, file)
        probe.unlink()


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    """Tokenizers and safetensors report a full disk with errors of their own, which would end in a traceback."""
    try:
        yield
    except Exception as error:
        if "(os error " not in str(error) or isinstance(error, OSError):
            raise
        raise OSError(f"could not write {path} ({error}); free some space, and try again") from error


def _matching(folder: Path, patterns: Iterable[str]) -> list[str]:
    return [path.relative_to(folder).as_posix() for pattern in patterns for path in folder.glob(pattern)]


def _is_same(file: Path, other: Path) -> bool:
    is_plain = other.is_file() and not other.is_symlink()
    return is_plain and file.suffix != ".safetensors" and filecmp.cmp(file, other, shallow=False)


def _is_stream(path: Path) -> bool:
    """Such as a pipe, /dev/null, or /dev/stdout even while that leads to a file."""
    return path.exists() and (not path.is_file() or path.parent in _STREAM_FOLDERS)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
