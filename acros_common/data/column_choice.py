"""Which columns hold the text: by the language that a name stands for, by number, or by the table's shape."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from langcodes.registry_parser import parse_registry
from language_data.names import code_to_names
from language_data.population_data import LANGUAGE_SPEAKING_POPULATION

from acros_common.data.cells import TableStart
from acros_common.data.columns import Columns, positions_of
from acros_common.languages import language_code

SIDES = Columns([("source", "src", "source_text"), ("target", "tgt", "target_text")])
FLAG = "--columns SOURCE TARGET (columns= in Python)"
_SENTENCE = re.compile(r"\S+\s+\S+\s+\S|.*[.!?。！？][\"”]?$")

_ID = r"\d+"
_CODE = r"[a-z]{3}(_\w+)?"
_TEXT = r".*"
#: For each export, what its cells hold, and the numbers of the columns with sentences.
_Exports = dict[tuple[str, ...], tuple[str, ...]]

_TATOEBA_PAIRS: _Exports = {
    (_ID, _TEXT, _ID, _TEXT): ("2", "4"),
    (_TEXT, _TEXT, r"CC[- 0].*"): ("1", "2"),
    (_CODE, _CODE, _TEXT, _TEXT): ("3", "4"),
}
_TATOEBA_SENTENCES: _Exports = {
    (_ID, _CODE, _TEXT): ("3",),
    (_ID, _CODE, _TEXT, _TEXT, _TEXT, _TEXT): ("3",),
}

#: Words of a header that name no language.
_PLAIN_WORD = re.compile(
    r"(text|sentence|sent|segment|phrase|word|term|content|column|lang|language|bahasa"
    r"|source|src|original|input|target|tgt|trg|translation|translated|reference|output)s?"
)
_LONGEST_NAME = 40
_MANY_SPEAKERS = 100_000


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


def chosen_columns(
    asked: Sequence[str], start: TableStart, is_header: Callable[[list[str]], bool], flag: str
) -> Columns:
    """Return the columns of a CSV, TSV or Excel file that `asked` names or numbers.

    With numbers, the first row is data, unless `is_header` is sure that it is not.
    """
    by_name = Columns([(name,) for name in asked], flag=flag)
    positions = positions_of(asked)
    if not positions:
        return by_name
    for line, cells in start.possible_headers():
        if _are_named(asked, cells, start.rows_below(line)):
            return by_name
        if is_header(cells) and all(0 <= position < len(cells) for position in positions):
            return Columns([(cells[position],) for position in positions], flag=flag)
    return Columns(by_name.required, flag=flag, positions=positions)


def tatoeba_pair_columns(start: TableStart) -> tuple[str, ...] | None:
    """Return the numbers of the two sentences' columns, if the table is one of Tatoeba's exports of pairs."""
    return _matching_export(start, _TATOEBA_PAIRS)


def tatoeba_sentence_column(start: TableStart) -> str | None:
    """Return the number of the sentences' column, if the table is Tatoeba's export of one language."""
    numbers = _matching_export(start, _TATOEBA_SENTENCES)
    return numbers[0] if numbers and len({row[1] for row in start.rows}) == 1 else None


def _matching_export(start: TableStart, exports: _Exports) -> tuple[str, ...] | None:
    for patterns, numbers in exports.items():
        has_its_shape = start.delimiter == "\t" and start.width == len(patterns)
        if has_its_shape and all(all(map(re.fullmatch, patterns, row)) for row in start.rows):
            return numbers
    return None


def _are_named(asked: Sequence[str], cells: list[str], below: list[list[str]]) -> bool:
    """Return whether the numbers `asked` are names in a header, such as pandas's 0 and 1, rather than a row's ids."""
    if not below or not set(asked) <= set(cells):
        return False
    next_row = dict(zip(cells, below[0], strict=False))
    return not any(next_row.get(name, "").isdecimal() for name in asked)


def languages_named(name: str) -> frozenset[str]:
    """Return the codes of the languages that `name` may stand for. Most names stand for one, or none."""
    words = _telling_words(name)
    if not words or len(name) > _LONGEST_NAME:
        return frozenset()
    is_one_tag = len(words) == 1 or " " not in name
    if is_one_tag and _is_current_code(words[0]):
        return _tagged_language(words)
    return frozenset(_languages_by_name().get(" ".join(words), ()))


def is_plain_name(name: str) -> bool:
    """Return whether `name` has only words such as "text" or "translation"."""
    return bool(_words(name)) and not _telling_words(name)


def is_bare_code(name: str) -> bool:
    """Return whether `name` is so short that it may as well be a word, like "no" or "to"."""
    return len(name) <= 3 and name.isascii()


def _telling_words(name: str) -> list[str]:
    return [word for word in _words(name) if not _PLAIN_WORD.fullmatch(word)]


def _words(name: str) -> list[str]:
    """A detail in brackets and a number at the end are dropped, unless the language is in the brackets."""
    outside, _, inside = name.casefold().partition("(")
    words = re.findall(r"[^\s_-]+", outside.rstrip("0123456789 "))
    if all(map(_PLAIN_WORD.fullmatch, words)):
        words += re.findall(r"[^\s_)-]+", inside)
    return words


def _tagged_language(subtags: list[str]) -> frozenset[str]:
    try:
        code = language_code("-".join(subtags))
    except ValueError:
        return frozenset()
    return frozenset([code.partition("-")[0]])


def _is_current_code(word: str) -> bool:
    """Most three-letter words are some small language's code, so only widely spoken ones count."""
    if not re.fullmatch("[a-z]{2,3}", word):
        return False
    if len(word) == 2:
        return word in _two_letter_codes()
    return language_code(word) in _two_letter_codes() or LANGUAGE_SPEAKING_POPULATION.get(word, 0) >= _MANY_SPEAKERS


@functools.cache
def _two_letter_codes() -> frozenset[str]:
    languages = (entry for entry in parse_registry() if entry.get("Type") == "language")
    return frozenset(entry["Subtag"] for entry in languages if len(entry["Subtag"]) == 2 and "Deprecated" not in entry)


@functools.cache
def _languages_by_name() -> dict[str, set[str]]:
    """Each language's names in all the languages of Unicode's CLDR."""
    by_name = defaultdict(set)
    for code in _two_letter_codes():
        for name in code_to_names(code).values():
            words = _telling_words(name)
            by_name[" ".join(words)].add(code)
    return by_name
