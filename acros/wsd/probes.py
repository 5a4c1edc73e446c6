"""Match a word in its context against the same word in a probe: a short text that is made from a gloss."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.last_states import PrefixTree, read_trees
from acros.senses.sense_reader import SenseReader
from acros.senses.words import Span, tokenize_span
from acros.wsd.question import GlossScores, WsdQuestion
from acros.wsd.wordnet import Meaning
from modeling_acros import SensePathway


class Probe(NamedTuple):
    """A text, and the span of the word in it that is read."""

    text: str
    span: Span


MakeProbe = Callable[[Meaning], Probe]
ReadVector = Callable[[Tensor, int], Tensor]  # a path of a tree, and a position in it, to a vector
TreeReader = Callable[[PrefixTree], ReadVector]
SenseReading = Callable[[SenseReader, Tensor, int], Tensor]  # a method of `SenseReader`, such as `activations`


def word_first(meaning: Meaning) -> Probe:
    """Return the paper's probe, "word: gloss" (Figure 4)."""
    return Probe(f"{meaning.lemma}: {meaning.gloss}", (0, len(meaning.lemma)))


def word_alone(meaning: Meaning) -> Probe:
    """Return all of the paper's probe that a causal model sees at the word. Cut here, its ties are exact."""
    return Probe(meaning.lemma, (0, len(meaning.lemma)))


def gloss_first(meaning: Meaning) -> Probe:
    """Return the probe "gloss: word", in which a causal model has seen the gloss when it reads the word."""
    text = f"{meaning.gloss}: {meaning.lemma}"
    return Probe(text, (len(text) - len(meaning.lemma), len(text)))


@dataclass(frozen=True)
class ProbeMatch:
    """Scores by the cosine with a probe: of a `sense_reading`, or of the backbone's hidden states if there is none."""

    make_probe: MakeProbe
    sense_reading: SenseReading | None = None

    def readers(self, name: str, model: PreTrainedModel, controls: Mapping[str, SensePathway]) -> dict[str, TreeReader]:
        """Return the model's reader under `name`, and if it reads senses, each control's under "name/control"."""
        reading = self.sense_reading
        if reading is None:  # The dense control of section 5.1.
            return {name: lambda tree: lambda path, position: tree.states[path[position]]}

        def reader_of(pathway: SensePathway) -> TreeReader:
            return lambda tree: functools.partial(reading, SenseReader(model, pathway, tree))

        pathways = {name: model.pathway} | {f"{name}/{control}": pathway for control, pathway in controls.items()}
        return {label: reader_of(pathway) for label, pathway in pathways.items()}


@torch.no_grad()
def probe_similarities(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    questions: Sequence[WsdQuestion],
    make_probe: MakeProbe,
    readers: Mapping[str, TreeReader],
    progress: bool = False,
) -> dict[str, GlossScores]:
    """Return, for each reader, the cosine between its vectors of the word in the text and in each meaning's probe.

    This is the score of section 4.1. Each distinct text and probe goes through the backbone once, for all readers.
    """
    probes = set()
    for question in questions:
        probes.add(Probe(question.text, question.span))
        probes.update(make_probe(meaning) for meaning in question.meanings)
    vectors = _unit_vectors(model, tokenizer, sorted(probes), readers, progress)

    similarities = {}
    for name in readers:
        similarities[name] = [_cosines(question, make_probe, vectors[name]) for question in questions]
    return similarities


def _unit_vectors(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    probes: Sequence[Probe],
    readers: Mapping[str, TreeReader],
    progress: bool,
) -> dict[str, dict[Probe, Tensor]]:
    """Return each reader's unit vector of each probe, read at the last token of its word."""
    tokenized = [tokenize_span(tokenizer, probe.text, probe.span) for probe in probes]
    sequences = [word.ids for word in tokenized]
    vectors: dict[str, dict[Probe, Tensor]] = {name: {} for name in readers}
    for tree in read_trees(model, sequences, "Probes" if progress else None):
        for name, reader in readers.items():
            read_vector = reader(tree)
            for index, path in tree.paths.items():
                vector = read_vector(path, tokenized[index].positions[-1])
                vectors[name][probes[index]] = F.normalize(vector.float(), dim=0).cpu()
    return vectors


def _cosines(question: WsdQuestion, make_probe: MakeProbe, unit_vectors: Mapping[Probe, Tensor]) -> list[float]:
    in_context = unit_vectors[Probe(question.text, question.span)]
    return [float(in_context @ unit_vectors[make_probe(meaning)]) for meaning in question.meanings]
