"""Streaming the values of a JSON array or of JSON Lines. Both turn up under either extension.

The standard library parses each value. ijson would need no window, but it gives no line numbers, refuses the NaN
that Python writes, and silently turns half of a surrogate pair into another character.
"""

import json
import re
from collections.abc import Iterator

from acros_common.data import files
from acros_common.data.columns import Record

_SPACE = re.compile(r"[ \t\n\ufeff]+")
_DECODER = json.JSONDecoder()
_MARGIN = 16  # a number, literal or escape this near the end of the window may continue beyond it


def read_json_values(path: files.StrPath, encoding: str | None, *, list_rows: bool) -> Iterator[Record]:
    """Yield each top-level value, or each item of a top-level array, with the line on which it starts.

    With `list_rows`, a top-level array of plain values is one row rather than a list of rows.
    """
    window = _Window(path, encoding)
    while window.peek():
        if window.peek() != "[":
            yield window.take_value()
            continue
        window.position += 1
        if list_rows and window.peek() not in "{[]":
            yield window.line, [value for _, value in _take_items(window)]
        else:
            yield from _take_items(window)


class _Window:
    """The part of a file that is being parsed, which holds little more than one value."""

    def __init__(self, path: files.StrPath, encoding: str | None) -> None:
        self.path = path
        self.pieces = files.read_pieces(path, encoding, files.CHUNK_BYTES)
        self.text = ""
        self.position = 0
        self.line = 1

    def peek(self) -> str:
        """Skip white space and return the next character, or "" at the end of the file."""
        while True:
            space = _SPACE.match(self.text, self.position)
            if space:
                self._advance(space.end())
            if self.position < len(self.text) or not self._extend():
                return self.text[self.position : self.position + 1]

    def take_value(self) -> Record:
        """Parse the value that starts at the position, reading on until it is whole."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.position)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated string") or error.pos + _MARGIN > len(self.text)
                if is_cut and self._extend():
                    continue
                near = self.text[max(self.position, error.pos - 20) : error.pos + 20]
                cause = error.msg.removesuffix(" at").removesuffix(" starting")
                raise self.error(f"invalid JSON ({cause} near {near!r}); repair or remove this record") from None
            except RecursionError:
                raise self.error("this JSON is nested too deeply; write one flat object a record") from None
            if end + _MARGIN <= len(self.text) or not self._extend():
                line = self.line
                self._advance(end)
                return line, value

    def error(self, problem: str) -> ValueError:
        """Return the error for a problem on the current line."""
        return ValueError(f"{self.path}, line {self.line}: {problem}")

    def _advance(self, end: int) -> None:
        self.line += self.text.count("\n", self.position, end)
        self.position = end

    def _extend(self) -> bool:
        """Double the unread text, which keeps re-parsing linear. Return False at the end of the file."""
        unread = self.text[self.position :]
        room = files.MAX_CHARS + _MARGIN - len(unread)
        if room < 0:
            raise self.error(f"this record is over {files.MAX_CHARS:,} characters long; split it into shorter ones")
        wanted = min(len(unread) + files.CHUNK_BYTES, room)
        added = []
        for piece in self.pieces:
            added.append(piece)
            wanted -= len(piece)
            if wanted < 0:
                break
        if added:
            self.text = unread + "".join(added)
            self.position = 0
        return bool(added)


def _take_items(window: _Window) -> Iterator[Record]:
    """Yield the items of the array that has just been opened, and close it."""
    following = window.peek()
    while following != "]":
        if not following:
            raise window.error("the JSON array has no closing ']', so the file is cut short; fetch or write it again")
        yield window.take_value()
        following = window.peek()
        if following == ",":
            window.position += 1
            following = window.peek()
        elif following not in ("]", ""):
            raise window.error(f"invalid JSON: expected ',' or ']' but found {following!r}; repair the array")
    window.position += 1
