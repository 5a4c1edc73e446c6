"""Opening and decoding: from a path to bytes, text or lines."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

StrPath = str | os.PathLike[str]

MAX_CHARS = 64_000_000  # for one line, CSV field or JSON record
CHUNK_BYTES = 1 << 16

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
PARQUET_MAGIC = b"PAR1\x15"
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or an Office file; unpack it, or export it as CSV or plain text",
    rb"\xd0\xcf\x11\xe0": "an Office file; export it as CSV or plain text",
    rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed with bzip2, xz or zstd; unpack it, or use gzip",
    rb"\x1f\x8b": "gzipped twice; unpack it once",
    rb"(?s).{257}ustar[\0 ][\0 0]": "a tar archive; unpack it and name one of its files",
    rb"%PDF-\d": "a PDF; export it as plain text",
    PARQUET_MAGIC: "a Parquet table; export the column as plain text",
    rb"version https://git-lfs\.github\.com/spec/": "a Git LFS pointer; fetch the real file with `git lfs pull`",
}


class _GzipStream(io.RawIOBase):
    """Turns gzip's three kinds of exception into one that names the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = gzip.GzipFile(path)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._file.readinto(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{self._path} is a truncated or damaged gzip file ({error}); fetch it again") from None

    def close(self) -> None:
        self._file.close()
        super().close()


def open_binary(path: StrPath) -> BinaryIO:
    """Open a file for reading bytes, unpacking it if its content is gzip. Use it in a ``with`` block."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a folder, but a file was expected; name one of the files in it")
    if not path.exists():
        raise FileNotFoundError(f"no such file: {path}; check the path (relative paths start at {Path.cwd()})")
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device, which cannot be read twice; save its content to a file")
    try:
        with path.open("rb") as file:
            gzipped = file.read(2) == b"\x1f\x8b"
    except PermissionError:
        raise ValueError(f"{path} cannot be read: permission denied; check its owner and mode") from None
    return io.BufferedReader(_GzipStream(path)) if gzipped else path.open("rb")


def extension(path: StrPath) -> str:
    """Return the lower-case extension that names the format: ``.csv`` for ``a.CSV.gz``."""
    return Path(re.sub(r"\.(gz|gzip)$", "", Path(path).name.lower())).suffix


def read_lines(path: StrPath, *, encoding: str | None = None, keep_blank: bool = False) -> Iterator[str]:
    """Stream a text file's lines without their endings. Only LF, CRLF and CR end a line.

    ``encoding`` is needed only for files that are not Unicode. With ``keep_blank``, the n-th item is line n.
    """
    for line in _split_lines(path, encoding):
        line = line.lstrip("\ufeff")  # `cat` leaves the marks of the joined files inside
        if keep_blank or line.strip():
            yield line


def _split_lines(path: StrPath, encoding: str | None) -> Iterator[str]:
    parts: list[str] = []  # the unfinished line, joined once so that long lines take linear time
    number, size = 1, 0
    for chunk in read_chunks(path, encoding):
        first, *others = chunk.split("\n")
        parts.append(first)
        size += len(first)
        if size > MAX_CHARS:
            raise ValueError(f"{path}, line {number}: over {MAX_CHARS:,} characters long; split it into shorter lines")
        if others:
            yield "".join(parts)
            yield from others[:-1]
            parts, size, number = others[-1:], len(others[-1]), number + len(others)
    if size:
        yield "".join(parts)


def read_chunks(path: StrPath, encoding: str | None) -> Iterator[str]:
    """Stream a file as pieces of text, with every line ending turned into LF."""
    with open_binary(path) as file:
        head = file.read(4096)
        codec, start = _choose_codec(path, head, encoding)
        decoder = codecs.getincrementaldecoder(codec)()
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        data, line, all_ascii = head[start:], 1, True
        while True:
            try:
                text = newlines.decode(decoder.decode(data, final=not data), final=not data)
            except UnicodeDecodeError as error:
                before = newlines.decode(error.object[: error.start].decode(codec, "replace"), final=True)
                line += before.count("\n")
                cause = _explain(error, codec, all_ascii and before.isascii())
                raise ValueError(f"{path}, line {line}: {cause}") from None
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise ValueError(f"{path}, line {line}: {_NUL}")
            yield text
            if not data:
                return
            line += text.count("\n")
            all_ascii = all_ascii and text.isascii()
            data = file.read(CHUNK_BYTES)


_NUL = (
    "found a NUL byte, so this is a binary file or UTF-16 without a byte-order mark; "
    "save it as UTF-8 text, or pass --encoding utf-16-le or utf-16-be"
)


def _choose_codec(path: StrPath, head: bytes, encoding: str | None) -> tuple[str, int]:
    """Return the codec and the length of the byte-order mark."""
    try:
        "".encode(encoding or "utf-8")  # unlike codecs.lookup, this refuses codecs such as "hex"
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is unknown; use a name such as utf-8, utf-16 or cp1252") from None
    for pattern, kind in _NOT_TEXT.items():
        if re.match(pattern, head):
            raise ValueError(f"{path} is not a text file: it is {kind}")
    for bom, codec in _BOMS.items():
        if head.startswith(bom):
            return codec, len(bom)
    codec = codecs.lookup(encoding or "utf-8").name
    if codec in ("utf-16", "utf-32") or (encoding is None and b"\0" in head):
        for wide in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
            text = head.decode(wide, "replace")
            # Read with the wrong width or byte order, text holds NULs or next to no ASCII.
            if "\0" not in text and 2 * len(re.findall(r"[\t\n\r -~]", text)) > len(text):
                return wide, 0
        if encoding is not None:
            raise ValueError(f"{path} has no byte-order mark; pass --encoding {codec}-le or {codec}-be")
        line = len(head[: head.index(b"\0") + 1].splitlines())
        raise ValueError(f"{path}, line {line}: {_NUL}")
    return codec.removesuffix("-sig"), 0


def _explain(error: UnicodeDecodeError, codec: str, all_ascii: bool) -> str:
    problem = f"byte 0x{error.object[error.start]:02x} is not valid {codec.upper()}"
    if codec != "utf-8":
        return f"{problem}; the file is damaged, or needs another --encoding"
    if not all_ascii:  # cp1252 would garble the UTF-8 that came before
        return (
            f"{problem}, though earlier text is, so the file is cut short or mixes encodings; repair this line "
            '(only if all of it is Windows-1252, pass --encoding cp1252 or encoding="cp1252")'
        )
    return f'{problem}; if the file is Windows-1252, pass --encoding cp1252 (encoding="cp1252" in Python)'
