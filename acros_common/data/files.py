"""From a path to its format, and to its bytes, its lines of text or its XML elements."""

import codecs
import contextlib
import gzip
import io
import json
import os
import re
import statistics
import zlib
from collections.abc import Iterator
from enum import Enum
from functools import partial
from pathlib import Path
from typing import BinaryIO, TextIO, cast
from xml.etree import ElementTree

StrPath = str | os.PathLike[str]
NumberedLine = tuple[int, str]

MAX_CHARS = 64_000_000  # for one line or CSV field
HEAD_BYTES = 4096  # enough to tell text from other content, and its encoding
START_CHARS = 1 << 16  # enough to tell JSON from a table, and an array from JSON Lines
GZIP_MAGIC = b"\x1f\x8b"
PARQUET_MAGIC = b"PAR1\x15"

_MARKED_CODECS = ("utf-8-sig", "utf-16", "utf-32")  # each reads its own byte-order mark
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or an Office file; unpack it, or save it as .xlsx, CSV or plain text",
    rb"\xd0\xcf\x11\xe0": "an old Office file; save it as .xlsx, CSV or plain text",
    rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed with bzip2, xz or zstd; unpack it, or use gzip",
    GZIP_MAGIC: "gzipped twice; unpack it once",
    rb"(?s).{257}ustar[\0 ][\0 0]": "a tar archive; unpack it and name one of its files",
    rb"%PDF-\d": "a PDF; export it as plain text",
    PARQUET_MAGIC: "a Parquet table; export the column as plain text",
    rb"version https://git-lfs\.github\.com/spec/": "a Git LFS pointer; fetch the real file with `git lfs pull`",
}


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
    for _, line in read_numbered_lines(path, encoding):
        if keep_blank or line.strip():
            yield line


def read_numbered_lines(path: StrPath, encoding: str | None, newline: str | None = None) -> Iterator[NumberedLine]:
    """Stream every line of a text file, without its ending and with its number, from 1. `newline` is `open`'s."""
    with reading_text(path, encoding, newline) as text:
        pieces = iter(partial(text.readline, MAX_CHARS + 1), "")
        for number, piece in enumerate(pieces, 1):
            line = piece.rstrip("\r\n")
            if "\0" in line:
                raise ValueError(
                    f"{path}, line {number}: found a NUL byte, so this is a binary file or UTF-16 without a byte-order "
                    "mark; save it as UTF-8 text, or pass --encoding utf-16-le or utf-16-be"
                )
            if len(line) > MAX_CHARS:
                raise ValueError(
                    f"{path}, line {number}: over {MAX_CHARS:,} characters long; split it into shorter lines"
                )
            yield number, line.lstrip("\ufeff")  # `cat` leaves the marks of the joined files inside


def read_start(path: StrPath, encoding: str | None) -> str:
    """Return enough of a file's text to tell its format, without the white space before it."""
    with reading_text(path, encoding) as text:
        return text.read(START_CHARS).lstrip()


@contextlib.contextmanager
def reading_text(path: StrPath, encoding: str | None, newline: str | None = None) -> Iterator[TextIO]:
    """Open a file as text, and turn a decoding error into one that names the file. `newline` is `open`'s."""
    with reading(path) as file:
        head = file.read(HEAD_BYTES)
        file.seek(0)
        for pattern, kind in _NOT_TEXT.items():
            if re.match(pattern, head):
                raise ValueError(f"{path} is not a text file: it is {kind}")
        codec = _choose_codec(head, encoding)
        try:
            with io.TextIOWrapper(file, codec, newline=newline) as text:
                yield text
        except UnicodeDecodeError as error:
            raise ValueError(
                f"{path}: byte 0x{error.object[error.start]:02x} is not valid {codec.upper()}; if all of the file is "
                'Windows-1252, pass --encoding cp1252 (encoding="cp1252" in Python), or if it is UTF-16, --encoding '
                "utf-16-le or utf-16-be; otherwise it is cut short, mixes encodings or is a binary file"
            ) from None
        except UnicodeError:
            raise ValueError(f"{path} has no byte-order mark; pass --encoding {codec}-le or {codec}-be") from None


def _choose_codec(head: bytes, encoding: str | None) -> str:
    """Return the codec that a byte-order mark names, or else `encoding`, or else the UTF that `head` looks like."""
    try:
        "".encode(encoding or "utf-8")  # unlike codecs.lookup, this refuses codecs such as "hex"
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is unknown; use a name such as utf-8, utf-16 or cp1252") from None
    # Not charset_normalizer: it takes UTF-8 with one stray NUL for Chinese in UTF-16, and fails on a cut character.
    detected = json.detect_encoding(head)
    if detected in _MARKED_CODECS:
        return detected
    # It looks for NULs in four bytes only. Given typical ones, it is not misled by the first character or a stray NUL.
    typical = bytes(statistics.median_high(head[start::4]) for start in range(min(4, len(head))))
    detected = json.detect_encoding(typical)
    if encoding is None:
        return detected
    named = codecs.lookup(encoding).name
    return detected if detected.startswith(named) else named  # "utf-16" leaves the byte order open


class Format(Enum):
    """A format that the readers know. Its value is its name in messages."""

    TEXT = "plain text"
    DELIMITED = "CSV or TSV"
    EXCEL = "an Excel sheet"
    JSON = "JSON"
    PARQUET = "Parquet"
    SRT = "SRT subtitles"
    SUBSTATION = "SubStation subtitles"
    TMX = "a TMX translation memory"
    VTT = "WebVTT subtitles"


SUBTITLES = (Format.SRT, Format.SUBSTATION, Format.VTT)
RECORDS = (Format.JSON, Format.PARQUET, Format.TMX)  # Their values have names, and no header is needed.

BY_EXTENSION = {
    ".csv": Format.DELIMITED,
    ".tsv": Format.DELIMITED,
    ".tab": Format.DELIMITED,
    ".xlsx": Format.EXCEL,
    ".json": Format.JSON,
    ".jsonl": Format.JSON,
    ".ndjson": Format.JSON,
    ".parquet": Format.PARQUET,
    ".srt": Format.SRT,
    ".ass": Format.SUBSTATION,
    ".ssa": Format.SUBSTATION,
    ".tmx": Format.TMX,
    ".vtt": Format.VTT,
}
_BY_START = {
    r"WEBVTT\s": Format.VTT,
    r"\[Script Info\]": Format.SUBSTATION,
    r"(\d+\s*\n)?\d+:\d\d:\d\d[,.]\d+ *--> *\d": Format.SRT,
    r"(<[?!][^>]*>\s*)*<tmx\b": Format.TMX,
    r'(\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*\[?\s*"(\\.|[^"\\\n])*"\s*[,\]]\s*([\[\]"\n]|$)': Format.JSON,
}
CONLLU_START = r"(#.*\n)*1(-\d+)?(\t[^\t\n]+){9}\n"
_MARKUP_BY_START = {
    r"\{\\rtf": "RTF",
    r"(?i)(<!--.*?-->\s*)*<(!doctype html|html|head|body|div|p|table|h[1-6]|meta)[\s>]": "HTML",
    r"<\?xml|<!DOCTYPE|<[\w:-]+\s+[\w:-]+=[\"']|<[\w:-]+>\s*<[\w:-]+[\s>]": "XML",
    r"\d:\d\d:\d\d\.\d+,\d:\d\d:\d\d\.\d+\n|\{\d+\}\{\d+\}": "subtitles other than SRT, WebVTT or SubStation",
    r'(#.*\n|\n)*msgid "': "a gettext catalogue",
    r"(%.*\n|\n)*\\documentclass": "LaTeX",
    CONLLU_START: "CoNLL-U",
}
_MARKUP_EXTENSIONS = (".htm", ".html", ".rtf", ".sgm", ".sgml", ".xhtml", ".xlf", ".xliff", ".xml")


def format_of(path: StrPath, encoding: str | None) -> Format:
    """Return a file's format. Markup that no reader knows is refused, or it would pass for prose."""
    with reading(path) as file:
        if file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC:
            return Format.PARQUET
    named = BY_EXTENSION.get(extension(path))
    if named:
        return named
    start = read_start(path, encoding)
    for pattern, found in _BY_START.items():
        if re.match(pattern, start):
            return found
    markup = _markup_name(path, start)
    if markup:
        raise ValueError(
            f"{path} is {markup}, whose markup would be read as words; export it as plain text, "
            "or pass --delimiter none to read each line as it is"
        )
    return Format.TEXT


def _markup_name(path: StrPath, start: str) -> str | None:
    for pattern, name in _MARKUP_BY_START.items():
        if re.match(pattern, start):
            return name
    suffix = extension(path)
    if suffix in _MARKUP_EXTENSIONS and "</" in start:
        return suffix[1:].upper()
    return None


def read_elements(path: StrPath, tag: str) -> Iterator[ElementTree.Element]:
    """Yield each `tag` element. External entities are never fetched, and expat bounds the expansion of others."""
    found = False
    with reading(path) as file:
        try:
            for _, element in ElementTree.iterparse(file):
                if element.tag.rpartition("}")[2] == tag:  # in any namespace
                    found = True
                    yield element
                    element.clear()
        except ElementTree.ParseError as error:
            raise ValueError(
                f"{path} is not whole XML ({error}); get a fresh copy, or save it in the encoding that it declares"
            ) from error
    if not found:
        raise ValueError(f"{path} has no <{tag}> element; check that it is the data set's own file")
