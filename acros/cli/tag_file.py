"""Give every content word of a file its WordNet meaning. Each text becomes one line of JSON."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import TextIO

from acros.loading import load_model
from acros.wsd.tagging import TaggedWord, tag_stream
from acros.wsd.wordnet import load_wordnet
from acros_common.cli.options import add_device_flags, add_file_flags, check_output, file_options
from acros_common.cli.parser import Parser
from acros_common.data import read_texts
from storage_acros import Kind, writing_file


def _holds_tags(path: Path) -> bool:
    with path.open("rb") as file:
        record = json.loads(file.readline())
    return list(record) == ["text", "words"] and all(list(word) == WORD_FIELDS for word in record["words"])


WORD_FIELDS = [field.name for field in fields(TaggedWord)]
TAGS = Kind("a file of tags", _holds_tags)


def main(argv: Sequence[str]) -> None:
    """Run `acros wsd --file` with the arguments `argv`."""
    flags = _parser().parse_args(argv)

    # Refuse bad input before the model is loaded, even if it is on the file's last line.
    check_output(flags.output, TAGS, flags.file)
    texts = read_texts(flags.file, **file_options(flags))
    print(f"{sum(1 for _ in texts):,} texts in {texts}\n{texts.summary()}", file=sys.stderr)
    wordnet = load_wordnet(flags.wordnet)

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    with _opened(flags.output) as output:
        for text, words in tag_stream(model, tokenizer, texts, wordnet, progress=True):
            record = {"text": text, "words": [asdict(word) for word in words]}
            print(json.dumps(record), file=output)


def _parser() -> Parser:
    parser = Parser(prog="acros wsd", description=__doc__)
    parser.add_argument("model", help="A model's folder or Hub id. A plain decoder will do.")
    parser.add_argument("--file", required=True, help="English text, in any form that `acros induce` reads.")
    parser.add_argument("--output", metavar="FILE", help="Where the JSON Lines go; by default, to standard output.")
    parser.add_argument("--wordnet", help="WordNet 3.0's folder, if it is in no usual place.")
    add_file_flags(parser)
    add_device_flags(parser)
    return parser


@contextmanager
def _opened(path: str | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    with writing_file(path, TAGS) as scratch, scratch.open("w", encoding="utf-8") as file:
        yield file
