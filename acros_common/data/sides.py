"""Which two columns of a table are the source and the target, and whether its first row names them."""

import re
from collections.abc import Sequence

from acros_common.data.column_names import is_bare_code, is_plain_name, languages_named
from acros_common.data.columns import Columns, positions_of
from acros_common.data.numbered_columns import chosen_columns, tatoeba_pair_columns
from acros_common.data.table_start import TableStart

SIDES = Columns([("source", "src", "source_text"), ("target", "tgt", "target_text")])
FLAG = "--columns SOURCE TARGET (columns= in Python)"
_SENTENCE = re.compile(r"\S+\s+\S+\s+\S|.*[.!?。！？][\"”]?$")


def sides_of_records(asked: Sequence[str] | None, names: Sequence[str]) -> Columns:
    """Return the two columns to read from records with the keys `names`, or from lists if there are none."""
    if asked is not None:
        required = [(name_for(name, names),) for name in asked]
        return Columns(required, flag=FLAG, positions=positions_of(asked))
    if len(names) == 2 and not SIDES.count_found(names):
        are_languages = all(map(languages_named, names)) and "id" not in names  # It is seldom Indonesian.
        if are_languages or any(map(_is_english, names)):
            return _english_first(names)
    return Columns(SIDES.required, headerless=not names, flag=FLAG)


def sides_of_table(asked: Sequence[str] | None, start: TableStart, name: str) -> Columns:
    """Return the two columns to read from the CSV, TSV or Excel file `name`, which begins with `start`."""
    asked = asked or tatoeba_pair_columns(start)
    candidates = start.possible_headers()
    if asked is not None:
        names = [cell for _, cells in candidates for cell in cells]
        return chosen_columns([name_for(side, names) for side in asked], start, is_header, FLAG)
    for line, cells in candidates:
        names = [cell for cell in cells if cell]  # pandas leaves its index unnamed
        if SIDES.count_found(names) == 2:
            break
        if len(names) > 2 and any(map(_is_english, names)):
            raise ValueError(f"{name}, line {line}: the columns are {', '.join(names)}; choose two with {FLAG}")
        if is_header(names):
            return _english_first(names)
        if _may_be_header(names):
            _check_rows_differ(names, start.rows_below(line), f"{name}, line {line}")
            return _english_first(names)
    else:
        if len(start.filled_columns) == 2 and start.filled_columns != [0, 1]:
            return Columns(SIDES.required, flag=FLAG, positions=start.filled_columns)
    return Columns(SIDES.required, headerless=True, flag=FLAG)


def is_header(cells: Sequence[str]) -> bool:
    """Return whether a row is surely a header: no translation of a word names another language than the word does."""
    names = [cell for cell in cells if cell]
    if len({name.casefold() for name in names}) < max(len(names), 2):
        return False
    if not all(is_plain_name(name) or languages_named(name) for name in names):
        return False
    if _name_one_language(names):
        return False
    return any(map(_is_english, names)) or not any(map(is_bare_code, filter(languages_named, names)))


def name_for(asked: str, names: Sequence[str]) -> str:
    """Return `asked`, or else the one name among `names` that stands for the same language: "en-US" for "en"."""
    if asked.casefold() in (name.casefold() for name in names):
        return asked
    same = [name for name in names if languages_named(name) & languages_named(asked)]
    is_a_variety = bool(re.search("[-_]", asked))  # pt-BR is not pt-PT
    return same[0] if len(same) == 1 and not is_a_variety else asked


def _may_be_header(names: Sequence[str]) -> bool:
    """Return whether a row such as "and, en" or "no, de" is a header in one file and two words in another."""
    if len(names) != 2 or _name_one_language(names) or any(map(_SENTENCE.match, names)):
        return False
    return any(map(_is_english, names)) or all(map(languages_named, names))


def _check_rows_differ(names: Sequence[str], rows: list[list[str]], where: str) -> None:
    """Two names above sentences are a header. Above other words, or in a row such as "and, en", nothing tells."""
    sentences = sum(all(map(_SENTENCE.match, filter(None, row))) for row in rows)
    has_a_word = any(name.isalpha() and name.islower() and not languages_named(name) for name in names)
    if 2 * sentences <= len(rows) or (has_a_word and "en" in names):
        first, second = names
        raise ValueError(
            f"{where}: {first!r} and {second!r} may be a header or the first pair; pass --columns 1 2 if they are a "
            "pair, or the two names, the source's first, if they are a header (columns= in Python)"
        )


def _name_one_language(names: Sequence[str]) -> bool:
    """As "Danish" and "Dänisch" do. Tags such as "en-GB" and "en-US" are no words, so they do not count."""
    words = [name for name in names if not re.search("[-_(]", name)]
    return len(words) == 2 and bool(languages_named(words[0]) & languages_named(words[1]))


def _is_english(name: str) -> bool:
    return "en" in languages_named(name)


def _english_first(names: Sequence[str]) -> Columns:
    if len(names) != 2:
        return Columns(SIDES.required, flag=FLAG)
    ordered = sorted(names, key=lambda name: (not _is_named_source(name), not _is_english(name)))
    return Columns([(name,) for name in ordered], flag=FLAG)


def _is_named_source(name: str) -> bool:
    return bool(re.search(r"(?<![a-z])(source|src)(?![a-z])", name.casefold()))
