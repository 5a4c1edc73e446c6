"""Which format a file is in, by its first bytes and by its name."""

import re
from enum import Enum

from acros_common.data import files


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
_MARKUP_BY_START = {
    r"\{\\rtf": "RTF",
    r"(?i)(<!--.*?-->\s*)*<(!doctype html|html|head|body|div|p|table|h[1-6]|meta)[\s>]": "HTML",
    r"<\?xml|<!DOCTYPE|<[\w:-]+\s+[\w:-]+=[\"']|<[\w:-]+>\s*<[\w:-]+[\s>]": "XML",
    r"\d:\d\d:\d\d\.\d+,\d:\d\d:\d\d\.\d+\n|\{\d+\}\{\d+\}": "subtitles other than SRT, WebVTT or SubStation",
    r'(#.*\n|\n)*msgid "': "a gettext catalogue",
    r"(%.*\n|\n)*\\documentclass": "LaTeX",
    r"(#.*\n)*1(-\d+)?(\t[^\t\n]+){9}\n": "CoNLL-U",
}
_MARKUP_EXTENSIONS = (".htm", ".html", ".rtf", ".sgm", ".sgml", ".xhtml", ".xlf", ".xliff", ".xml")


def format_of(path: files.StrPath, encoding: str | None) -> Format:
    """Return a file's format. Markup that no reader knows is refused, or it would pass for prose."""
    with files.reading(path) as file:
        if file.read(len(files.PARQUET_MAGIC)) == files.PARQUET_MAGIC:
            return Format.PARQUET
    named = BY_EXTENSION.get(files.extension(path))
    if named:
        return named
    start = files.read_start(path, encoding)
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


def _markup_name(path: files.StrPath, start: str) -> str | None:
    for pattern, name in _MARKUP_BY_START.items():
        if re.match(pattern, start):
            return name
    extension = files.extension(path)
    if extension in _MARKUP_EXTENSIONS and "</" in start:
        return extension[1:].upper()
    return None
