"""Streaming the values of a JSON array or of JSON Lines. Both turn up under either extension."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from acros_common.data import files

_SPACE = re.compile(r"[ \t\n\ufeff]*")
_DECODER = json.JSONDecoder()
_MARGIN = 16  # a number, literal or escape this near the end of the buffer may continue in the next chunk


class _Scanner:
    """A window on the file that holds little more than one value."""

    def __init__(self, path: files.StrPath, encoding: str | None) -> None:
        self.path, self.chunks = path, files.read_chunks(path, encoding)
        self.text, self.start, self.line = "", 0, 1

    def error(self, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.line}: {problem}")

    def advance(self, end: int) -> None:
        self.line += self.text.count("\n", self.start, end)
        self.start = end

    def extend(self) -> bool:
        """Double the unread text, which keeps re-parsing linear. Return False at the end of the file."""
        parts, added = [self.text[self.start :]], 0
        for chunk in self.chunks:
            parts.append(chunk)
            added += len(chunk)
            if added > min(len(parts[0]), files.MAX_CHARS + _MARGIN - len(parts[0])):
                break
        if added:
            self.text, self.start = "".join(parts), 0
        return added > 0

    def peek(self) -> str:
        """Skip white space and return the next character, or "" at the end of the file."""
        while True:
            if space := _SPACE.match(self.text, self.start):
                self.advance(space.end())
            if self.start < len(self.text) or not self.extend():
                return self.text[self.start : self.start + 1]

    def take(self, character: str) -> bool:
        if found := self.peek() == character:
            self.start += 1
        return found

    def value(self) -> tuple[int, Any]:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.start)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated string") or error.pos + _MARGIN > len(self.text)
                if not (cut and self._read_on()):
                    near = self.text[max(self.start, error.pos - 20) : error.pos + 20]
                    cause = error.msg.removesuffix(" at").removesuffix(" starting")
                    raise self.error(f"invalid JSON ({cause} near {near!r}); repair or remove this record") from None
            except RecursionError:
                raise self.error("this JSON is nested too deeply; write one flat object a record") from None
            else:
                if end + _MARGIN <= len(self.text) or not self._read_on():
                    line = self.line
                    self.advance(end)
                    return line, value

    def _read_on(self) -> bool:
        if len(self.text) - self.start > files.MAX_CHARS + _MARGIN:
            raise self.error(f"this record is over {files.MAX_CHARS:,} characters long; split it into shorter ones")
        return self.extend()


def read_json_values(path: files.StrPath, encoding: str | None, *, list_rows: bool) -> Iterator[tuple[int, Any]]:
    """Yield ``(line, value)`` for each top-level value, or for each item of a top-level array.

    With ``list_rows``, a top-level array of plain values is one row rather than a list of rows.
    """
    scanner = _Scanner(path, encoding)
    while scanner.peek():
        if not scanner.take("["):
            yield scanner.value()
        elif list_rows and scanner.peek() not in "{[]":
            yield scanner.line, [value for _, value in _items(scanner)]
        else:
            yield from _items(scanner)


def _items(scanner: _Scanner) -> Iterator[tuple[int, Any]]:
    while not scanner.take("]"):
        if not scanner.peek():
            raise scanner.error("the JSON array has no closing ']', so the file is cut short; fetch or write it again")
        yield scanner.value()
        if not scanner.take(",") and scanner.peek() not in ("]", ""):
            raise scanner.error(f"invalid JSON: expected ',' or ']' but found {scanner.peek()!r}; repair the array")
