"""WordNet 3.0, from Debian's folder or NLTK's data, and its rules from an inflected word or phrase to the lemmas.

NLTK's own reader cannot open Debian's copy, and senses are named by key because the two differ in their offsets.
"""

import functools
import itertools
import os
import re
import sys
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
POS_OF_SYNSET_TYPE = {"1": "noun", "2": "verb", "3": "adj", "4": "adv", "5": "adj"}  # the digit after a key's "%"
POS_ALIASES = {"n": "noun", "v": "verb", "a": "adj", "s": "adj", "r": "adv", "adjective": "adj", "adverb": "adv"}
START_OF_EXAMPLES = re.compile(r'[;:]\s*"')  # They follow the definition, in quotes.
EXAMPLE = re.compile(r'"([^"]*)"')
ADJECTIVE_MARKER = re.compile(r"\(\w+\)$")  # as in "galore(ip)"

WordNetFolder = Path | zipfile.Path

# An inflected ending, and what the lemma has in its place.
DETACHMENT_RULES = {
    "noun": [
        ("s", ""),
        ("ses", "s"),
        ("xes", "x"),
        ("zes", "z"),
        ("ches", "ch"),
        ("shes", "sh"),
        ("men", "man"),
        ("ies", "y"),
    ],
    "verb": [("s", ""), ("ies", "y"), ("es", "e"), ("es", ""), ("ed", "e"), ("ed", ""), ("ing", "e"), ("ing", "")],
    "adj": [("er", ""), ("est", ""), ("er", "e"), ("est", "e")],
    "adv": [],
}
SEPARATOR = re.compile(r"[\s_\-‐‑]+")
TAKES_ES = re.compile(r"(s|x|z|ch|sh|o)$")
DOUBLES_ITS_END = re.compile(r"[^aeiou]*(qu)?[aeiou][^aeiouwxy]")  # one short syllable: "hop" gives "hopping"
LONGEST_PHRASE = 9  # words, in WordNet 3.0
PERSON = 18  # the lexicographer file noun.person

Entry = tuple[str, str]  # a lemma or a form, and its part of speech


@dataclass(frozen=True)
class Meaning:
    """A candidate meaning of a word.

    Attributes:
        gloss: Its definition.
        lemma: The word that it defines.
        key: WordNet's sense key, if it is from WordNet.
        number: Its place among the lemma's meanings, from 1.
        count: How often SemCor tags it, if it is from WordNet.
    """

    gloss: str
    lemma: str
    key: str | None = None
    number: int | None = None
    count: int | None = None

    @property
    def pos(self) -> str | None:
        """Its part of speech, if it is from WordNet."""
        return self.key and lemma_and_pos(self.key)[1]


class Synset(NamedTuple):
    """A set of synonyms. Each pointer is a symbol, such as "@" for a hypernym, and what `WordNet.synset` takes.

    `category` is the number of its lexicographer file, such as `PERSON`.
    """

    words: list[str]
    definition: str
    examples: list[str]
    pointers: list[tuple[str, str, int]]
    category: int

    @property
    def is_a_person(self) -> bool:
        """Whether it is one particular person, such as Lewis Carroll."""
        return self.category == PERSON and any(symbol == "@i" for symbol, _, _ in self.pointers)


class Morphology:
    """Finds lemmas among `entries`. `irregular` has the lemmas of each irregular form."""

    def __init__(self, entries: Collection[Entry], irregular: Mapping[Entry, list[str]]) -> None:
        self._entries = entries
        self._irregular = irregular
        self._forms = functools.lru_cache(maxsize=50_000)(self._all_base_forms)

    def lemmas(self, text: str, pos: str) -> list[str]:
        """Return the lemmas that `text` is a form of, as WordNet spells them: "turned down" gives "turn_down"."""
        form = _as_wordnet_spells(text)
        words = SEPARATOR.split(form)
        if len(words) > LONGEST_PHRASE:
            return []
        candidates = [form, *self._base_forms(form, pos)]
        if len(words) > 1:
            candidates += self._phrases(words, pos)
        return self._known(candidates, pos) or self._known(_respelled(form, candidates), pos)

    def may_open_phrase(self, first: str, second: str) -> bool:
        """Return whether a lemma starts with forms of these two words. It is far quicker than `lemmas`."""
        return not self._openings.isdisjoint(itertools.product(self._forms(first), self._forms(second)))

    @functools.cached_property
    def _openings(self) -> set[tuple[str, ...]]:
        return {tuple(SEPARATOR.split(lemma)[:2]) for lemma, _ in self._entries if not lemma.isalpha()}

    def _all_base_forms(self, word: str) -> set[str]:
        form = _as_wordnet_spells(word)
        return {form}.union(*(self._base_forms(form, pos) for pos in PARTS_OF_SPEECH))

    def _known(self, candidates: list[str], pos: str) -> list[str]:
        return [lemma for lemma in dict.fromkeys(candidates) if (lemma, pos) in self._entries]

    def _phrases(self, words: list[str], pos: str) -> list[str]:
        """A verb is inflected in its first word ("broke up"), and a noun in any ("heirs apparent")."""
        choices = [[word, *self._base_forms(word, pos)] for word in words]
        if pos == "verb":
            choices[1:] = [[word] for word in words[1:]]
        return [joiner.join(phrase) for phrase in itertools.product(*choices) for joiner in "_-"]

    def _base_forms(self, form: str, pos: str) -> list[str]:
        """Return what `form` may be an inflection of, whether or not WordNet has it."""
        listed = self._irregular.get((form, pos), [])
        # A noun may be regular too ("axes"), unless it is listed as its own lemma to stop the rules ("gas").
        if listed and (pos != "noun" or form in listed):
            return listed
        if pos == "noun" and form.endswith("sful"):  # "boxesful"
            return [f"{stem}ful" for stem in self._base_forms(form.removesuffix("ful"), pos)]
        stems = _detached(form, pos)
        if len(form) <= len("doses") and (form[:-1], pos) in self._entries:  # not "DOS", nor "US" of "uses"
            stems = [stem for stem in stems if f"{stem}es" != form or not stem.endswith("s")]
        return listed + stems


def _detached(form: str, pos: str) -> list[str]:
    stems = []
    for ending, replacement in DETACHMENT_RULES[pos]:
        stem = form.removesuffix(ending) + replacement
        if form.endswith(ending) and _could_take(stem, ending, replacement):
            stems.append(stem)
    return stems


def _could_take(stem: str, ending: str, replacement: str) -> bool:
    """Whether English spelling would inflect `stem` so. The bare rules make "hop" of "hoping", and "Bos" of "boss"."""
    if len(stem) < 2:
        return False
    if ending == "s":
        return not stem.endswith("s")
    if replacement:
        return True
    if ending == "es":
        return bool(TAKES_ES.search(stem))
    takes_ending_whole = ending == "ing" or not stem.endswith("e")
    return takes_ending_whole and not DOUBLES_ITS_END.fullmatch(stem)


def _as_wordnet_spells(text: str) -> str:
    """In lower case and without accents, with "_" for a space."""
    decomposed = unicodedata.normalize("NFKD", text.lower().replace("’", "'").replace("\N{SOFT HYPHEN}", ""))
    return "_".join("".join(letter for letter in decomposed if not unicodedata.combining(letter)).split())


def _respelled(form: str, candidates: list[str]) -> list[str]:
    """Without hyphens, and without full stops: "rail-road" and "Oct.". Words with a space between stay apart."""
    return [] if "_" in form else [candidate.replace(mark, "") for candidate in candidates for mark in "-."]


class WordNet:
    """The meanings of English words, read from the database files in `folder`. `load_wordnet` finds them."""

    def __init__(self, folder: WordNetFolder) -> None:
        self._synsets = {pos: (folder / f"data.{pos}").read_bytes() for pos in PARTS_OF_SPEECH}
        licence_header = self._synsets["noun"][:2000]
        if b"WordNet 3.0" not in licence_header:
            raise ValueError(f"{folder} is not WordNet 3.0, whose sense keys the evaluations use; install that release")
        self._index_lines = _read_sense_index(folder)
        self.morphology = Morphology(self._index_lines.keys(), _read_irregular_forms(folder))

    def meanings(self, lemma: str, pos: str) -> list[Meaning]:
        """Return the meanings of `lemma` in WordNet's order. It is in lower case, with "_" for a space."""
        pos = _part_of_speech(pos)
        meanings = []
        for line in self._index_lines.get((lemma, pos), ()):
            key, offset, number, count = line.split()
            gloss = self.synset(pos, int(offset)).definition
            meanings.append(Meaning(gloss, lemma.replace("_", " "), key, int(number), int(count)))
        return sorted(meanings, key=lambda meaning: meaning.number or 0)

    def look_up(self, word: str, pos: str | None = None) -> list[Meaning]:
        """Return the meanings of every lemma that `word` may be a form of, in one part of speech or in all."""
        parts_of_speech = PARTS_OF_SPEECH if pos is None else [_part_of_speech(pos)]
        meanings = []
        for part_of_speech in parts_of_speech:
            for lemma in self.morphology.lemmas(word, part_of_speech):
                meanings += self.meanings(lemma, part_of_speech)
        return meanings

    def synset_of(self, key: str) -> Synset:
        """Return the synset of the meaning with the sense `key`."""
        lemma, pos = lemma_and_pos(key)
        (line,) = [line for line in self._index_lines[lemma, pos] if line.startswith(f"{key} ")]
        return self.synset(pos, int(line.split()[1]))

    def is_capitalised(self, meaning: Meaning) -> bool:
        """Return whether the word is written with a capital where it has this meaning, as the country "Turkey" is."""
        words = self.synset_of(meaning.key or "").words
        return any(word.lower() == meaning.lemma and not word.islower() for word in words)

    def synset(self, pos: str, offset: int) -> Synset:
        """Return the synset whose line starts at the byte `offset`."""
        synsets = self._synsets[pos]
        return _parse_synset(synsets[offset : synsets.index(b"\n", offset)].decode())

    def glosses(self) -> list[str]:
        """Return every synset's definition with its examples."""
        lines = b"".join(self._synsets.values()).decode().splitlines()
        return [line.partition("| ")[2] for line in lines if "| " in line]


def lemma_and_pos(key: str) -> tuple[str, str]:
    """Return the lemma and the part of speech that a sense key names, such as ("bank", "noun")."""
    lemma, _, rest = key.partition("%")
    return lemma, POS_OF_SYNSET_TYPE[rest[0]]


@functools.lru_cache(maxsize=50_000)
def _parse_synset(line: str) -> Synset:
    """A line is: offset, file, type, a count and the words with their ids, a count and the pointers, | the gloss."""
    head, _, gloss = line.partition("| ")
    fields = head.split()
    words_end = 4 + 2 * int(fields[3], 16)
    words = [ADJECTIVE_MARKER.sub("", word).replace("_", " ") for word in fields[4:words_end:2]]
    pointers = []
    for start in range(words_end + 1, words_end + 1 + 4 * int(fields[words_end]), 4):
        symbol, offset, pos = fields[start : start + 3]
        pointers.append((symbol, POS_ALIASES[pos], int(offset)))
    definition = START_OF_EXAMPLES.split(gloss)[0].strip(" ;\r")
    return Synset(words, definition, EXAMPLE.findall(gloss), pointers, int(fields[1]))


def _read_sense_index(folder: WordNetFolder) -> dict[tuple[str, str], list[str]]:
    """Return the lines "key offset number count" of each lemma and part of speech."""
    lines = defaultdict(list)
    for line in (folder / "index.sense").read_text(encoding="utf-8").splitlines():
        lines[lemma_and_pos(line)].append(line)
    return lines


def _read_irregular_forms(folder: WordNetFolder) -> dict[tuple[str, str], list[str]]:
    """Return the lemmas of each irregular form and part of speech, such as ["goose"] for ("geese", "noun")."""
    lemmas_of: dict[tuple[str, str], list[str]] = defaultdict(list)
    for pos in PARTS_OF_SPEECH:
        for line in (folder / f"{pos}.exc").read_text(encoding="utf-8").splitlines():
            form, *lemmas = line.split()
            lemmas_of[form, pos] += lemmas
    return lemmas_of


def _part_of_speech(name: str) -> str:
    pos = POS_ALIASES.get(name.lower(), name.lower())
    if pos not in PARTS_OF_SPEECH:
        raise ValueError(f"pos={name!r}; use noun, verb, adj or adv")
    return pos


def usual_places() -> list[Path]:
    """Return where WordNet may be installed: WNSEARCHDIR or Debian's folder first, then NLTK's data folders."""
    nltk_folders = [Path(folder) for folder in os.environ.get("NLTK_DATA", "").split(os.pathsep) if folder]
    for root in (Path.home(), sys.prefix, "/usr/share", "/usr/local/share", os.environ.get("APPDATA", "")):
        nltk_folders.append(Path(str(root), "nltk_data"))

    places = [Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet"))]
    for folder in nltk_folders:
        places += [folder / "corpora" / "wordnet", folder / "corpora" / "wordnet.zip"]
    return places


def load_wordnet(path: str | os.PathLike[str] | None = None) -> WordNet:
    """Return WordNet 3.0 from a folder or NLTK's wordnet.zip; by default from the first usual place that has it.

    Example:
        >>> meanings = load_wordnet().look_up("banks", pos="noun")
    """
    places = usual_places() if path is None else [Path(path).expanduser()]
    for place in places:
        if zipfile.is_zipfile(place) or (place / "index.sense").exists():
            return _open(place)
    where = f" in {path}" if path else ""
    raise FileNotFoundError(
        f"found no WordNet 3.0{where}; run `apt install wordnet-base wordnet-sense-index` or "
        "`pip install nltk && python -m nltk.downloader wordnet`, or give your own glosses"
    )


@functools.lru_cache(maxsize=1)
def _open(place: Path) -> WordNet:
    folder = zipfile.Path(place, "wordnet/") if place.is_file() else place
    return WordNet(folder)
