"""WordNet 3.0, from Debian's folder or NLTK's data.

NLTK's own reader cannot open Debian's copy, and senses are named by key because the two differ in their offsets.
"""

import functools
import os
import re
import sys
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PARTS_OF_SPEECH = {"1": "noun", "2": "verb", "3": "adj", "4": "adv", "5": "adj"}
ALIASES = {"n": "noun", "v": "verb", "a": "adj", "s": "adj", "r": "adv", "adjective": "adj", "adverb": "adv"}
ENDINGS = {  # WordNet's rules of detachment, as ending>replacement.
    "noun": "s> ses>s xes>x zes>z ches>ch shes>sh men>man ies>y",
    "verb": "s> ies>y es>e es> ed>e ed> ing>e ing>",
    "adj": "er> est> er>e est>e",
    "adv": "",
}


@dataclass(frozen=True)
class Meaning:
    """A candidate meaning. From WordNet it has a sense key, a sense number from 1, and its count of tags in SemCor."""

    gloss: str
    lemma: str
    key: str | None = None
    number: int | None = None
    count: int | None = None


class WordNet:
    def __init__(self, folder: Any) -> None:
        self._data = {pos: (folder / f"data.{pos}").read_bytes() for pos in ENDINGS}
        if b"WordNet 3.0" not in self._data["noun"][:2000]:
            raise ValueError(f"{folder} is not WordNet 3.0, whose sense keys the evaluations use; install that release")
        self._senses: dict[tuple[str, str], list[list[str]]] = defaultdict(list)
        for line in (folder / "index.sense").read_text(encoding="utf-8").splitlines():
            lemma, _, rest = line.partition("%")
            self._senses[lemma, PARTS_OF_SPEECH[rest[0]]].append(line.split())
        self._irregular: dict[tuple[str, str], list[str]] = defaultdict(list)
        for pos in ENDINGS:
            for form, *lemmas in map(str.split, (folder / f"{pos}.exc").read_text(encoding="utf-8").splitlines()):
                self._irregular[form, pos] += lemmas

    def meanings(self, lemma: str, pos: str) -> list[Meaning]:
        """In WordNet's order."""
        pos = _part_of_speech(pos)
        return [
            Meaning(self._definition(pos, int(offset)), lemma.replace("_", " "), key, int(number), int(count))
            for key, offset, number, count in sorted(self._senses.get((lemma, pos), ()), key=lambda row: int(row[2]))
        ]

    def look_up(self, word: str, pos: str | None = None) -> list[Meaning]:
        """The meanings of every lemma that `word` may be a form of."""
        form, found = "_".join(word.lower().split()), []
        for part in ENDINGS if pos is None else [_part_of_speech(pos)]:
            rules = (rule.split(">") for rule in ENDINGS[part].split())
            regular = [form.removesuffix(ending) + new for ending, new in rules if form.endswith(ending)]
            for lemma in dict.fromkeys([form, *(self._irregular.get((form, part)) or regular)]):
                found += self.meanings(lemma, part)
        return found

    def _definition(self, pos: str, offset: int) -> str:
        data = self._data[pos]
        gloss = data[offset : data.index(b"\n", offset)].decode().partition("| ")[2]
        return re.split(r'[;:]\s*"', gloss)[0].strip(" ;\r")  # The examples follow in quotes.


def _part_of_speech(name: str) -> str:
    pos = ALIASES.get(name.lower(), name.lower())
    if pos not in ENDINGS:
        raise ValueError(f"pos={name!r}; use noun, verb, adj or adv")
    return pos


def usual_places() -> list[Path]:
    nltk: list[str | Path] = [*os.environ.get("NLTK_DATA", "").split(os.pathsep), Path.home() / "nltk_data"]
    nltk += [
        Path(root, "nltk_data") for root in (sys.prefix, "/usr/share", "/usr/local/share", os.getenv("APPDATA", ""))
    ]
    corpora = [Path(root, "corpora", name) for root in nltk if root for name in ("wordnet", "wordnet.zip")]
    return [Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet")), *corpora]


def load_wordnet(path: str | os.PathLike[str] | None = None) -> WordNet:
    """From a folder or NLTK's wordnet.zip; by default from the first usual place that has it."""
    for place in usual_places() if path is None else [Path(path)]:
        if zipfile.is_zipfile(place) or (place / "index.sense").exists():
            return _open(place)
    raise FileNotFoundError(
        f"found no WordNet 3.0{f' in {path}' if path else ''}; run `apt install wordnet-base wordnet-sense-index` or "
        "`pip install nltk && python -m nltk.downloader wordnet`, or give your own glosses"
    )


@functools.lru_cache(maxsize=1)
def _open(place: Path) -> WordNet:
    return WordNet(zipfile.Path(place, "wordnet/") if place.is_file() else place)
