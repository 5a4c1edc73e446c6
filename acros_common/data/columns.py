"""Matching the columns that a caller wants to the names that a table has."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple


class Row(NamedTuple):
    """The wanted values of one row, and the line on which it starts (in Parquet, its row number), from 1."""

    line: int
    values: tuple[Any, ...]


def _fold(name: object) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


@dataclass(frozen=True)
class Columns:
    """What to take from a table; `read_rows` describes the fields."""

    required: Sequence[Sequence[str]]
    optional: Sequence[Sequence[str]] = ()
    headerless: bool = False
    only_column: bool = False
    flag: str | None = None

    def count_found(self, names: Sequence[object]) -> int:
        """Count the required columns that are among ``names``."""
        folded = {_fold(name) for name in names}
        return sum(any(_fold(alias) in folded for alias in aliases) for aliases in self.required)

    def locate(self, names: Sequence[object], where: str) -> list[int | None]:
        """Return each wanted column's index in ``names``, or None for an absent optional one."""
        wanted = [*self.required, *self.optional]
        found: list[int | None] = []
        for position, aliases in enumerate(wanted):
            index = None
            for alias in aliases:
                hits = [i for i, name in enumerate(names) if _fold(name) == _fold(alias) and i not in found]
                hits = [i for i in hits if names[i] == alias] or hits
                # A header such as "word, word, score" may repeat a name once for each column that accepts it.
                if len(hits) > sum(alias in later for later in wanted[position:]):
                    raise ValueError(f"{where}: {len(hits)} columns are named {alias!r}; rename all but one")
                if hits:
                    index = hits[0]
                    break
            if index is None and position < len(self.required):
                if not (self.only_column and len(names) == 1):
                    raise self.missing(names, where, aliases)
                index = 0
            found.append(index)
        return found

    def missing(self, names: Sequence[object], where: str, aliases: Sequence[str] | None = None) -> ValueError:
        """Build the error for a table that lacks the column ``aliases``, by default the first that it lacks."""
        folded = {_fold(name) for name in names}
        aliases = aliases or next((a for a in self.required if folded.isdisjoint(map(_fold, a))), self.required[0])
        found = ", ".join(reprlib.repr(name) for name in names[:20]) + (", ..." if len(names) > 20 else "")
        remedy = f"choose a column with {self.flag}" if self.flag else "rename the column"
        return ValueError(
            f"{where}: no column is named {' or '.join(map(repr, aliases))} (found {found or 'none'}); "
            f"{remedy}, or add the missing name"
        )

    def by_position(self) -> list[int | None]:
        return [*range(len(self.required)), *[None] * len(self.optional)]


def pick(values: Sequence[Any], indices: Sequence[int | None]) -> tuple[Any, ...]:
    return tuple(None if index is None else values[index] for index in indices)


def select(records: Iterable[tuple[int, Any]], columns: Columns, place: str) -> Iterator[Row]:
    """Take ``columns`` from numbered JSON-like records. In errors, ``place`` comes before the number."""
    names, indices = None, columns.by_position()
    width = len(columns.required)
    for number, record in records:
        if record is None:
            continue
        if isinstance(record, Mapping):
            if not record:
                continue
            if names != (keys := list(record)):
                names, indices = keys, columns.locate(keys, f"{place} {number}")
                if columns.only_column:  # settled once, or a later record's lone "id" would pass for the column
                    only = columns.required if columns.count_found(keys) else [(str(keys[0]),)]
                    columns = replace(columns, required=only, only_column=False)
            yield Row(number, pick(list(record.values()), indices))
        elif isinstance(record, str) and width == 1:
            yield Row(number, pick([record], columns.by_position()))
        elif isinstance(record, (list, tuple)) and columns.headerless and len(record) == width:
            yield Row(number, pick(record, columns.by_position()))
        else:
            keys_wanted = ", ".join(repr(aliases[0]) for aliases in columns.required)
            expected = f"{'a string or ' if width == 1 else ''}an object with {keys_wanted}"
            raise ValueError(f"{place} {number}: found {reprlib.repr(record)}; replace it with {expected}")
