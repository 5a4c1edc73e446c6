"""CSV, TSV and Excel: finding the header and the delimiter, and streaming the rows. What is ambiguous is refused."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from acros_common.data import files
from acros_common.data.cells import (
    DELIMITERS,
    NO_DELIMITER,
    NumberedCells,
    TableStart,
    is_comment,
    parse_delimiter,
    split_line,
    split_rows,
    table_lines,
    trim,
)
from acros_common.data.columns import Columns, Row, pick
from acros_common.data.files import NumberedLine

HEAD_LINES = 50  # how far down the header may be
_ALL_CELLS_QUOTED = re.compile(r'(?: *"[^\t]*" *\t)+ *"[^\t]*" *')

_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)  # Excel's own convention
_CONTENT = re.compile(r"[^\s,;|]")


class Header(NamedTuple):
    """How a table begins. Without `names` it has no header, and `line` is its first row."""

    line: int
    delimiter: str
    names: list[str] | None = None
    quoted: bool = False
    width: int | None = None  # of a table whose columns were chosen by number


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
            below = head[position + 1 :]
            if len(names) == 1 and self._starts_with_header(below):  # a title such as "Text"
                continue
            header = self._header(number, text, delimiter, names)
            if self._may_be_data(header, above, below):
                self._check_is_value(header, above)
                return None
            return header
        return None

    def find_numbered(self, head: list[NumberedLine]) -> Header | None:
        """Settle a table whose columns were chosen by number: all its rows are data."""
        if not head:
            return None
        start = TableStart.of(head, self.delimiter)
        is_one_column = start.width == 1 or (list(self.columns.positions) == [0] and not start.is_even)
        number, text = head[0]
        if is_one_column:
            self.columns.check_width(1, self._where(number))
            return Header(number, self._header(number, text, start.delimiter, [text]).delimiter, width=1)
        self.columns.check_width(start.width, self._where(number))
        number, _ = start.possible_headers()[0]
        return Header(number, start.delimiter, quoted=_is_all_quoted(head), width=start.width)

    def find_unnamed(self, sample: list[NumberedLine]) -> Header:
        """Settle a table in which no line names the wanted columns: it has a lone column, or no header."""
        number, text = sample[0]
        delimiter, cells = next(iter(self._splits(text).items()))
        if self.columns.headerless:
            if _are_names(cells) and 2 * self.columns.count_found(cells) >= len(self.columns.required):
                raise self.columns.missing(cells, self._where(number))  # a header with a wrong name, not data
            return Header(number, self._headerless_delimiter(sample, len(cells)), quoted=_is_all_quoted(sample))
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

    def _may_be_data(self, header: Header, above: list[NumberedLine], below: list[NumberedLine]) -> bool:
        """Return whether a line with the wanted names may be a row, since those above it have its shape."""
        names = header.names or []
        splits = [(number, split_line(text, header.delimiter)) for number, text in above if not is_comment(text, "#")]
        alike = [(number, cells) for number, cells in splits if len(cells) == len(names)]
        if not alike:
            return False
        last_line, last_cells = alike[-1]
        is_double_spaced = bool(below) and below[0][0] > header.line + 1 and len(alike) > 1
        if last_line < header.line - 1 and not is_double_spaced:
            return False  # A blank line sets a title off.
        if self.columns.headerless:
            return True
        if not self.columns.only_column:  # The caller has asked for this very name.
            return len(alike) > 2
        is_under_a_title = len(alike) == 1 and not _are_names(last_cells)
        return not (is_under_a_title and _are_names(names) and "".join(names).islower())

    def _check_is_value(self, header: Header, above: list[NumberedLine]) -> None:
        """Refuse a `header` that may be data, unless it is a value well below a lone column's own name."""
        first_cells = split_line(above[0][1], header.delimiter)
        if self.columns.only_column and len(above) > 1 and len(first_cells) == 1 and _are_names(first_cells):
            return
        other_way = f"; if it is a row, choose by number with {self.columns.flag}" if self.columns.flag else ""
        raise ValueError(
            f"{self._where(header.line)}: this looks like the header, but the lines above it look like rows; "
            f"if it is the header, put it first or leave a blank line above it{other_way}"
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
                f"add a header row with these names, or pass {self.columns.flag or '--delimiter'}"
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


def _is_all_quoted(sample: list[NumberedLine]) -> bool:
    """Two sentences may both be speech, but more cells, all in quotes, show that a spreadsheet added them."""
    rows = [text for _, text in sample if "\t" in text]
    cells = sum(row.count("\t") + 1 for row in rows)
    return cells > 2 and all(map(_ALL_CELLS_QUOTED.fullmatch, rows))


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


def read_delimited(
    path: files.StrPath, columns: Columns, encoding: str | None, delimiter: str | None, comment: str | None
) -> Iterator[Row]:
    """Stream `columns` from a CSV, TSV or Excel file. `read_rows` describes the arguments."""
    header, body = find_header(path, columns, encoding, delimiter, comment)
    if header is not None:
        rows = split_rows(path, body, header.delimiter, comment, header.quoted)
        yield from _pick_columns(path, rows, columns, header)


def find_header(
    path: files.StrPath, columns: Columns, encoding: str | None, delimiter: str | None, comment: str | None
) -> tuple[Header | None, Iterator[NumberedLine]]:
    """Return how a table begins, or None if it is empty, and the lines of its rows."""
    numbered, delimiter = table_lines(path, encoding, delimiter)
    lines = itertools.dropwhile(lambda line: not line[1].strip(), numbered)
    head = list(itertools.islice(lines, HEAD_LINES + 1))
    if not head:
        return None, lines
    number, top = head[0]
    if top.startswith("```"):
        raise ValueError(f"{path}, line {number}: the table is inside a Markdown fence; remove the ``` lines")
    hint = _SEPARATOR_HINT.fullmatch(top)
    if hint:
        delimiter = delimiter or parse_delimiter(hint[1])
        del head[0]

    search = HeaderSearch(path, columns, delimiter)
    filled = [line for line in head if _CONTENT.search(line[1])]
    header = search.find_numbered(filled) if columns.positions else search.find_named(filled, comment)
    if header is None:
        sample = [line for line in filled if not is_comment(line[1], comment)]
        if not sample:  # nothing but comments so far: look further down
            head = sample = _next_row(lines, comment)
        if not sample:
            return None, lines
        header = search.find_named(sample[:1], None) or search.find_unnamed(sample)

    first_row = header.line if header.names is None else header.line + 1
    return header, itertools.chain([line for line in head if line[0] >= first_row], lines)


def _next_row(lines: Iterator[NumberedLine], comment: str | None) -> list[NumberedLine]:
    """Return the next line that is neither blank nor a comment, in a list that is empty if there is none."""
    for number, text in lines:
        if text.strip() and not is_comment(text, comment):
            return [(number, text)]
    return []


def _pick_columns(
    path: files.StrPath, rows: Iterator[NumberedCells], columns: Columns, header: Header
) -> Iterator[Row]:
    if header.names is None:
        indices = columns.by_position()
        width = header.width or len(columns.required)
        basis = "the rows above have" if header.width else "a table without a header needs"
    else:
        indices = columns.indices_in(header.names, f"{path}, line {header.line}")
        width = len(header.names)
        basis = f"the header on line {header.line} has"
    for number, cells in rows:
        used = trim(cells)
        is_empty_row = not used and (width == 1 or len(cells) > 1)  # A blank line is one only in a table of one column.
        if is_empty_row and columns.keep_blank:
            yield Row(number, (None,) * len(indices))
        if not used or (width > 1 and used == header.names):  # joined files repeat their header
            continue
        if len(used) > width or len(cells) < width:
            raise ValueError(
                f"{path}, line {number}: {len(used)} field(s) separated by {header.delimiter!r}, but {basis} {width}; "
                f"{_remedy(columns, header)}"
            )
        yield Row(number, pick(cells, indices))


def _remedy(columns: Columns, header: Header) -> str:
    repair = "remove tabs and line breaks from the text" if header.delimiter == "\t" else "quote the text"
    remedy = f"complete the row, {repair}, or pass --delimiter"
    if header.names is None and columns.flag and not columns.positions:
        return f"choose columns by number with {columns.flag}; or {remedy}"
    return remedy
