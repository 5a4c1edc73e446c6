"""The commands that look at a word in its sentence: `acros senses`, `acros steer` and `acros wsd`."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import TextIO

from acros.edits.choosing import KL_BUDGET, choose_edit
from acros.edits.solver import SELECTORS
from acros.loading import load_model
from acros.senses import compare_senses, senses_table
from acros.senses.forms import find_in_each
from acros.senses.word_senses import SENSES_PAGE, senses_page
from acros.senses.words import find_word
from acros.wsd import METHODS, RankedGloss, WsdMethod, disambiguate
from acros.wsd.tagging import TaggedWord, tag_stream
from acros.wsd.wordnet import load_wordnet
from acros_common.cli.files import announced, check_output, file_options
from acros_common.cli.flags import DEVICE_FLAGS, FILE_FLAGS, NEW_TOKENS, OUTPUT, Flag, Parser, positive
from acros_common.data import read_texts
from acros_common.models.batching import check_lengths
from acros_common.models.generation import generate_rows
from acros_common.models.tokenizing import decode_continuation, encode_texts
from storage_acros import Kind, write_text, writing_file

MODEL = Flag("model", "A model's folder or Hub id.")
WORD = Flag("word", "The word, as it is written in the text.")
OCCURRENCE = Flag("--occurrence", "If it repeats: from 0, or -1 for the last.", type=int, default=0)
WORDNET = Flag("--wordnet", "WordNet 3.0's folder, if it is in no usual place.")

SENSES_FLAGS = (
    MODEL,
    WORD,
    Flag("texts", "One sentence, or several to see side by side.", nargs="+", metavar="text"),
    Flag("--top", "How many senses are printed.", type=positive, default=10),
    Flag("--neighbours", "Nearest words for each sense.", type=positive, default=6),
    Flag("--html", "Also write a page with every sense.", metavar="FILE"),
    OCCURRENCE,
    *DEVICE_FLAGS,
)


def senses(argv: Sequence[str]) -> None:
    """Show a word's senses: their shares in each sentence, and their nearest words."""
    flags = Parser("acros senses", senses.__doc__, SENSES_FLAGS).parse_args(argv)

    # Refuse bad input before the model is loaded.
    check_output(flags.html, SENSES_PAGE)
    find_in_each(flags.texts, flags.word, flags.occurrence)

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    contexts = compare_senses(model, tokenizer, flags.texts, flags.word, flags.occurrence, flags.neighbours)
    print(senses_table(contexts, flags.top))
    if flags.html:
        write_text(flags.html, senses_page(contexts), SENSES_PAGE)


def _index_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


STEER_FLAGS = (
    MODEL,
    WORD,
    Flag("prompt", "The text whose next word is steered."),
    Flag("--toward", "The wanted words; by default the model's own substitutes.", nargs="+"),
    Flag("--kl_budget", "How far the distribution may move, in nats.", type=float, default=KL_BUDGET),
    Flag("--senses", "all, best or one.", type=_index_or_name, default="all"),
    Flag("--boost", "The paper's edit instead: multiply one sense by this.", type=float),
    Flag("--selector", "Which sense is boosted.", choices=SELECTORS),
    NEW_TOKENS.but("The length of the continuations.", default=12),
    OCCURRENCE.but(default=-1),
    *DEVICE_FLAGS,
)


def steer(argv: Sequence[str]) -> None:
    """Edit a word's senses, and show which next words rise and fall."""
    flags = Parser("acros steer", steer.__doc__, STEER_FLAGS).parse_args(argv)
    find_word(flags.prompt, flags.word, flags.occurrence)  # Refuse a missing word before the model is loaded.

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    edit = choose_edit(
        model,
        tokenizer,
        flags.prompt,
        flags.word,
        toward=flags.toward,
        kl_budget=flags.kl_budget,
        senses=flags.senses,
        boost=flags.boost,
        selector=flags.selector,
        occurrence=flags.occurrence,
    )
    (prompt_ids,) = encode_texts(tokenizer, [flags.prompt])
    check_lengths(model, [prompt_ids], flags.max_new_tokens)

    def continuation() -> str:
        (row,) = generate_rows(model, tokenizer, [prompt_ids], max_new_tokens=flags.max_new_tokens)
        return decode_continuation(tokenizer, prompt_ids, row.tokens)

    print(f"{edit}\nbefore: {continuation()!r}")
    with edit.apply(model):
        print(f"after:  {continuation()!r}")


WSD_USAGE = "%(prog)s MODEL WORD TEXT [flags]\n       %(prog)s MODEL --file FILE [flags]"
ONE_WORD_FLAGS = (
    OCCURRENCE,
    Flag("--gloss", "A candidate meaning; by default WordNet's.", action="append", default=[]),
    Flag("--glosses", "Candidate meanings, one a line or in a table.", metavar="FILE"),
    Flag("--pos", "Only WordNet's noun, verb, adj or adv meanings."),
    Flag("--method", "; ".join(f"{one.name}: {one.description}" for one in METHODS.values()), choices=METHODS),
    Flag("--top", "How many meanings are printed.", type=positive, default=5),
)
WSD_FLAGS = (
    MODEL,
    WORD.but(required=False),
    Flag("text", "The sentence.", required=False),
    *ONE_WORD_FLAGS,
    Flag("--file", "Instead, tag every content word of this English text. A plain decoder will do."),
    OUTPUT.but("With --file: where a line of JSON for each text goes; by default, to standard output."),
    WORDNET,
    *FILE_FLAGS,
    *DEVICE_FLAGS,
)


def wsd(argv: Sequence[str]) -> None:
    """Say which meaning a word has in a sentence, or give every content word of a file its WordNet meaning."""
    parser = Parser("acros wsd", wsd.__doc__, WSD_FLAGS, usage=WSD_USAGE)
    flags = parser.parse_args(argv)
    if flags.file is None and flags.text is not None:
        parser.refuse_unused(flags, ["output"], "without --file")
        _rank_meanings(flags)
    elif flags.file is not None and flags.word is None:
        parser.refuse_unused(flags, [flag.name.removeprefix("--") for flag in ONE_WORD_FLAGS], "with --file")
        _tag_file(flags)
    else:
        parser.error("give either a word and its sentence, or --file")


def _rank_meanings(flags: Namespace) -> None:
    # Refuse bad input before the model is loaded.
    find_word(flags.text, flags.word, flags.occurrence)
    glosses = list(flags.gloss)
    if flags.glosses:
        glosses += announced(read_texts(flags.glosses, **file_options(flags)), sys.stderr)
    if not glosses:
        load_wordnet(flags.wordnet)

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    ranked = disambiguate(
        model,
        tokenizer,
        flags.text,
        flags.word,
        glosses=glosses or None,
        method=flags.method,
        pos=flags.pos,
        occurrence=flags.occurrence,
        wordnet=flags.wordnet,
    )
    print(_method_line(ranked[0].method))
    for candidate in ranked[: flags.top]:
        print(_candidate_line(candidate))


def _method_line(method: WsdMethod) -> str:
    uses_senses = "yes" if method.uses_senses else "no"
    uses_prior = "yes" if method.uses_prior else "no"
    return f"{method.name} (uses the senses: {uses_senses}; a prior: {uses_prior})"


def _candidate_line(candidate: RankedGloss) -> str:
    line = f"{candidate.rank:2} {candidate.score:8.3f}  {candidate.gloss}"
    if candidate.key:
        line += f"  [{candidate.key}]"
    if candidate.tied:
        line += "  [tied]"
    return line


def _holds_tags(path: Path) -> bool:
    with path.open("rb") as file:
        record = json.loads(file.readline())
    return list(record) == ["text", "words"] and all(list(word) == WORD_FIELDS for word in record["words"])


WORD_FIELDS = [field.name for field in fields(TaggedWord)]
TAGS = Kind("a file of tags", _holds_tags)


def _tag_file(flags: Namespace) -> None:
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


@contextmanager
def _opened(path: str | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    with writing_file(path, TAGS) as scratch, scratch.open("w", encoding="utf-8") as file:
        yield file
