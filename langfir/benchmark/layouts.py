"""Find a language's pairs with English among the files of FLORES, Tatoeba or WikiMatrix, in a folder or on the Hub."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download

from acros_common.data import read_lines, read_parallel, read_rows
from acros_common.data.pairs import Pair
from acros_common.data.records import is_json_like
from acros_common.hub import dataset_id, repo_files
from acros_common.languages import language_code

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
TITLE_LINES = 3

Reader = Callable[[], Iterator[Pair]]


class DataSet:
    """The files of a folder or of a Hub dataset. From the Hub, only those that are read are downloaded."""

    def __init__(self, source: str) -> None:
        path = Path(source).expanduser()
        self.repo = None if path.exists() else dataset_id(HUB_NAMES.get(source.lower(), source))
        self.source, self.root = source, path.absolute().parent
        if self.repo:
            names = repo_files(self.repo, "dataset")
        elif path.exists():
            files = path.absolute().rglob("*") if path.is_dir() else [path.absolute()]
            names = [file.relative_to(self.root).as_posix() for file in files if file.is_file()]
        else:
            raise FileNotFoundError(f"no such folder: {source}; give one, a Hub id, or one of {', '.join(HUB_NAMES)}")
        # Shortest first: nld_Latn before its variety nld_Latn_vlaa1240.
        self.names = {name.lower().removesuffix(".gz"): name for name in sorted(names, key=lambda n: (len(n), n))}

    def splits(self, language: str) -> list[Reader]:
        """A reader of (English, `language`) for each split, from training to test."""
        found = self._flores(language) or self._bilingual(language)
        if not found:
            raise FileNotFoundError(
                f"{self.source} has no pairs of {language} and English; expected files such as "
                "dev/deu_Latn.dev, tatoeba.deu-eng.deu or WikiMatrix.de-en.tsv.gz. Choose others with --languages"
            )
        return [found[split] for split in SPLITS if split in found]

    def _path(self, key: str) -> Path:
        name = self.names[key]
        return Path(hf_hub_download(self.repo, name, repo_type="dataset")) if self.repo else self.root / name

    def _flores(self, language: str) -> dict[str, Reader]:
        files: dict[tuple[str, str], str] = {}
        for key in self.names:
            if match := FLORES.search(key):
                files.setdefault((match[1], language_code(match[2])), key)
        return {
            split: partial(self._read_aligned, files[split, "en"], files[split, language])
            for split in ("dev", "devtest")
            if (split, "en") in files and (split, language) in files
        }

    def _bilingual(self, language: str) -> dict[str, Reader]:
        found: dict[str, Reader] = {}
        for key in self.names:
            named = reversed(CODE_PAIR.findall(key))  # The file's own name gives the order, before any folder's.
            codes = next((c for c in named if {*map(language_code, c)} == {"en", language}), None)
            if codes is None:
                continue
            english_first, (stem, _, suffix) = language_code(codes[0]) == "en", key.rpartition(".")
            english, other = codes if english_first else codes[::-1]
            split = ["", *SPLIT.findall(key)][-1]
            if suffix == other and f"{stem}.{english}" in self.names:
                found.setdefault(split, partial(self._read_aligned, f"{stem}.{english}", key))
            elif suffix in ("tsv", "txt", "parquet", "jsonl"):
                found.setdefault(split, partial(self._read_table, key, english_first))
        return found

    def _read_aligned(self, *keys: str) -> Iterator[Pair]:
        paths = [self._path(key) for key in keys]
        if not is_json_like(paths[0], None):
            return iter(read_parallel(*paths))
        english, other = (dict(row.values for row in read_rows(path, [("id",), ("text",)])) for path in paths)
        return iter(read_parallel([(english[number], other[number]) for number in english if number in other]))

    def _read_table(self, key: str, english_first: bool) -> Iterator[Pair]:
        path = self._path(key)
        if is_json_like(path, None):
            return iter(read_parallel(path))
        lines = (line for line in enumerate(read_lines(path, keep_blank=True), 1) if line[1].strip())
        rows = itertools.dropwhile(lambda line: line[0] <= TITLE_LINES and "\t" not in line[1].strip(), lines)
        pairs = itertools.starmap(partial(_sentences, path), rows)
        return ((a, b) if english_first else (b, a) for a, b in pairs)


def _sentences(path: Path, number: int, line: str) -> Pair:
    """WikiMatrix puts a score before its two sentences, and Tatoeba two language codes, or an id before each."""
    cells: Sequence[str] = [cell.strip() for cell in line.split("\t")]
    if len(cells) > 2 and all(cell[:1] == cell[-1:] == '"' for cell in cells):  # as a spreadsheet can save them
        cells = [cell[1:-1].replace('""', '"') for cell in cells]
    if len(cells) == 4 and cells[0].isdecimal() and cells[2].isdecimal():
        cells = cells[1::2]
    if len(cells) < 2 or len(cells) > 4 or any(" " in cell for cell in cells[:-2]):
        raise ValueError(
            f"{path}, line {number}: expected two tab-separated sentences, after a score or two language codes at "
            f"most, but found {len(cells)} field(s); use the data set's own file"
        )
    return cells[-2], cells[-1]
