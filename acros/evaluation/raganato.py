"""All-words word sense disambiguation, in the format of Raganato et al. (2017)."""

import copy
import itertools
import os
import re
import statistics
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import has_dictionary
from acros.senses.dictionary import dictionary_control
from acros.senses.sense_reader import untrained_pathway
from acros.senses.words import Span
from acros.wsd.methods import METHODS, check_methods, methods_for, score_meanings
from acros.wsd.question import Placed, WsdQuestion, in_passages
from acros.wsd.wordnet import load_wordnet
from acros_common.data import read_lines
from acros_common.data.files import read_elements
from acros_common.json_types import JsonObject
from acros_common.results import Result

NO_SPACE_BEFORE = re.compile(r"[.,;:!?%)]+|n't|'(s|d|m|re|ve|ll)?")
ESCAPES = {"``": '"', "''": '"', "-LRB-": "(", "-RRB-": ")"}


@dataclass(frozen=True)
class Instance:
    """One word to disambiguate, and in `gold` the WordNet sense keys that count as right."""

    id: str
    question: WsdQuestion
    gold: frozenset[str]


class _Verdict(NamedTuple):
    """How one system did on one instance."""

    right: bool
    tied: bool
    right_with_ties_to_first: bool


def read_instances(path: str | os.PathLike[str], wordnet: str | None = None) -> list[Instance]:
    """Return the instances of `NAME.data.xml`, which has `NAME.gold.key.txt` beside it. Either may be gzipped.

    `path` is that file or its folder. `wordnet` is WordNet 3.0's folder, if it is in no usual place.
    """
    data_file = Path(path).expanduser()
    if data_file.is_dir():
        data_file = _one_file(data_file, "*.data.xml*")
    if not data_file.exists():
        raise FileNotFoundError(f"no such file: {data_file}; give NAME.data.xml or its folder")
    corpus_name = data_file.name.partition(".data.xml")[0]
    key_file = _one_file(data_file.parent, f"{corpus_name}.gold.key.txt*")
    gold = {name: frozenset(keys) for name, *keys in map(str.split, read_lines(key_file))}
    dictionary = load_wordnet(wordnet)

    instances = []
    for sentence, spans, placed in _sentences(data_file):
        for token, span in zip(sentence, spans, strict=True):
            if token.tag != "instance":
                continue
            name = token.get("id", "")
            meanings = dictionary.meanings(token.get("lemma", "").lower(), token.get("pos", ""))
            if not gold.get(name) or not meanings:
                raise ValueError(
                    f"{data_file}: instance {name!r} has no key in {key_file.name}, or no lemma in WordNet 3.0"
                )
            instances.append(Instance(name, placed.question(span, meanings, dictionary), gold[name]))
    return instances


def evaluate(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    instances: Sequence[Instance],
    methods: Sequence[str] | None = None,
    progress: bool = True,
) -> Result:
    """Return the F1 of `methods`, by default all that the model can run. Sense methods stand beside random senses.

    Every instance is answered, so F1 is accuracy. Ties are broken by a hash, which knows nothing of WordNet's order;
    `f1_ties_to_first` breaks them by that order instead, as the paper's probe does.

    Example:
        >>> print(evaluate(model, tokenizer, read_instances("ALL.data.xml"), ["first-sense", "one-pass"]))
    """
    methods = methods or methods_for(model, tokenizer)
    check_methods(model, tokenizer, methods)
    if not instances:
        raise ValueError("there are no instances to evaluate")
    controls = {}
    if any(METHODS[method].uses_senses for method in methods):
        if has_dictionary(model):
            controls = dictionary_control(model, tokenizer)
        else:
            controls["untrained"] = untrained_pathway(model)
    ambiguous = [instance.question for instance in instances if len(instance.question.meanings) > 1]
    scores_by_system = score_meanings(model, tokenizer, ambiguous, methods, controls, progress)

    rows = [_empty_row(instance) for instance in instances]
    not_first = [row for row in rows if row["keys"][0] not in row["gold"]]
    metrics = {}
    for system, ambiguous_scores in scores_by_system.items():
        remaining = iter(ambiguous_scores)
        verdicts = []
        for row in rows:
            scores = next(remaining) if len(row["keys"]) > 1 else [0.0]
            verdict = _judge(row, scores)
            row["candidates"][system] = scores
            row["scores"][system] = float(verdict.right)
            verdicts.append(verdict)
        metrics[system] = _figures(system, verdicts, not_first)
    return Result("wsd", metrics, rows, {"not_first": len(not_first)})


def _one_file(folder: Path, pattern: str) -> Path:
    files = sorted(folder.glob(pattern))
    if len(files) != 1:
        raise FileNotFoundError(f"{folder} has {len(files)} files named {pattern}; it needs exactly one")
    return files[0]


def _sentences(data_file: Path) -> Iterator[tuple[Element, list[Span], Placed]]:
    """A sentence's id, such as "d000.s001", starts with its text's."""
    elements = map(copy.deepcopy, read_elements(data_file, "sentence"))  # The reader clears its own.
    for _, text in itertools.groupby(elements, lambda sentence: sentence.get("id", "").rpartition(".")[0]):
        sentences = list(text)
        written = [detokenize(sentence) for sentence in sentences]
        placed = in_passages([sentence for sentence, _ in written])
        yield from zip(sentences, (spans for _, spans in written), placed, strict=True)


def detokenize(sentence: Element) -> tuple[str, list[Span]]:
    """Return the sentence as it would be written, and where each of its tokens lies in that text."""
    text = ""
    spans = []
    for token in sentence:
        word = token.text or ""
        word = ESCAPES.get(word, word)
        if text and not text.endswith("(") and not NO_SPACE_BEFORE.fullmatch(word):
            text += " "
        spans.append((len(text), len(text) + len(word)))
        text += word
    return text, spans


def _empty_row(instance: Instance) -> JsonObject:
    """Each system adds whether it was right to `scores`, and its score for each of `keys` to `candidates`."""
    keys = [meaning.key for meaning in instance.question.meanings]
    return {"id": instance.id, "gold": sorted(instance.gold), "keys": keys, "scores": {}, "candidates": {}}


def _judge(row: JsonObject, scores: Sequence[float]) -> _Verdict:
    def tie_breaker(key: str) -> tuple[int, str]:
        return zlib.crc32(f"{row['id']} {key}".encode()), key

    top_score = max(scores)
    best = [key for key, score in zip(row["keys"], scores, strict=True) if score == top_score]
    answer = min(best, key=tie_breaker)
    return _Verdict(right=answer in row["gold"], tied=len(best) > 1, right_with_ties_to_first=best[0] in row["gold"])


def _figures(system: str, verdicts: Sequence[_Verdict], not_first: Sequence[JsonObject]) -> JsonObject:
    """`not_first` holds the rows whose answer is not WordNet's first sense."""
    method = METHODS[system.partition("/")[0]]
    return {
        "f1": 100 * statistics.fmean(verdict.right for verdict in verdicts),
        "f1_not_first": 100 * statistics.fmean(row["scores"][system] for row in not_first) if not_first else None,
        "tied": statistics.fmean(verdict.tied for verdict in verdicts),
        "f1_ties_to_first": 100 * statistics.fmean(verdict.right_with_ties_to_first for verdict in verdicts),
        "uses_senses": method.uses_senses,
        "uses_prior": method.uses_prior,
    }
