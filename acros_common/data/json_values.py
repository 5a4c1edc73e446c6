"""Streaming JSON Lines, a JSON array, or values one after another. Each turns up under either extension."""

import itertools
import json
import re
from collections.abc import Iterator

import ijson

from acros_common.data import files
from acros_common.data.columns import Record

Event = tuple[str, object]  # ijson's kind and value

CHUNK_CHARS = 1 << 16
MAX_DEPTH = 1000  # ijson's memory grows with the square of the depth
_ARRAY = re.compile(r"\[")
_ARRAY_OF_ROWS = re.compile(r"\[\s*[\[\]{]")
_FIRST_HALF_ALONE = re.compile(r"\\ud[89ab]..([^\\]|\\[^u]|\\u[^d]|\\ud[^c-f])", re.IGNORECASE)
_PAIR_CHARS = len(r"\ud83d\ude00")


def read_json_values(path: files.StrPath, encoding: str | None, *, list_rows: bool) -> Iterator[Record]:
    """Yield each value of JSON Lines with its line's number, or each item of other JSON with its own number.

    With `list_rows`, a top-level array of plain values is one row rather than a list of rows.
    """
    if is_json_lines(path, encoding, list_rows=list_rows):
        return read_json_lines(path, encoding)
    return _read_items(path, encoding, _is_array(path, encoding, list_rows))


def is_json_lines(path: files.StrPath, encoding: str | None, *, list_rows: bool) -> bool:
    """Return whether a JSON file's first line is one whole record. `list_rows` is as in `read_json_values`."""
    if _is_array(path, encoding, list_rows):
        return False
    first_line = next(files.read_lines(path, encoding=encoding), "null")  # an empty file is JSON Lines
    try:
        json.loads(first_line)
    except (ValueError, RecursionError):
        return False
    return True


def has_a_list_a_line(path: files.StrPath, encoding: str | None) -> bool:
    """Return whether a JSON file starts with a whole array on one line, and has more lines."""
    try:
        lines = list(itertools.islice(filter(str.strip, files.read_lines(path, encoding=encoding)), 2))
        return len(lines) == 2 and isinstance(json.loads(lines[0]), list)
    except (ValueError, RecursionError):
        return False


def _is_array(path: files.StrPath, encoding: str | None, list_rows: bool) -> bool:
    opening = _ARRAY_OF_ROWS if list_rows else _ARRAY
    return bool(opening.match(files.read_start(path, encoding)))


def read_json_lines(path: files.StrPath, encoding: str | None) -> Iterator[Record]:
    """Yield the value on each non-blank line, with the line's number."""
    for number, line in files.read_numbered_lines(path, encoding):
        if not line.strip():
            continue
        try:
            yield number, json.loads(line)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = str(error).replace("line 1 ", "")
            raise ValueError(f"{path}, line {number}: invalid JSON ({cause}); write one whole record a line") from None


def _read_items(path: files.StrPath, encoding: str | None, is_array: bool) -> Iterator[Record]:
    source = ijson.from_iter(_utf8_chunks(path, encoding))
    events = ijson.basic_parse(source, multiple_values=True, use_float=True)
    items = ijson.items(ijson.parse(_check_nesting(events, is_array)), "item" if is_array else "")
    number = 0
    try:
        for number, item in enumerate(items, 1):
            yield number, item
    except (ijson.JSONError, UnicodeDecodeError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(
            f"{path}, item {number + 1}: invalid JSON ({cause}); repair the file if it is damaged or cut short, "
            "or save it as JSON Lines if it holds NaN, Infinity or an integer beyond 64 bits"
        ) from None


def _check_nesting(events: Iterator[Event], is_array: bool) -> Iterator[Event]:
    """Refuse endless nesting, and a value after an array, which ijson would skip in silence."""
    depth = 0
    for kind, value in events:
        if is_array and depth == 0 and kind != "start_array":
            raise ijson.JSONError("a value follows the array")
        if kind in ("start_array", "start_map"):
            depth += 1
        elif kind in ("end_array", "end_map"):
            depth -= 1
        if depth > MAX_DEPTH:
            raise ijson.JSONError("nested too deeply")
        yield kind, value


def _utf8_chunks(path: files.StrPath, encoding: str | None) -> Iterator[bytes]:
    """Yield the text as ijson takes it. A long string comes in one piece, or ijson scans it again for each chunk."""
    held: list[str] = []
    is_in_string = False
    string_chars = 0
    for chunk, plain in _chunks(path, encoding):
        held.append(chunk)
        quotes = plain.count('"')
        if is_in_string:
            string_chars += plain.index('"') if quotes else len(plain)
            if string_chars > files.MAX_CHARS:
                raise ValueError(
                    f"{path}: a string is over {files.MAX_CHARS:,} characters long; split it into shorter texts"
                )
        if quotes:
            is_in_string ^= quotes % 2 == 1
            string_chars = len(plain) - plain.rindex('"') - 1
        if quotes or not is_in_string:
            yield "".join(held).encode()
            held.clear()
    yield "".join(held).encode() + b"\n"  # or ijson overlooks a last string that never closes


def _chunks(path: files.StrPath, encoding: str | None) -> Iterator[tuple[str, str]]:
    """Yield each chunk, and a copy in which every quote opens or closes a string.

    Half of a surrogate pair is refused, since ijson turns it into another character.
    """
    plain = ""
    with files.reading_text(path, encoding) as text:
        for chunk in iter(lambda: text.read(CHUNK_CHARS), ""):
            plain = plain[-_PAIR_CHARS:] + chunk
            plain = plain.replace("\\\\", "//").replace('\\"', "//")  # an escaped backslash starts no escape
            half = _FIRST_HALF_ALONE.search(plain)
            if half:
                raise ValueError(f"{path}: {half[0][:6]} is half of a character; remove it")
            yield chunk, plain[-len(chunk) :]
