"""TMX translation memories, as a table with a column for each language."""

import html
import itertools
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from acros_common.data.column_choice import languages_named
from acros_common.data.columns import Record
from acros_common.data.files import StrPath, read_elements
from acros_common.languages import language_code

TagSets = Counter[tuple[str, ...]]  # how many units have each set of language tags

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CODES = ("bpt", "ept", "it", "ph", "ut")  # They hold the original document's markup.
_BREAK_TYPE = re.compile(r"(x-)?([lpc]b|br|tab|nbsp|.*(break|newline|return))", re.IGNORECASE)
_BREAK_MARKUP = re.compile(
    r"""
    </?([\w-]+:)?(br|cr|lb|tab|(line-?)?break|p|div|li|t[dhr]|h[1-6])[\s/>]   # HTML, Word and OpenDocument
    | \\(line|par|tab|[nrt])\b                                                # RTF and string literals
    | \A\s+\Z
    """,
    re.IGNORECASE | re.VERBOSE,
)
_NOTHING, _BREAK = "\0", "\1"  # They stand for codes, as XML can hold neither.
_AROUND_CODES = re.compile("(?<! ) *[\0\1][\0\1 ]*")


def read_tmx(path: StrPath, asked: Sequence[str]) -> Iterator[Record]:
    """Yield each unit's number and its text in every language of the file, or None where it has none.

    Tags of one language, such as "en" and "en-US", share a column, unless a unit holds two of them. Two varieties,
    such as "pt-BR" and "pt-PT", share one only if their language, "pt", is among the columns `asked`.
    """
    tag_sets = TagSets(tuple(dict.fromkeys(map(_tag, _variants(unit)))) for unit in read_elements(path, "tu"))
    column_of = _columns_by_tag(tag_sets, asked)
    _warn_of_other_tags(path, tag_sets, column_of, asked)
    for number, unit in enumerate(read_elements(path, "tu"), 1):
        texts: dict[str, list[str]] = {column: [] for column in column_of.values()}
        for variant in _variants(unit):
            texts[column_of[_tag(variant)]].append(_segment_text(variant.find("{*}seg")))
        for row in itertools.zip_longest(*texts.values()):  # A second translation makes a row of its own.
            yield number, dict(zip(texts, row, strict=True))


def _variants(unit: Element) -> Iterator[Element]:
    return unit.iterfind("{*}tuv")


def _tag(variant: Element) -> str:
    tag = variant.get(_XML_LANG, variant.get("lang", ""))  # TMX 1.1 has no xml: prefix.
    return tag.strip().lower().replace("_", "-")


def _variety(tag: str) -> str:
    try:
        return language_code(tag)
    except ValueError:
        return tag


def _language(tag: str) -> str:
    return _variety(tag.partition("-")[0])


def _columns_by_tag(tag_sets: TagSets, asked: Sequence[str]) -> dict[str, str]:
    """Return the name of each tag's column, which is the one `asked` if that stands for it."""
    by_language = defaultdict(list)
    for tag in dict.fromkeys(itertools.chain.from_iterable(tag_sets)):
        by_language[_language(tag)].append(tag)
    column_of: dict[str, str] = {}
    for language, tags in by_language.items():
        as_language = [name for name in asked if not re.search("[-_]", name) and language in languages_named(name)]
        as_tag = [name for name in asked if name.lower().replace("_", "-") in tags]
        are_apart = any(len(set(tags).intersection(tag_set)) > 1 for tag_set in tag_sets)
        varieties = {_variety(tag) for tag in tags if "-" in tag}
        if are_apart or (len(varieties) > 1 and not as_language):
            column_of |= {tag: tag for tag in tags}
        else:
            column_of |= dict.fromkeys(tags, [*as_language, *as_tag, *tags][0])
    return column_of


def _warn_of_other_tags(path: StrPath, tag_sets: TagSets, column_of: dict[str, str], asked: Sequence[str]) -> None:
    """Name the tags under which units hold a language that is `asked`, outside its column."""
    for name in asked:
        column = name.lower().replace("_", "-")
        if column not in column_of.values():
            continue
        others: set[str] = set()
        units = 0
        for tag_set, count in tag_sets.items():
            alike = [tag for tag in tag_set if _language(tag) == _language(column)]
            if alike and column not in map(column_of.get, alike):
                others.update(alike)
                units += count
        if units:
            warnings.warn(
                f"{path}: {units:,} unit(s) have {' or '.join(sorted(others))} but no {name}, and are left out; "
                "to read them, choose that column",
                stacklevel=2,
            )


def _segment_text(segment: Element | None) -> str:
    """Return a segment's words, and then those of its footnotes."""
    if segment is None:
        return ""
    flows = [segment]
    for code in segment.iter():
        is_attribute = (code.text or "").rstrip().endswith(('="', "='"))  # such as a link's title, which is not shown
        if not is_attribute:
            flows += code.iterfind("{*}sub")
    return _AROUND_CODES.sub(_gap, _BREAK.join(map(_marked_text, flows))).strip()


def _marked_text(element: Element) -> str:
    parts = [element.text or ""]
    for child in element:
        is_code = child.tag.rpartition("}")[2] in _CODES
        parts += [_code_text(child) if is_code else _marked_text(child), child.tail or ""]
    return "".join(parts)


def _code_text(code: Element) -> str:
    markup = code.text or ""
    shown = html.unescape(markup) if re.fullmatch(r"&#?\w+;", markup) else markup
    if _BREAK_TYPE.fullmatch(code.get("type", "")) or _BREAK_MARKUP.search(shown):
        return _BREAK
    return _NOTHING if shown == markup else shown


def _gap(codes: re.Match[str]) -> str:
    return " " if codes[0].strip(_NOTHING) else ""
