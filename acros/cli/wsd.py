"""`acros wsd`: rank the meanings of one word, or tag a whole file."""

from __future__ import annotations

import csv
import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from acros.cli.words import MODEL, OCCURRENCE, WORD
from acros.loading import load_model
from acros.wsd import METHODS, RankedGloss, SenseCount, WsdMethod, count_senses, disambiguate
from acros.wsd.conllu_files import SIGNATURE, is_conllu, read_conllu, to_conllu
from acros.wsd.disambiguation import locate
from acros.wsd.tagging import Tagger
from acros.wsd.wordnet import load_wordnet
from acros_common.cli.files import announced, check_output, file_options
from acros_common.cli.flags import DEVICE_FLAGS, FILE_FLAGS, OUTPUT, Flag, Parser, positive
from acros_common.data import read_texts
from storage_acros import Kind, writing_file

if TYPE_CHECKING:
    from spacy.tokens import Doc

COUNT_COLUMNS = [field.name for field in fields(SenseCount)]


def _first_line(path: Path) -> str:
    with path.open(encoding="utf-8") as file:
        return file.readline().rstrip()


def _holds_tags(path: Path) -> bool:
    record = json.loads(_first_line(path))
    is_tag = {"span", "key", "gloss", "confidence"}.issubset
    return list(record) == ["text", "words"] and all(map(is_tag, record["words"]))


FORMATS = {
    "jsonl": Kind("a file of tags", _holds_tags),
    "conllu": Kind("a file of tags", lambda path: _first_line(path) == SIGNATURE),
    "counts": Kind("a table of counts", lambda path: _first_line(path) == ",".join(COUNT_COLUMNS)),
}
FORMAT_OF_SUFFIX = {".conllu": "conllu", ".csv": "counts"}


def _method_help() -> str:
    chosen = "; ".join(f"{one.name}: {one.description}" for one in METHODS.values() if not one.is_control)
    controls = ", ".join(one.name for one in METHODS.values() if one.is_control)
    return f"By default the best for the job. {chosen}. Controls for research: {controls}."


USAGE = "%(prog)s MODEL WORD TEXT [flags]\n       %(prog)s MODEL --file FILE [flags]"
WORDNET = Flag("--wordnet", "WordNet 3.0's folder, if it is in no usual place.")
ONE_WORD_FLAGS = (
    OCCURRENCE,
    Flag("--gloss", "A candidate meaning; by default WordNet's.", action="append", default=[]),
    Flag("--glosses", "Candidate meanings, one a line or in a table.", metavar="FILE"),
    Flag("--pos", "Only WordNet's noun, verb, adj or adv meanings."),
    Flag("--top", "How many meanings are printed.", type=positive, default=5),
)
FLAGS = (
    MODEL,
    WORD.but('The word, as it is written in the text; "gave ... up" if it has two parts.', required=False),
    Flag("text", "The sentence.", required=False),
    *ONE_WORD_FLAGS,
    Flag("--file", "Instead, tag every content word of this English text or CoNLL-U file."),
    OUTPUT.but("With --file: where the result goes; by default, to standard output."),
    Flag("--format", "With --file. By default conllu for an --output in .conllu, counts for .csv.", choices=FORMATS),
    Flag("--method", _method_help(), choices=METHODS, metavar="METHOD"),
    WORDNET,
    *FILE_FLAGS,
    *DEVICE_FLAGS,
)


def wsd(argv: Sequence[str]) -> None:
    """Say which meaning a word has in a sentence, or give every content word of a file its WordNet meaning."""
    parser = Parser("acros wsd", wsd.__doc__, FLAGS, usage=USAGE)
    flags = parser.parse_args(argv)
    if flags.file is None and flags.text is not None:
        parser.refuse_unused(flags, ["output", "format"], "without --file")
        _rank_meanings(flags)
    elif flags.file is not None and flags.word is None:
        parser.refuse_unused(flags, [flag.name.removeprefix("--") for flag in ONE_WORD_FLAGS], "with --file")
        _tag_file(flags)
    else:
        parser.error("give either a word and its sentence, or --file")


def _rank_meanings(flags: Namespace) -> None:
    # Refuse bad input before the model is loaded.
    locate(flags.text, flags.word, flags.occurrence)
    glosses = list(flags.gloss)
    if flags.glosses:
        glosses += announced(read_texts(flags.glosses, **file_options(flags)), sys.stderr)
    if not glosses:
        load_wordnet(flags.wordnet)

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    text: str = flags.text
    options = {"pos": flags.pos, "occurrence": flags.occurrence, "wordnet": flags.wordnet}
    ranked = disambiguate(model, tokenizer, text, flags.word, glosses or None, flags.method, **options)
    print(_method_line(ranked[0].method))
    none_line = [f" - {ranked.none_of_these:8.0%}  none of these"] if ranked.none_of_these else []
    lines = [_candidate_line(candidate) for candidate in ranked[: flags.top]]
    print("\n".join(lines + none_line if ranked.best else none_line + lines))


def _method_line(method: WsdMethod) -> str:
    uses_senses = "yes" if method.uses_senses else "no"
    uses_prior = "yes" if method.uses_prior else "no"
    return f"{method.name} (uses the senses: {uses_senses}; a prior: {uses_prior})"


def _candidate_line(candidate: RankedGloss) -> str:
    figure = f"{candidate.score:.3f}" if candidate.probability is None else f"{candidate.probability:.0%}"
    line = f"{candidate.rank:2} {figure:>8}  {candidate.gloss}"
    if candidate.key:
        line += f"  [{candidate.key}]"
    if candidate.tied:
        line += "  [tied]"
    return line


def _tag_file(flags: Namespace) -> None:
    # Refuse bad input before the model is loaded, even if it is on the file's last line.
    name = flags.format or FORMAT_OF_SUFFIX.get(Path(flags.output or "").suffix.lower(), "jsonl")
    check_output(flags.output, FORMATS[name], flags.file)
    texts = _checked_texts(flags)
    wordnet = load_wordnet(flags.wordnet)

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    with _opened(flags.output, FORMATS[name]) as output:
        if name == "counts":
            counts = count_senses(model, tokenizer, texts, method=flags.method, wordnet=flags.wordnet)
            csv.writer(output, lineterminator="\n").writerows([COUNT_COLUMNS, *map(astuple, counts)])
            return
        tagger = Tagger(model, tokenizer, wordnet, flags.method, progress=True)
        if name == "conllu":
            print(SIGNATURE, file=output)
        for doc, words in tagger.stream(texts):
            tags = [word.tag() for word in words]
            if name == "conllu":
                output.write(to_conllu(doc, tags))
            else:
                print(json.dumps({"text": doc.text, "words": [asdict(tag) for tag in tags]}), file=output)


def _checked_texts(flags: Namespace) -> Iterable[str | Doc]:
    if flags.delimiter is None and is_conllu(flags.file, flags.encoding):
        count = sum(1 for _ in read_conllu(flags.file, flags.encoding))
        print(f"{count:,} sentences of CoNLL-U in {flags.file}", file=sys.stderr)
        return read_conllu(flags.file, flags.encoding)
    texts = read_texts(flags.file, **file_options(flags))
    print(f"{sum(1 for _ in texts):,} texts in {texts}\n{texts.summary()}", file=sys.stderr)
    return texts


@contextmanager
def _opened(path: str | None, kind: Kind) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    with writing_file(path, kind) as scratch, scratch.open("w", encoding="utf-8") as file:
        yield file
