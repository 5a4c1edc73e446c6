"""Finding a CSV or TSV file's header and delimiter from its first lines. What is ambiguous is refused."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from acros_common.data import files
from acros_common.data.cells import DELIMITERS, NO_DELIMITER, is_comment, split_line, split_rows, trim
from acros_common.data.columns import Columns
from acros_common.data.files import NumberedLine

HEAD_LINES = 50  # how far down the header may be


class Header(NamedTuple):
    """How a table begins. Without `names` it has no header, and `line` is its first row."""

    line: int
    delimiter: str
    names: list[str] | None = None
    quoted: bool = False


@dataclass(frozen=True)
class HeaderSearch:
    """The search for `columns` in the file at `path`, under the user's `delimiter` or else each usual one."""

    path: files.StrPath
    columns: Columns
    delimiter: str | None

    @property
    def _delimiters(self) -> Sequence[str]:
        return (self.delimiter,) if self.delimiter else DELIMITERS

    def find_named(self, head: list[NumberedLine], comment: str | None) -> Header | None:
        """Return the first line that names every required column, unless it is plainly a row of data."""
        width = len(self.columns.required)
        for position, (number, text) in enumerate(head):
            if is_comment(text, comment):
                if width == 1:
                    continue
                text = text.lstrip().removeprefix(comment or "")  # "# Word 1<TAB>Word 2<TAB>Score" gives the order
            splits = self._splits(text)
            matches = [delimiter for delimiter, cells in splits.items() if self.columns.count_found(cells) == width]
            if not matches:
                if width == 1 and _is_header_like(max(splits.values(), key=len)):
                    return None  # one name is weak evidence: below another header, "text" is a value
                continue
            delimiter = matches[0]
            names = splits[delimiter]
            above = [line for line in head[:position] if not is_comment(line[1], comment)]
            self._refuse_rows_above(Header(number, delimiter, names), above)
            if len(names) > 1 or not self._starts_with_header(head[position + 1 :]):  # else a title such as "Text"
                return self._header(number, text, delimiter, names)
        return None

    def find_unnamed(self, sample: list[NumberedLine]) -> Header:
        """Settle a table in which no line names the wanted columns: it has a lone column, or no header."""
        number, text = sample[0]
        delimiter, cells = next(iter(self._splits(text).items()))
        if self.columns.headerless:
            if _are_names(cells) and 2 * self.columns.count_found(cells) >= len(self.columns.required):
                raise self.columns.missing(cells, self._where(number))  # a header with a wrong name, not data
            return Header(number, self._headerless_delimiter(sample, len(cells)))
        if self.columns.only_column and len(cells) == 1 and _are_names(cells) and _reads_as_text(sample[1:6]):
            return self._header(number, text, delimiter, cells)
        number, cells = self._likeliest_header(sample) or (number, cells)
        error = self.columns.missing(cells, self._where(number))
        raise ValueError(f"{error} in a header row (for an unusual separator, pass --delimiter)")

    def _where(self, number: int) -> str:
        return f"{self.path}, line {number}"

    def _splits(self, text: str) -> dict[str, list[str]]:
        """Return a line's cells under each delimiter, the most cells first."""
        splits = [(delimiter, split_line(text, delimiter)) for delimiter in self._delimiters]
        return dict(sorted(splits, key=lambda split: -len(split[1])))

    def _header(self, number: int, text: str, delimiter: str, names: list[str]) -> Header:
        if len(names) == 1 and not self.delimiter:  # a lone name shows no delimiter, unless it is padded with one
            unpadded = NO_DELIMITER if files.extension(self.path) == ".csv" else "\t"
            delimiter = next(filter(text.rstrip(" ").endswith, DELIMITERS), unpadded)
        return Header(number, delimiter, names, quoted=text.rstrip().endswith('"'))

    def _refuse_rows_above(self, header: Header, above: list[NumberedLine]) -> None:
        """Rows of the header's shape just above it may be data, which must not be dropped as a title."""
        count = 1 if self.columns.headerless else 3
        widths = [len(split_line(text, header.delimiter)) for number, text in above if number >= header.line - count]
        if widths.count(len(header.names or ())) == count:
            raise ValueError(
                f"{self._where(header.line)}: this looks like the header, but the lines above it look like rows; "
                "put the header first, or leave a blank line between a title and the header"
            )

    def _starts_with_header(self, lines: list[NumberedLine]) -> bool:
        """Return whether the first of `lines` has several names, and a wanted one among them."""
        for cells in _plain_splits(lines):
            filled = list(filter(None, cells))
            if _is_header_like(filled) and self.columns.count_found(filled):
                return True
        return False

    def _likeliest_header(self, sample: list[NumberedLine]) -> tuple[int, list[str]] | None:
        """Return the line to show in an error, which a title may precede."""
        for number, text in sample:
            for delimiter in self._delimiters:
                cells = split_line(text, delimiter)
                if _is_header_like(cells):
                    return number, cells
        return None

    def _headerless_delimiter(self, sample: list[NumberedLine], found: int) -> str:
        """Return the delimiter that gives the most rows of the wanted width. The first line has `found` cells."""
        number, first_line = sample[0]
        width = len(self.columns.required)
        extension = files.extension(self.path)
        if self.delimiter or "\t" in first_line:
            return self.delimiter or "\t"
        if width == 1:
            return "," if extension == ".csv" else "\t"
        if extension == ".tsv" and any("\t" in text for _, text in sample):
            return "\t"
        counts = {delimiter: self._count_fitting(sample, delimiter) for delimiter in DELIMITERS}
        most = max(counts.values())
        if most == 0:
            names = ", ".join(aliases[0] for aliases in self.columns.required)
            raise ValueError(
                f"{self._where(number)}: expected {width} columns ({names}) but found {found}; "
                "add a header row with these names, or pass --delimiter"
            )
        best, *tied = [delimiter for delimiter in DELIMITERS if counts[delimiter] == most]
        if tied:
            raise ValueError(
                f"{self._where(number)}: both {best!r} and {tied[0]!r} give {width} columns; choose with --delimiter"
            )
        return best

    def _count_fitting(self, sample: list[NumberedLine], delimiter: str) -> int:
        """Count rows rather than lines, since a quoted first field may run over several."""
        count = 0
        with contextlib.suppress(ValueError):  # the wrong delimiter, or the sample ends inside a field
            for _, cells in split_rows(self.path, sample, delimiter, comment=None, quoted_header=False):
                count += len(trim(cells)) == len(self.columns.required)
        return count


def _are_names(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[A-Za-z_][\w-]{0,39}", cell) for cell in cells if cell)


def _is_header_like(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and _are_names(cells)


def _plain_splits(lines: list[NumberedLine]) -> list[list[str]]:
    """Return the first line's cells under each usual delimiter. Spaces stay, so that "Yes, sir" is not two names."""
    if not lines:
        return []
    _, text = lines[0]
    return [trim(text.split(delimiter)) for delimiter in DELIMITERS]


def _reads_as_text(lines: list[NumberedLine]) -> bool:
    """Return whether the lines below a lone name are text, rather than ids or a titled table's real header."""
    if any(map(_is_header_like, _plain_splits(lines))):
        return False
    characters = "".join(text for _, text in lines)
    return not lines or any(map(str.isalpha, characters))
