"""An Excel sheet as lines of CSV, so that both follow the same rules."""

import csv
import datetime
import io
import re
from collections.abc import Iterator, Sequence

from acros_common.data import files
from acros_common.data.files import NumberedLine
from acros_common.extras import require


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
            raise ValueError(f"{path} is damaged, encrypted or not an .xlsx file ({error}); save it again") from None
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
