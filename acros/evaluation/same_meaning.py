"""Do a word's senses tell whether two sentences use it in the same meaning? On CoarseWSD-20 and on WiC.

The figure is the AUC of the cosine between two uses, as a test for "same meaning". Chance is 0.5.

Shapes: n uses, X the width of a system's vectors.
"""

import itertools
import os
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from scipy.stats import mannwhitneyu
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import has_dictionary, has_senses
from acros.senses.dictionary import dictionary_control
from acros.senses.follow_ups import FOLLOW_UPS
from acros.senses.last_states import WordUse, follow_up_states, read_prose, read_trees
from acros.senses.sense_reader import SenseReader, with_untrained_control
from acros.senses.shares import Dictionary
from acros.senses.words import tokenize_span
from acros_common.data import read_lines
from acros_common.results import Result

USES_A_MEANING = 15


@dataclass(frozen=True)
class UsePair:
    """Two uses of `word`. The AUC is taken within each `group`, and then averaged."""

    word: str
    first: WordUse
    second: WordUse
    is_same: bool
    group: str


def read_coarsewsd(
    folder: str | os.PathLike[str], words: Sequence[str] | None = None, uses: int = USES_A_MEANING, seed: int = 0
) -> list[UsePair]:
    """Return all pairs among a seeded sample of `uses` sentences for each meaning, of `words` or of all twenty."""
    found = {path.parent.name: path for path in sorted(Path(folder).expanduser().glob("*/train.data.txt"))}
    missing = [word for word in words or () if word not in found]
    if missing or not found:
        raise FileNotFoundError(
            f"{folder} has no {(missing or ['WORD'])[0]}/train.data.txt; give CoarseWSD-20's folder"
        )
    pairs = []
    for word in words or found:
        by_meaning = defaultdict(list)
        for use, meaning in labelled_uses(found[word]):
            by_meaning[meaning].append(use)
        sample = []
        for meaning, its_uses in by_meaning.items():
            sample += [(use, meaning) for use in random.Random(seed).sample(its_uses, min(uses, len(its_uses)))]
        for (first, first_meaning), (second, second_meaning) in itertools.combinations(sample, 2):
            pairs.append(UsePair(word, first, second, first_meaning == second_meaning, group=word))
    return pairs


def labelled_uses(data_file: Path) -> Iterator[tuple[WordUse, str]]:
    """Yield each use in one of CoarseWSD-20's files, with its meaning."""
    for (position, sentence), meaning in _labelled_rows(data_file, columns=2):
        yield _use(sentence, position), meaning


def read_wic(path: str | os.PathLike[str]) -> list[UsePair]:
    """Return the pairs of `SPLIT.data.txt`, which has `SPLIT.gold.txt` beside it. A folder stands for its dev split."""
    data_file = Path(path).expanduser()
    if data_file.is_dir():
        data_file /= "dev.data.txt"
    pairs = []
    for (word, _, positions, first, second), label in _labelled_rows(data_file, columns=5):
        first_position, _, second_position = positions.partition("-")
        if label not in ("T", "F"):
            raise ValueError(f"{data_file} has the label {label!r} for {word!r}; WiC's are T and F")
        pairs.append(UsePair(word, _use(first, first_position), _use(second, second_position), label == "T", "all"))
    return pairs


def _labelled_rows(data_file: Path, columns: int) -> Iterator[tuple[list[str], str]]:
    gold_file = data_file.with_name(data_file.name.replace(".data.", ".gold."))
    rows = [line.strip().split("\t") for line in read_lines(data_file) if line.strip()]
    labels = [line.strip() for line in read_lines(gold_file) if line.strip()]
    if gold_file == data_file or len(rows) != len(labels) or any(len(row) != columns for row in rows):
        raise ValueError(
            f"{data_file} must be a NAME.data.txt of {columns} tab-separated columns, with a label for each row "
            "in NAME.gold.txt; give the publisher's files"
        )
    return zip(rows, labels, strict=True)


def _use(sentence: str, position: str) -> WordUse:
    tokens = sentence.split()
    if not position.isdecimal() or int(position) >= len(tokens):
        raise ValueError(f"{sentence[:60]!r} has no token number {position}; give the publisher's files")
    start = sum(len(token) + 1 for token in tokens[: int(position)])
    return WordUse(" ".join(tokens), (start, start + len(tokens[int(position)])))


@torch.no_grad()
def evaluate(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, pairs: Sequence[UsePair], progress: bool = True
) -> Result:
    """Return the AUC of the model's senses, beside that of their control and of the backbone's last states.

    Example:
        >>> print(evaluate(model, tokenizer, read_wic("WiC/dev.data.txt")))
    """
    uses = list(dict.fromkeys(use for pair in pairs for use in (pair.first, pair.second)))
    vectors = _vectors_at_word(model, tokenizer, uses, progress)
    if has_dictionary(model):
        vectors = _dictionary_vectors(model, tokenizer, uses, progress) | vectors

    number_of = {use: number for number, use in enumerate(uses)}
    firsts = [number_of[pair.first] for pair in pairs]
    seconds = [number_of[pair.second] for pair in pairs]
    cosines = {name: F.cosine_similarity(rows[firsts], rows[seconds]).tolist() for name, rows in vectors.items()}
    metrics = {name: {"auc": _mean_auc(pairs, its_cosines)} for name, its_cosines in cosines.items()}
    rows = [
        {
            "id": number,
            "word": pair.word,
            "human": int(pair.is_same),
            "scores": {name: its_cosines[number] for name, its_cosines in cosines.items()},
        }
        for number, pair in enumerate(pairs)
    ]
    return Result("same-meaning", metrics, rows, {"sentences": len(uses)})


def _dictionary_vectors(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, uses: Sequence[WordUse], progress: bool
) -> dict[str, Tensor]:
    """The shares come from follow-up prompts, or were learned from them, so the states there are a control too."""
    vectors = {}
    for name, pathway in {"model": model.pathway, **dictionary_control(model, tokenizer)}.items():
        dictionary = Dictionary(model, tokenizer, pathway)
        vectors[name] = dictionary.vectors(dictionary.meanings(uses, progress))
    states = follow_up_states(model, tokenizer, uses, FOLLOW_UPS, progress).mean(1)
    return {**vectors, "follow-up-states": states - read_prose(model, tokenizer).mean}


def _vectors_at_word(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, uses: Sequence[WordUse], progress: bool
) -> dict[str, Tensor]:
    """The centred last states (n,X), and the activations of the paper's network if the model has that."""
    pathways = with_untrained_control(model) if has_senses(model) and not has_dictionary(model) else {}
    mean = read_prose(model, tokenizer, progress).mean
    tokenized = [tokenize_span(tokenizer, *use) for use in uses]
    found: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for tree in read_trees(model, [word.ids for word in tokenized], "Sentences" if progress else None):
        readers = {name: SenseReader(model, pathway, tree) for name, pathway in pathways.items()}
        for index, path in tree.paths.items():
            position = tokenized[index].positions[-1]
            for name, reader in readers.items():
                found[name][index] = reader.activations(path, position)
            found["last-states"][index] = tree.states[path[position]].float() - mean
    return {name: torch.stack([rows[index] for index in range(len(uses))]) for name, rows in found.items()}


def _mean_auc(pairs: Sequence[UsePair], cosines: Sequence[float]) -> float | None:
    by_group: dict[str, dict[bool, list[float]]] = defaultdict(lambda: defaultdict(list))
    for pair, cosine in zip(pairs, cosines, strict=True):
        by_group[pair.group][pair.is_same].append(cosine)
    both_kinds = [(group[True], group[False]) for group in by_group.values() if len(group) == 2]
    aucs = [mannwhitneyu(same, other).statistic / (len(same) * len(other)) for same, other in both_kinds]
    return statistics.fmean(aucs) if aucs else None
