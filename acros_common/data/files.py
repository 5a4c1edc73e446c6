"""From a path to its bytes, or to its lines of text."""

import codecs
import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

StrPath = str | os.PathLike[str]

MAX_CHARS = 64_000_000  # for one line, CSV field or JSON record
HEAD_BYTES = 4096  # enough to tell a file's format and encoding
CHUNK_BYTES = 1 << 16
GZIP_MAGIC = b"\x1f\x8b"
PARQUET_MAGIC = b"PAR1\x15"

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_MARK_BAD_BYTES = "acros_common.mark_bad_bytes"
_ESCAPED_BYTES = range(0xDC00, 0xDD00)  # lone surrogates, which decoded text never holds
_WIDE_CODECS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or an Office file; unpack it, or export it as CSV or plain text",
    rb"\xd0\xcf\x11\xe0": "an Office file; export it as CSV or plain text",
    rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed with bzip2, xz or zstd; unpack it, or use gzip",
    GZIP_MAGIC: "gzipped twice; unpack it once",
    rb"(?s).{257}ustar[\0 ][\0 0]": "a tar archive; unpack it and name one of its files",
    rb"%PDF-\d": "a PDF; export it as plain text",
    PARQUET_MAGIC: "a Parquet table; export the column as plain text",
    rb"version https://git-lfs\.github\.com/spec/": "a Git LFS pointer; fetch the real file with `git lfs pull`",
}
_FOUND_NUL = (
    "found a NUL byte, so this is a binary file or UTF-16 without a byte-order mark; "
    "save it as UTF-8 text, or pass --encoding utf-16-le or utf-16-be"
)


def open_binary(path: StrPath) -> BinaryIO:
    """Open a file for reading bytes, unpacking it if its content is gzip. Use it in a `with` block."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a folder, but a file was expected; name one of the files in it")
    if not path.exists():
        raise FileNotFoundError(f"no such file: {path}; check the path (relative paths start at {Path.cwd()})")
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device, which cannot be read twice; save its content to a file")
    try:
        with path.open("rb") as file:
            magic = file.read(len(GZIP_MAGIC))
    except PermissionError:
        raise ValueError(f"{path} cannot be read: permission denied; check its owner and mode") from None
    # By content, not by name: browsers unpack downloads and keep the ".gz", and caches drop it.
    return cast(BinaryIO, gzip.open(path)) if magic == GZIP_MAGIC else path.open("rb")


@contextlib.contextmanager
def reading(path: StrPath) -> Iterator[BinaryIO]:
    """Open a file as `open_binary` does, and turn gzip's three kinds of exception into one that names the file."""
    with open_binary(path) as file:
        try:
            yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is a truncated or damaged gzip file ({error}); fetch it again") from None


def extension(path: StrPath) -> str:
    """Return the lower-case extension that names the format: ".csv" for "a.CSV.gz"."""
    name = Path(path).name.lower()
    return Path(re.sub(r"\.(gz|gzip)$", "", name)).suffix


def read_lines(path: StrPath, *, encoding: str | None = None, keep_blank: bool = False) -> Iterator[str]:
    """Stream a text file's lines without their endings. Only LF, CRLF and CR end a line.

    `encoding` is needed only for files that are not Unicode. With `keep_blank`, the n-th item is line n.
    """
    for number, piece in enumerate(read_pieces(path, encoding, MAX_CHARS + 1), 1):
        line = piece.removesuffix("\n")
        if len(line) > MAX_CHARS:
            raise ValueError(f"{path}, line {number}: over {MAX_CHARS:,} characters long; split it into shorter lines")
        line = line.lstrip("\ufeff")  # `cat` leaves the marks of the joined files inside
        if keep_blank or line.strip():
            yield line


def read_pieces(path: StrPath, encoding: str | None, size: int) -> Iterator[str]:
    """Stream a file's lines, each ending in LF. A line of more than `size` characters comes in several pieces."""
    with reading(path) as file:
        codec = _start_text(file, path, encoding)
        number = 1
        all_ascii = True
        with io.TextIOWrapper(file, codec, errors=_MARK_BAD_BYTES) as text:
            for piece in iter(partial(text.readline, size), ""):
                if "\0" in piece:
                    raise ValueError(f"{path}, line {number}: {_explain_nul(piece, codec, all_ascii)}")
                yield piece
                if piece[-1] == "\n":
                    number += 1
                all_ascii = all_ascii and piece.isascii()


def _mark_bad_byte(error: UnicodeError) -> tuple[str, int]:
    """Decode a bad byte as a NUL and the byte's escape. An exception would come lines early, as decoding runs ahead."""
    assert isinstance(error, UnicodeDecodeError)
    return "\0" + chr(_ESCAPED_BYTES[error.object[error.start]]), error.end


codecs.register_error(_MARK_BAD_BYTES, _mark_bad_byte)


def _start_text(file: BinaryIO, path: StrPath, encoding: str | None) -> str:
    """Return the file's codec, and leave the file after its byte-order mark."""
    try:
        "".encode(encoding or "utf-8")  # unlike codecs.lookup, this refuses codecs such as "hex"
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is unknown; use a name such as utf-8, utf-16 or cp1252") from None
    head = file.read(HEAD_BYTES)
    for pattern, kind in _NOT_TEXT.items():
        if re.match(pattern, head):
            raise ValueError(f"{path} is not a text file: it is {kind}")
    for mark, codec in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            file.seek(len(mark))
            return codec
    file.seek(0)
    return _unmarked_codec(head, path, encoding)


def _unmarked_codec(head: bytes, path: StrPath, encoding: str | None) -> str:
    codec = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
    needs_byte_order = codec in ("utf-16", "utf-32")
    may_be_wide = encoding is None and b"\0" in head
    if not needs_byte_order and not may_be_wide:
        return codec
    # Not charset_normalizer: it takes UTF-8 with one stray NUL for Chinese in UTF-16, and fails on a cut character.
    for wide in _WIDE_CODECS:
        text = head.decode(wide, "replace")
        ascii_count = len(re.findall(r"[\t\n\r -~]", text))
        # Read with the wrong width or byte order, text holds NULs or next to no ASCII.
        if "\0" not in text and 2 * ascii_count > len(text):
            return wide
    if needs_byte_order:
        raise ValueError(f"{path} has no byte-order mark; pass --encoding {codec}-le or {codec}-be")
    number = len(head[: head.index(b"\0") + 1].splitlines())
    raise ValueError(f"{path}, line {number}: {_FOUND_NUL}")


def _explain_nul(piece: str, codec: str, all_ascii: bool) -> str:
    """Say what the first NUL in `piece` stands for. `all_ascii` is about the pieces before it."""
    before, _, after = piece.partition("\0")
    if not after or ord(after[0]) not in _ESCAPED_BYTES:
        return _FOUND_NUL
    byte = _ESCAPED_BYTES.index(ord(after[0]))
    problem = f"byte 0x{byte:02x} is not valid {codec.upper()}"
    if codec != "utf-8":
        return f"{problem}; the file is damaged, or needs another --encoding"
    if not all_ascii or not before.isascii():  # cp1252 would garble the UTF-8 that came before
        return (
            f"{problem}, though earlier text is, so the file is cut short or mixes encodings; repair this line "
            '(only if all of it is Windows-1252, pass --encoding cp1252 or encoding="cp1252")'
        )
    return f'{problem}; if the file is Windows-1252, pass --encoding cp1252 (encoding="cp1252" in Python)'
