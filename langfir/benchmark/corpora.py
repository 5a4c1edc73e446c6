"""Three disjoint sets of sentence pairs for each language (appendix A.2 of the paper).

`read_corpus` draws them. `DataSet` finds a language's pairs with English among the files of FLORES, Tatoeba or
WikiMatrix, in a folder or on the Hub.
"""

import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from langcodes.data_dicts import MACROLANGUAGES

from acros_common.data import read_parallel, read_rows
from acros_common.data.cells import TableStart, split_tabs, start_of
from acros_common.data.column_choice import is_header, tatoeba_pair_columns
from acros_common.data.files import RECORDS, format_of, read_numbered_lines
from acros_common.data.pairs import Pair
from acros_common.hub import dataset_id, download_file, repo_files
from acros_common.languages import language_code
from langfir.metrics import UNSPACED_TOKENIZERS

LANGUAGES = ("es", "fr", "de", "it", "id", "pt", "vi", "pl", "cs", "tr", "zh", "nl")
MIN_CHARACTERS = 30
MAX_CHARACTERS = 300
POOL_SIZE = 20_000  # Pairs are drawn from the first so many that pass. WikiMatrix has millions, best first.

HUB_NAMES = {
    "flores-plus": "openlanguagedata/flores_plus",
    "tatoeba": "Helsinki-NLP/tatoeba_mt",
    "wikimatrix": "sentence-transformers/parallel-sentences-wikimatrix",
}
SPLITS = ("", "train", "dev", "validation", "devtest", "test")
FLORES = re.compile(r"(?:^|/)(dev|devtest)/(?:\1\.)?([a-z]{3}_[a-z]{4})(?:_\w+)?(?:\.(?:\1|jsonl|parquet))?$")
CODE = r"[a-z]{2,3}(?:_[a-z]{4})?"
CODE_PAIR = re.compile(rf"(?<![a-z_])(?=({CODE})-({CODE})(?![a-z]))")
SPLIT = re.compile(rf"(?<![a-z])({'|'.join(SPLITS[1:])})(?![a-z])")
TABLE_SUFFIXES = ("tsv", "txt", "parquet", "jsonl")
ROW_CODE = re.compile(r"[a-z]{3}(?:_[A-Z][a-z]{3})?")  # as in the Tatoeba Challenge's rows: ind, cmn_Hans
# The Tatoeba Challenge labels ordinary Japanese by the script that most of a sentence is in.
JAPANESE_SCRIPTS = ("ja-hani", "ja-hira", "ja-kana")


class Splits(NamedTuple):
    """One language's pairs of (English, the language): to make a vector from, to tune it, and to test it."""

    construction: list[Pair]
    validation: list[Pair]
    test: list[Pair]


def read_corpus(
    source: str,
    languages: Sequence[str] = LANGUAGES,
    sentences: int = 100,
    validation: int = 20,
    test: int = 100,
    seed: int = 0,
) -> dict[str, Splits]:
    """Return the three sets of pairs for each of `languages`, by its code. No sentence is in two of the sets.

    The test set comes from the data set's last split, and the others from the one before it, if there is one. English
    itself, which only the analyses use, is the English side of the first other language.

    Args:
        source: a folder, a Hub dataset's id, or "flores-plus", "tatoeba" or "wikimatrix".
        sentences, validation, test: the number of pairs in the construction, validation and test sets.
        seed: for the choice of pairs.

    Example:
        >>> english, german = read_corpus("flores-plus", ["de", "fr"])["de"].test[0]
    """
    data_set = DataSet(source)
    codes = list(dict.fromkeys(map(language_code, languages)))
    sizes = {"test": test, "validation": validation, "construction": sentences}  # in the order that they are drawn
    corpus = {code: _draw_splits(data_set, code, sizes, seed) for code in codes if code != "en"}
    if not corpus:
        raise ValueError("give at least one language other than English")
    first_language = next(iter(corpus))
    corpus["en"] = _english_side(corpus[first_language])
    return {code: corpus[code] for code in codes}


def _draw_splits(data_set: "DataSet", language: str, sizes: dict[str, int], seed: int) -> Splits:
    last_two_splits = data_set.splits(language)[-2:]
    pools = [_shuffled_pool(read(), language, seed) for read in last_two_splits]
    used_sentences: set[str] = set()
    drawn = {}
    for name, size in sizes.items():
        pool = pools[-1] if name == "test" else pools[0]
        pairs = _take_unused(pool, size, used_sentences)
        if len(pairs) < size:
            raise ValueError(
                f"{data_set.source} has only {len(pairs)} {language} pairs of {MIN_CHARACTERS}-{MAX_CHARACTERS} "
                f"characters left for the {name} set of {size}; lower --sentences, --validation or --test"
            )
        drawn[name] = pairs
    return Splits(**drawn)


def _shuffled_pool(pairs: Iterable[Pair], language: str, seed: int) -> list[Pair]:
    """Return the first pairs of a fitting length, ordered by a hash of the English.

    That way the languages of a multi-parallel set get much the same sentences.
    """
    unspaced = language.partition("-")[0] in UNSPACED_TOKENIZERS
    shortest_target = 1 if unspaced else MIN_CHARACTERS  # 30 Chinese characters are a long sentence.

    def fits(pair: Pair) -> bool:
        english, target = pair
        return MIN_CHARACTERS <= len(english) <= MAX_CHARACTERS and shortest_target <= len(target) <= MAX_CHARACTERS

    def hash_of_english(pair: Pair) -> bytes:
        english, _ = pair
        return hashlib.sha256(f"{seed} {english}".encode()).digest()

    pool = itertools.islice(filter(fits, pairs), POOL_SIZE)
    return sorted(pool, key=hash_of_english)


def _take_unused(pool: Sequence[Pair], count: int, used_sentences: set[str]) -> list[Pair]:
    """Return up to `count` pairs that share no sentence with each other or `used_sentences`, which gains theirs."""
    pairs: list[Pair] = []
    for pair in pool:
        if len(pairs) < count and used_sentences.isdisjoint(pair):
            pairs.append(pair)
            used_sentences.update(pair)
    return pairs


def _english_side(splits: Splits) -> Splits:
    def english_twice(pairs: list[Pair]) -> list[Pair]:
        return [(english, english) for english, _ in pairs]

    return Splits(english_twice(splits.construction), english_twice(splits.validation), english_twice(splits.test))


Reader = Callable[[], Iterator[Pair]]


class DataSet:
    """The files of a folder or of a Hub dataset. From the Hub, only those that are read are downloaded."""

    def __init__(self, source: str) -> None:
        path = Path(source).expanduser()
        self.repo = None if path.exists() else dataset_id(HUB_NAMES.get(source.lower(), source))
        self.source = source
        self.root = path.absolute().parent
        # Shortest first: nld_Latn before its variety nld_Latn_vlaa1240.
        names = sorted(self._list_files(path), key=lambda name: (len(name), name))
        self.names = {name.lower().removesuffix(".gz"): name for name in names}  # by the key that patterns match

    def splits(self, language: str) -> list[Reader]:
        """Return a reader of (English, `language`) pairs for each split, from training to test."""
        found = self._flores(language) or self._bilingual(language) or self._within_macrolanguage(language)
        if not found:
            raise FileNotFoundError(
                f"{self.source} has no pairs of {language} and English; expected files such as "
                "dev/deu_Latn.dev, tatoeba.deu-eng.deu or WikiMatrix.de-en.tsv.gz. Choose others with --languages"
            )
        return [found[split] for split in SPLITS if split in found]

    def _list_files(self, path: Path) -> list[str]:
        if self.repo:
            return repo_files(self.repo, "dataset")
        if not path.exists():
            raise FileNotFoundError(
                f"no such folder: {self.source}; give one, a Hub id, or one of {', '.join(HUB_NAMES)}"
            )
        files = path.absolute().rglob("*") if path.is_dir() else [path.absolute()]
        return [file.relative_to(self.root).as_posix() for file in files if file.is_file()]

    def _path(self, key: str) -> Path:
        name = self.names[key]
        return Path(download_file(self.repo, name, "dataset")) if self.repo else self.root / name

    def _flores(self, language: str) -> dict[str, Reader]:
        """Return the readers by split, where each language has a file of its own, as in dev/deu_Latn.dev."""
        keys: dict[tuple[str, str], str] = {}
        for key in self.names:
            match = FLORES.search(key)
            if match:
                split, code = match.groups()
                keys.setdefault((split, language_code(code)), key)
        return {
            split: partial(self._read_aligned, keys[split, "en"], keys[split, language])
            for split in ("dev", "devtest")
            if (split, "en") in keys and (split, language) in keys
        }

    def _bilingual(self, language: str) -> dict[str, Reader]:
        """Return the readers by split, where a name holds both languages, as in WikiMatrix.de-en.tsv."""
        found: dict[str, Reader] = {}
        for key in self.names:
            codes = _codes_in(key, language)
            if codes is None:
                continue
            english_first = language_code(codes[0]) == "en"
            english, other = codes if english_first else codes[::-1]
            stem, _, suffix = key.rpartition(".")
            split = _split_of(key)
            if suffix == other and f"{stem}.{english}" in self.names:
                found.setdefault(split, partial(self._read_aligned, f"{stem}.{english}", key))
            elif suffix in TABLE_SUFFIXES:
                found.setdefault(split, partial(self._read_table, key, language, english_first))
        return found

    def _within_macrolanguage(self, language: str) -> dict[str, Reader]:
        """Return the readers by split, where a file is named for a wider language: eng-msa.tsv holds Indonesian."""
        base_code = language.partition("-")[0]
        found: dict[str, Reader] = {}
        for wider in (base_code, MACROLANGUAGES.get(base_code, base_code)):
            for key in self.names:
                if key.endswith((".tsv", ".txt")) and _codes_in(key, wider):
                    found.setdefault(_split_of(key), partial(self._read_part_of_table, key, language))
        return found

    def _read_part_of_table(self, key: str, language: str) -> Iterator[Pair]:
        path = self._path(key)
        if not _labels_its_rows(start_of(path, encoding=None, delimiter="tab")):
            raise FileNotFoundError(
                f"{self.source} has no pairs of {language} and English: {self.names[key]} does not say which of its "
                "rows are in that language. Choose others with --languages"
            )
        return _rows_labelled(path, language)

    def _read_aligned(self, english_key: str, other_key: str) -> Iterator[Pair]:
        english_path = self._path(english_key)
        other_path = self._path(other_key)
        if format_of(english_path, encoding=None) not in RECORDS:
            return iter(read_parallel(english_path, other_path))
        english = _texts_by_id(english_path)
        other = _texts_by_id(other_path)
        return iter(read_parallel([(english[number], other[number]) for number in english if number in other]))

    def _read_table(self, key: str, language: str, english_first: bool) -> Iterator[Pair]:
        path = self._path(key)
        if format_of(path, encoding=None) in RECORDS:
            return iter(read_parallel(path))
        start = start_of(path, encoding=None, delimiter="tab")
        if _labels_its_rows(start):
            return _rows_labelled(path, language)
        if any(is_header(cells) for _, cells in start.possible_headers()):  # It wins over the file's name.
            return iter(read_parallel(path, delimiter="tab"))
        first, second = _sentence_columns(start, path)
        return iter(read_parallel(path, columns=(first, second) if english_first else (second, first), delimiter="tab"))


def _codes_in(key: str, language: str) -> tuple[str, str] | None:
    """Return the codes of English and `language`, as and in the order that a file's path spells them."""
    for first, second in reversed(CODE_PAIR.findall(key)):  # the file's own name gives the order, before any folder's
        if {language_code(first), language_code(second)} == {"en", language}:
            return first, second
    return None


def _split_of(key: str) -> str:
    named_splits = SPLIT.findall(key)
    return named_splits[-1] if named_splits else ""


def _labels_its_rows(start: TableStart) -> bool:
    """Return whether each row has its two languages' codes, and then its two sentences."""
    rows = start.rows[1:] or start.rows  # The first may be a header.
    return start.width == 4 and all(ROW_CODE.fullmatch(cell) for row in rows for cell in row[:2])


def _rows_labelled(path: Path, language: str) -> Iterator[Pair]:
    """Yield the pairs of English and `language`, and skip a file's other varieties and scripts."""
    for number, line in read_numbered_lines(path, None):
        cells = split_tabs(line, quoted=line.startswith('"'))  # If a code is in quotes, every cell is.
        if not any(cells):
            continue
        if len(cells) != 4:
            raise ValueError(
                f"{path}, line {number}: expected two language codes and two sentences, but found {len(cells)} "
                "field(s); use the data set's own file"
            )
        sentences = dict(zip(map(_language_of_label, cells[:2]), cells[2:], strict=True))
        if sentences.get("en") and sentences.get(language):
            yield sentences["en"], sentences[language]


@cache
def _language_of_label(label: str) -> str | None:
    if not ROW_CODE.fullmatch(label):
        return None
    code = language_code(label)
    return "ja" if code in JAPANESE_SCRIPTS else code


def _texts_by_id(path: Path) -> dict[object, object]:
    return {number: text for _, (number, text) in read_rows(path, [("id",), ("text",)])}


def _sentence_columns(start: TableStart, path: Path) -> Sequence[str | int]:
    """The numbers of the two sentences' columns. WikiMatrix puts a score before them."""
    numbers = tatoeba_pair_columns(start)
    if numbers:
        return numbers
    if not 2 <= start.width <= 4 or any(" " in cell for row in start.rows for cell in row[:-2]):
        raise ValueError(
            f"{path}: expected two tab-separated sentences, after a score or two language codes at most, but found "
            f"{start.width} field(s); use the data set's own file"
        )
    return start.width - 1, start.width
