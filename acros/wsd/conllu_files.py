"""CoNLL-U, the format of Universal Dependencies: read it as spaCy `Doc`s, and write it with word meanings."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import conllu
from conllu.exceptions import ParseException

from acros.wsd.parsing import sentence_starts
from acros.wsd.tagging import TaggedWord
from acros_common.data.files import CONLLU_START, extension, read_numbered_lines, read_start

if TYPE_CHECKING:
    from spacy.tokens import Doc, Token

COLUMNS = conllu.parser.DEFAULT_FIELDS
SOURCE = "conllu"  # In `doc.user_data`: the lines that the Doc was read from.
SIGNATURE = "# senses = acros wsd"
SENSE_KEYS = ("Sense", "SenseConfidence", "SenseOf")


def is_conllu(path: str | os.PathLike[str], encoding: str | None = None) -> bool:
    """Return whether the file's name says that it is CoNLL-U, or else its first lines do."""
    if extension(path) not in ("", ".txt", ".conll"):
        return extension(path) == ".conllu"
    return os.path.isfile(path) and bool(re.match(CONLLU_START, read_start(path, encoding)))


def read_conllu(path: str | os.PathLike[str], encoding: str | None = None) -> Iterator[Doc]:
    """Yield each sentence of a CoNLL-U file as a spaCy `Doc`, which `tag_senses` and `count_senses` take.

    Example:
        >>> tags = acros.tag_senses(model, tokenizer, acros.read_conllu("treebank.conllu"))
    """
    found = False
    for is_blank, block in itertools.groupby(read_numbered_lines(path, encoding), lambda line: not line[1].strip()):
        numbered = [] if is_blank else list(block)
        rows = [(number, line) for number, line in numbered if not line.startswith("#")]
        for number, line in rows:
            if len(line.strip().split("\t")) != len(COLUMNS):
                raise ValueError(f"{path}, line {number}: CoNLL-U has ten columns with tabs between; save it so")
        if rows:
            found = True
            try:
                yield _doc_of("\n".join(line for _, line in numbered))
            except (ParseException, ValueError) as error:
                raise ValueError(f"{path}, line {rows[0][0]}: this sentence is not CoNLL-U ({error})") from None
    if not found:
        raise ValueError(f"{path} has no sentences; check that it is the right file")


def _parse(source: str) -> conllu.TokenList:
    (sentence,) = conllu.parse(source)
    return sentence


def _words(sentence: conllu.TokenList) -> list[conllu.Token]:
    """Without the lines of contractions, such as "1-2", and of empty nodes, such as "1.1"."""
    return [token for token in sentence if isinstance(token["id"], int)]


def _doc_of(source: str) -> Doc:
    from spacy.tokens import Doc
    from spacy.vocab import Vocab

    sentence = _parse(source)
    words = _words(sentence)
    if [word["id"] for word in words] != list(range(1, len(words) + 1)) or not words:
        raise ValueError("its words are not numbered from 1; a blank line may be missing")
    if any(not 0 <= (word["head"] or 0) <= len(words) for word in words):
        raise ValueError("a head is none of its words")

    def column(name: str) -> list[str]:
        return [word[name] if word[name] not in (None, "_") else "" for word in words]

    is_parsed = all(word["head"] is not None for word in words) and all(column("deprel"))
    return Doc(
        Vocab(),
        words=[word["form"] for word in words],
        spaces=_spaces(sentence),
        lemmas=column("lemma"),
        pos=column("upos"),
        heads=[(word["head"] or word["id"]) - 1 for word in words] if is_parsed else None,
        deps=column("deprel") if is_parsed else None,
        sent_starts=None if is_parsed else [word["id"] == 1 for word in words],
        user_data={SOURCE: source},
    )


def _spaces(sentence: conllu.TokenList) -> list[bool]:
    joined = {len(_words(sentence))}
    for token in sentence:
        last = token["id"]
        if isinstance(last, tuple) and last[1] == "-":
            first, _, last = last
            joined.update(range(first, last))
        if (token["misc"] or {}).get("SpaceAfter") == "No":
            joined.add(last)
    return [word["id"] not in joined for word in _words(sentence)]


def to_conllu(doc: Doc, tags: Sequence[TaggedWord]) -> str:
    """Return `doc` as CoNLL-U, with its `tags` in the last column. One from `read_conllu` keeps all else that it had.

    A tag's first word gets `Sense` and `SenseConfidence`, and its other words get that word's number as `SenseOf`.
    """
    if SOURCE in doc.user_data:
        sentences = [_parse(doc.user_data[SOURCE])]
        rows = dict(enumerate(_words(sentences[0])))
    else:
        sentences, rows = _sentences_of(doc)
    for row in rows.values():
        row["misc"] = {key: value for key, value in (row["misc"] or {}).items() if key not in SENSE_KEYS} or None
    for tag in tags:
        tokens = [token for span in (tag.span, tag.particle) if span for token in doc.char_span(*span) or ()]
        first, *others = (rows[token.i] for token in tokens if token.i in rows)
        first["misc"] = {**(first["misc"] or {}), "Sense": tag.key, "SenseConfidence": f"{tag.confidence:.2f}"}
        for row in others:
            row["misc"] = {**(row["misc"] or {}), "SenseOf": str(first["id"])}
    return "".join(sentence.serialize() for sentence in sentences)


def _sentences_of(doc: Doc) -> tuple[list[conllu.TokenList], dict[int, conllu.Token]]:
    """Return the sentences, and each row by its token's index. White space has no row."""
    starts = [index for index, starts in enumerate(sentence_starts(doc)) if starts or not index]
    sentences, rows = [], {}
    for start, end in itertools.pairwise([*starts, len(doc)]):
        tokens = [token for token in doc[start:end] if not token.is_space]
        numbers = {token.i: number for number, token in enumerate(tokens, 1)}
        rows.update({token.i: _row(token, numbers) for token in tokens})
        if tokens:
            text = conllu.Metadata(text=" ".join(doc[start:end].text.split()))
            sentences.append(conllu.TokenList([rows[token.i] for token in tokens], text))
    return sentences, rows


def _row(token: Token, numbers: dict[int, int]) -> conllu.Token:
    head = relation = None
    if token.dep_:
        head = next((numbers[above.i] for above in token.ancestors if above.i in numbers), 0)
        relation = token.dep_ if head else "root"
    is_joined = not token.whitespace_ and token.i + 1 < len(token.doc) and not token.nbor().is_space
    values = (numbers[token.i], token.text, token.lemma_, token.pos_, token.tag_, str(token.morph), head, relation, "")
    row = conllu.Token(zip(COLUMNS, (None if value == "" else value for value in values), strict=False))
    row["misc"] = {"SpaceAfter": "No"} if is_joined else None
    return row
