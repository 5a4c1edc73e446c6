"""Train the reader of the method `supervised` on SemCor, for one model. SmolLM2-135M takes 16 minutes on two cores.

WordNet's tag counts come from SemCor, so each word is scored with its own document's tags taken out of them.

Shapes: n words, P parts of a context, D the model's width, K meanings of a word at most.
"""

import argparse
import dataclasses
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm

import acros
from acros.evaluation.raganato import Instance, read_instances
from acros.wsd.evidence import MeaningReader
from acros.wsd.supervised import READERS, SupervisedReader, read_contexts, traits_of
from acros.wsd.wordnet import Meaning, WordNet, load_wordnet

FEWEST_INSTANCES = 601  # The other documents tag only their verbs.
HELD_OUT = 12  # documents
NAME_CLASSES = ("person", "group", "location")  # SemCor gives every name one of these lemmas.
SHARE_OF_BE = 5  # One use in so many is kept.
FEWEST_USES = 10  # of a trait

EPOCHS = 3
WORDS_A_STEP = 256
LEARNING_RATES = (2e-3, 3e-3)  # of the layers, and of the traits
WEIGHT_DECAY = 2.0
DROPOUT = 0.5


class Example(NamedTuple):
    """A word's `context` (P,D), and for each of its `meanings` its tags in other documents and whether it is right."""

    context: Tensor
    meanings: list[Meaning]
    counts: list[int]
    is_right: list[bool]


def tagged_documents(semcor: str) -> list[list[Instance]]:
    """Return SemCor's fully tagged documents in a fixed random order. The first `HELD_OUT` are for validation."""
    documents = defaultdict(list)
    for instance in read_instances(semcor):
        documents[instance.id.partition(".")[0]].append(instance)
    whole = [document for document in documents.values() if len(document) >= FEWEST_INSTANCES]
    random.Random(0).shuffle(whole)
    return whole


def read_examples(reader: MeaningReader, document: Sequence[Instance], in_passages: bool) -> list[Example]:
    """Return the ambiguous words of `document`. As in raw text, a word's meanings are of every part of speech."""
    own_tags = Counter(key for instance in document for key in instance.gold)
    questions, golds = [], []
    for number, instance in enumerate(document):
        question = instance.question
        word, lemma = question.text[slice(*question.span)].lower(), question.meanings[0].lemma
        if (lemma in NAME_CLASSES and not word.startswith(lemma)) or (lemma == "be" and number % SHARE_OF_BE):
            continue
        meanings = list(dict.fromkeys([*question.meanings, *reader.wordnet.look_up(word)]))
        if len(meanings) > 1 and any(meaning.key in instance.gold for meaning in meanings):
            passage = question.passage if in_passages else None
            questions.append(dataclasses.replace(question, meanings=meanings, passage=passage))
            golds.append(instance.gold)

    contexts = read_contexts(reader.backbone, reader.tokenizer, questions).bfloat16()
    examples = []
    for context, question, gold in zip(contexts, questions, golds, strict=True):
        counts = [max(meaning.count - own_tags[meaning.key], 0) for meaning in question.meanings]
        examples.append(Example(context, question.meanings, counts, [one.key in gold for one in question.meanings]))
    return examples


def new_network(reader: MeaningReader, examples: Sequence[Example]) -> SupervisedReader:
    """Return a network that starts as the method `one-pass`."""
    right = Counter(
        one for _, meanings, _, is_right in examples for one, yes in zip(meanings, is_right, strict=True) if yes
    )
    uses = Counter()
    for meaning, count in right.items():
        uses.update(dict.fromkeys(traits_of(reader.wordnet, meaning), count))
    sample = torch.stack([example.context for example in examples[::10]]).float()
    network = SupervisedReader(sample.shape[-1], [trait for trait in uses if uses[trait] >= FEWEST_USES], DROPOUT)
    network.centre, network.spread, network.prose_mean = sample.mean(0), sample.std(0), reader.prose.mean.cpu()
    nn.init.normal_(network.traits.weight, std=0.02)
    nn.init.zeros_(network.output.weight)
    nn.init.zeros_(network.output.bias)
    return network


def logits_of(
    network: SupervisedReader, wordnet: WordNet, vectors: dict[str, Tensor], examples: Sequence[Example]
) -> tuple[Tensor, Tensor]:
    """Return each example's scores, and which of them are right: both (n,K)."""
    sizes = [len(example.meanings) for example in examples]
    meanings = [meaning for example in examples for meaning in example.meanings]
    scores = network(
        torch.stack([example.context for example in examples]).float(),
        torch.repeat_interleave(torch.tensor(sizes)),
        torch.stack([vectors[meaning.key] for meaning in meanings]),
        [network.trait_rows(wordnet, meaning) for meaning in meanings],
        torch.tensor([float(count) for example in examples for count in example.counts]),
    )
    is_right = pad_sequence([torch.tensor(example.is_right) for example in examples], batch_first=True)
    is_real = torch.arange(max(sizes)) < torch.tensor(sizes)[:, None]
    return torch.full(is_real.shape, -1e4).masked_scatter(is_real, scores), is_right


def log_loss(logits: Tensor, is_right: Tensor) -> Tensor:
    """Return the mean of -log p(any right meaning)."""
    return -logits.log_softmax(1).masked_fill(~is_right, -1e4).logsumexp(1).mean()


def fit(reader: MeaningReader, training: list[Example], held_out: list[Example]) -> SupervisedReader:
    """Return a network that is trained on `training`, with the temperature that is best on `held_out`."""
    torch.manual_seed(0)
    meanings = list(dict.fromkeys(meaning for example in training + held_out for meaning in example.meanings))
    vectors = dict(zip((meaning.key for meaning in meanings), reader.vectors_of(meanings), strict=True))
    network = new_network(reader, training)

    layers = [*network.hidden.parameters(), *network.output.parameters()]
    groups = [{"params": layers}, {"params": network.traits.parameters()}]
    groups.append({"params": [network.part_weights], "weight_decay": 0.0})
    optimizer = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
    batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(training)).split(WORDS_A_STEP)]
    rates = [*LEARNING_RATES, LEARNING_RATES[0]]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rates, len(batches), pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    )
    for batch in tqdm(batches, "Training"):
        optimizer.zero_grad()
        log_loss(*logits_of(network, reader.wordnet, vectors, [training[index] for index in batch.tolist()])).backward()
        optimizer.step()
        schedule.step()

    with torch.no_grad():
        logits, is_right = logits_of(network.eval(), reader.wordnet, vectors, held_out)
    network.temperature = min(torch.arange(0.7, 1.5, 0.02), key=lambda value: log_loss(logits / value, is_right))
    accuracy = is_right.gather(1, logits.argmax(1, keepdim=True)).float().mean()
    print(f"right on {accuracy:.1%} of {len(held_out):,} held-out words; temperature {network.temperature:.2f}")
    return network


def main() -> None:
    """Write the reader into the package, where every model with the same states finds it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("semcor", help="SemCor in Raganato et al.'s format.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    flags = parser.parse_args()

    reader = MeaningReader(*acros.load_model(flags.model), load_wordnet())
    training, held_out = [], []
    for number, document in enumerate(tqdm(tagged_documents(flags.semcor), "Reading")):
        # A third of the documents are read a sentence at a time, since users ask about single sentences too.
        (held_out if number < HELD_OUT else training).extend(read_examples(reader, document, number % 3 != 0))
    path = READERS / f"{Path(flags.model).name}.safetensors"
    fit(reader, training, held_out).save(path)
    print(f"saved to {path}")


if __name__ == "__main__":
    main()
