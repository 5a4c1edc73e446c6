"""The cells of a CSV, TSV or Excel file, and a look at its first rows before its header is known."""

import contextlib
import csv
import datetime
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from acros_common.data import files
from acros_common.data.files import BY_EXTENSION, Format, NumberedLine
from acros_common.extras import require

NumberedCells = tuple[int, list[str]]

DELIMITERS = ("\t", ",", ";", "|")
NO_DELIMITER = "\x1f"  # for one-column tables, whose commas belong to the text
WHOLE_LINES = "none"  # the `delimiter` under which a file of texts is read line by line, whatever it looks like
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}

SAMPLE_LINES = 50
TITLE_LINES = 3


def parse_delimiter(delimiter: str) -> str:
    """Return the character that `delimiter` is or names. A tab is hard to type in a shell."""
    character = _DELIMITER_NAMES.get(delimiter.lower(), delimiter)
    if len(character) != 1 or character in '"\r\n\0':
        raise ValueError(f"delimiter={delimiter!r}; use one character, or tab, comma, semicolon, pipe or space")
    return character


def trim(cells: list[str]) -> list[str]:
    """Return a row without the empty cells with which spreadsheets pad it."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def is_comment(text: str, comment: str | None) -> bool:
    """Return whether a line starts with the prefix `comment`, if there is one."""
    return bool(comment and text.lstrip().startswith(comment))


def split_line(text: str, delimiter: str) -> list[str]:
    """Split one line leniently, to see what it would be under `delimiter`."""
    if delimiter == "\t":
        return trim(split_tabs(text, quoted=True))
    cells = next(_csv_reader([text], delimiter, strict=False), [])
    return trim([cell.strip() for cell in cells])


def split_tabs(text: str, quoted: bool) -> list[str]:
    """Return a TSV line's stripped cells. Unless the table is known to be `quoted`, a sentence keeps its quotes."""
    return [_unquote(cell.strip(), quoted) for cell in text.split("\t")]


def split_rows(
    path: files.StrPath, lines: Iterable[NumberedLine], delimiter: str, comment: str | None, quoted_header: bool
) -> Iterator[NumberedCells]:
    """Yield each row's first line number and its stripped cells."""
    if delimiter != "\t":
        return _split_csv(path, lines, delimiter, comment)
    return ((number, split_tabs(text, quoted_header)) for number, text in lines if not is_comment(text, comment))


def _split_csv(
    path: files.StrPath, lines: Iterable[NumberedLine], delimiter: str, comment: str | None
) -> Iterator[NumberedCells]:
    start = 0  # the line on which the current row began; 0 between rows

    def feed() -> Iterator[str]:
        nonlocal start
        for number, text in lines:
            if start or not is_comment(text, comment):  # inside a quoted field, "#" is text
                start = start or number
                yield text + "\n"

    try:
        for cells in _csv_reader(feed(), delimiter, strict=True):
            yield start, [cell.strip() for cell in cells]
            start = 0
    except csv.Error as error:
        cause = str(error).replace(f"'{NO_DELIMITER}'", "end of line")
        raise ValueError(
            f"{path}, line {start}: a quoted field does not close properly ({cause}); put the whole field in quotes "
            'and double the quotes inside it (""), or save the table as TSV'
        ) from None


def _csv_reader(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    # The limit is process-wide and 128 kB by default, which real documents exceed. It is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_CHARS))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _unquote(cell: str, quoted: bool) -> str:
    """Undo the quoting that Excel and pandas apply to a TSV cell."""
    if not re.fullmatch(r'".*"', cell):
        return cell
    inner = cell[1:-1]
    has_lone_quote = '"' in inner.replace('""', "")
    is_escaped = quoted or '""' in inner
    if has_lone_quote or not is_escaped:
        return cell
    return inner.replace('""', '"').strip()


def read_sheet_lines(path: files.StrPath) -> Iterator[NumberedLine]:
    """Yield each row of a workbook's one filled, visible sheet, with its number. A formula gives its saved value."""
    calamine = require("python_calamine", "excel")
    with files.reading(path) as file:
        try:
            workbook = calamine.load_workbook(file)
            visible = [
                workbook.get_sheet_by_name(sheet.name)
                for sheet in workbook.sheets_metadata
                if sheet.visible == calamine.SheetVisibleEnum.Visible
            ]
        except calamine.CalamineError as error:
            raise ValueError(
                f"{path} is damaged, encrypted, too large or not an .xlsx file ({error}); save the table's own cells "
                "in a new workbook, or as CSV"
            ) from None
    filled = [sheet for sheet in visible if sheet.height and any(map(_sheet_line, sheet.iter_rows()))]
    if len(filled) > 1:
        titles = ", ".join(repr(sheet.name) for sheet in filled)
        raise ValueError(f"{path} has data in several sheets ({titles}); save the one to read in its own file")
    for sheet in filled:
        yield from enumerate(map(_sheet_line, sheet.to_python(skip_empty_area=False)), 1)


def _sheet_line(values: Sequence[object]) -> str:
    cells = list(map(_cell_text, values))
    if not any(map(str.strip, cells)):
        return ""
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def _cell_text(value: object) -> str:
    """Return a value as Excel shows it by default, but with dates in ISO 8601."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15G}"  # Excel's precision
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return re.sub(r"\r\n?", "\n", str(value))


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
