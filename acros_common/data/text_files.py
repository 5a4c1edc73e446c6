"""The texts of one file, whatever its format, and the turns of a chat."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from acros_common.data import files
from acros_common.data.cells import WHOLE_LINES, TableStart, start_of
from acros_common.data.column_choice import chosen_columns, is_header, name_for, tatoeba_sentence_column
from acros_common.data.columns import Columns, Row, positions_of
from acros_common.data.files import RECORDS, SUBTITLES, Format, format_of
from acros_common.data.messages import role_of
from acros_common.data.subtitles import read_cues
from acros_common.data.tables import read_table, table_format, table_layout, table_place

TEXT_COLUMNS = ("text", "sentence", "content", "document")
FLAG = "--text_column (column= in Python)"

CHAT_COLUMNS = ("messages", "conversations", "conversation")
ROLES = ("user", "assistant")
_MACHINERY = ("system", "tool")


class TextRows(NamedTuple):
    """How to read the texts of a source.

    Attributes:
        rows: Starts a pass. Each row's first value is its text, and any second one its id or time.
        place: What comes before a row's number in an error.
        layout: The format and the column, for a person.
    """

    rows: Callable[[], Iterator[Row]]
    place: str
    layout: str


@dataclass(frozen=True)
class TextOptions:
    """What the caller of `read_texts` has chosen."""

    column: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    default_columns: Sequence[str] = TEXT_COLUMNS
    flag: str = FLAG

    @property
    def role(self) -> str | None:
        """The one speaker whose turns are read from a chat, if there is one."""
        names = self.default_columns if self.column is None else [self.column]
        return next((role for role in ROLES if role in names), None)

    def columns(self) -> Columns:
        """Return the column to read from records, or from a table with a header."""
        if self.column is None:
            return Columns([(*self.default_columns, *CHAT_COLUMNS)], only_column=True, flag=self.flag)
        names = (self.column, *CHAT_COLUMNS) if self.role else (self.column,)
        return Columns([names], flag=self.flag, positions=positions_of([self.column]))


def open_text_file(path: Path, options: TextOptions) -> TextRows:
    """Return how to read the texts of the file at `path`."""
    columns = text_column_of(path, options)
    if columns is not None:
        return table_texts(path, columns, options)
    kind = plain_format(path, options)
    if kind in SUBTITLES:
        return subtitle_texts(path, kind, options.encoding)
    return TextRows(partial(_line_rows, path, options.encoding), f"{path}, line", "plain text, a text a line")


def text_column_of(path: Path, options: TextOptions) -> Columns | None:
    """Return the column that holds a table's texts, or None if the file is plain text or subtitles."""
    if options.delimiter == WHOLE_LINES:
        return None
    is_called_a_table = options.column is not None or options.delimiter is not None
    if is_called_a_table:
        kind = table_format(path, options.encoding, options.delimiter)
    else:
        kind = format_of(path, options.encoding)
    if kind in SUBTITLES:
        return None
    if kind in RECORDS:
        return options.columns()
    return _column_of_cells(path, kind, options)


def plain_format(path: Path, options: TextOptions) -> Format:
    """Return the format of a file that has no text column."""
    return Format.TEXT if options.delimiter == WHOLE_LINES else format_of(path, options.encoding)


def table_texts(path: Path, columns: Columns, options: TextOptions) -> TextRows:
    """Return how to read `columns` from the table at `path`."""
    arguments = (path, columns, options.encoding, options.delimiter)
    return TextRows(partial(read_table, *arguments), table_place(*arguments), table_layout(*arguments))


def subtitle_texts(path: Path, kind: Format, encoding: str | None) -> TextRows:
    """Return how to read subtitles: each cue's words, and its time."""
    return TextRows(partial(_cue_rows, path, kind, encoding), f"{path}, cue", f"{kind.value}, a text a cue")


def _column_of_cells(path: Path, kind: Format, options: TextOptions) -> Columns | None:
    start = start_of(path, options.encoding, options.delimiter)
    column = options.column or tatoeba_sentence_column(start)
    if column is not None:
        names = [cell for _, cells in start.possible_headers() for cell in cells]
        return chosen_columns([name_for(column, names)], start, partial(_is_text_header, options), options.flag)
    if kind is Format.TEXT and not _starts_with_header(path, start, options):
        _check_is_no_table(path, start, options)
        return None
    return Columns([options.default_columns], only_column=True, flag=options.flag)


def _is_text_header(options: TextOptions, cells: list[str]) -> bool:
    are_names = all(re.fullmatch(r"[A-Za-z_][\w-]*", cell) for cell in cells if cell)
    has_text_column = Columns([options.default_columns]).count_found(cells) > 0
    return (are_names and has_text_column) or is_header(cells)


def _starts_with_header(path: Path, start: TableStart, options: TextOptions) -> bool:
    """Excel's "Unicode Text" is a table under the name .txt."""
    first_line = files.read_start(path, options.encoding).partition("\n")[0]
    if start.delimiter != "\t" and " " in first_line:  # as in "Text, please"
        return False
    first_rows = [cells for _, cells in start.possible_headers()]
    has_text_column = any(Columns([options.default_columns]).count_found(cells) for cells in first_rows)
    return start.width > 1 and has_text_column and any(_is_text_header(options, cells) for cells in first_rows)


def _check_is_no_table(path: Path, start: TableStart, options: TextOptions) -> None:
    """A tab in every line sets off ids or translations, which must not become part of the sentences."""
    tabbed = [cells for _, cells in start.numbered_rows if sum(map(bool, cells)) > 1]
    has_ids = all(cells[0].isdecimal() for cells in tabbed)
    is_mostly_tabbed = len(tabbed) >= 0.9 * len(start.numbered_rows) and len(tabbed) >= (1 if has_ids else 2)
    if start.delimiter == "\t" and is_mostly_tabbed:
        raise ValueError(
            f"{path} may be a table of {start.width} columns, or texts with tabs in them; choose a column by its "
            f"number with {options.flag}, or pass --delimiter none to read whole lines"
        )


def _line_rows(path: Path, encoding: str | None) -> Iterator[Row]:
    for number, line in files.read_numbered_lines(path, encoding):
        yield Row(number, (line,))


def _cue_rows(path: Path, kind: Format, encoding: str | None) -> Iterator[Row]:
    for number, cue in enumerate(read_cues(path, kind, encoding), 1):
        yield Row(number, (cue.text, cue.start))


def is_chat(value: object) -> bool:
    """Return whether `value` is a list of messages."""
    return isinstance(value, list) and all(isinstance(turn, Mapping) and role_of(turn) for turn in value)


def spoken_texts(chat: Sequence[Mapping[str, object]], role: str | None) -> Iterator[object]:
    """Yield what `role` says, or else what anyone says. System prompts, tool calls and images are left out."""
    for turn in chat:
        is_call = "function_call" in (turn.get("role"), turn.get("from"))
        if is_call or role_of(turn) in _MACHINERY or role not in (None, role_of(turn)):
            continue
        content = turn.get("content", turn.get("value"))
        if isinstance(content, list):
            yield from (part.get("text") if isinstance(part, Mapping) else part for part in content)
        else:
            yield content
