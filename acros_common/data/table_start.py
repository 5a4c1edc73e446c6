"""A look at the first rows of a table, before it is known whether it has a header."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from acros_common.data import files
from acros_common.data.cells import DELIMITERS, NumberedCells, parse_delimiter, split_rows, trim
from acros_common.data.excel import read_sheet_lines
from acros_common.data.files import NumberedLine
from acros_common.data.formats import BY_EXTENSION, Format

SAMPLE_LINES = 50
TITLE_LINES = 3


@dataclass(frozen=True)
class TableStart:
    """The filled rows among a file's first lines, under the delimiter that gives most of them one width."""

    delimiter: str
    numbered_rows: list[NumberedCells]

    @classmethod
    def of(cls, lines: Iterable[NumberedLine], delimiter: str | None) -> "TableStart":
        """Look at the first of `lines`, under `delimiter` or else each usual one."""
        filled = (line for line in lines if line[1].strip() and not line[1].lower().startswith("sep="))
        sample = list(itertools.islice(filled, SAMPLE_LINES))
        starts = [cls(each, _rows(sample, each)) for each in ([delimiter] if delimiter else DELIMITERS)]
        with_tabs = sum("\t" in text.strip() for _, text in sample)
        if 2 * with_tabs > len(sample):  # Sentences are full of commas, but have no tabs.
            return starts[0]
        return max(starts, key=lambda start: len(start.rows) if start.width > 1 else 0)

    @property
    def width(self) -> int:
        """The number of cells that most rows have."""
        widths = Counter(len(cells) for _, cells in self.numbered_rows)
        return max(widths, key=lambda width: (widths[width], width), default=0)

    @property
    def rows(self) -> list[list[str]]:
        """The rows of that width."""
        width = self.width
        return [cells for _, cells in self.numbered_rows if len(cells) == width]

    @property
    def is_even(self) -> bool:
        """Whether all rows have the same number of cells."""
        return len(self.rows) == len(self.numbered_rows)

    @property
    def filled_columns(self) -> list[int]:
        """The positions, from 0, of the columns that hold anything. A sheet's table need not start in column A."""
        return [position for position, cells in enumerate(zip(*self.rows, strict=True)) if any(cells)]

    def possible_headers(self) -> list[NumberedCells]:
        """Return the first row that is no narrow title, and the one below a title that a blank line sets off."""
        wide = [row for row in self.numbered_rows if len(trim(row[1])) >= min(self.width, 2)]
        after_gaps = [below for above, below in itertools.pairwise(wide) if below[0] > above[0] + 1]
        if len(after_gaps) == 1 and after_gaps[0] in wide[: TITLE_LINES + 1]:
            return [wide[0], after_gaps[0]]
        return wide[:1]

    def rows_below(self, line: int) -> list[list[str]]:
        """Return the rows that start after `line`."""
        return [cells for number, cells in self.numbered_rows if number > line]


def start_of(path: files.StrPath, encoding: str | None, delimiter: str | None) -> TableStart:
    """Return the start of a CSV, TSV or Excel file."""
    lines, delimiter = table_lines(path, encoding, delimiter)
    return TableStart.of(lines, delimiter)


def table_lines(
    path: files.StrPath, encoding: str | None, delimiter: str | None
) -> tuple[Iterator[NumberedLine], str | None]:
    """Return the lines of a CSV, TSV or Excel file, and their delimiter if it is known."""
    if BY_EXTENSION.get(files.extension(path)) is Format.EXCEL:
        return read_sheet_lines(path), ","
    return files.read_numbered_lines(path, encoding), delimiter and parse_delimiter(delimiter)


def _rows(sample: list[NumberedLine], delimiter: str) -> list[NumberedCells]:
    rows = []
    with contextlib.suppress(ValueError):  # It is the wrong delimiter, or the sample ends inside a field.
        for number, cells in split_rows("", sample, delimiter, comment=None, quoted_header=True):
            if any(cells):
                rows.append((number, cells))
    return rows
