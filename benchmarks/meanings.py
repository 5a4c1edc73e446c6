"""Measure the meanings that `find_meanings` finds, beside a sentence encoder's vectors under the same clustering.

  balanced  CoarseWSD-20, with up to 20 sentences of each meaning: the adjusted Rand index, as a mean over words
  natural   the same with 60 sentences as they come, where one meaning may have nearly all
  whole     the share of words with one meaning that are not split: 30 uses of each in Wikipedia and Wikinews

The encoder's threshold is chosen here on the validation words, as ours was. --split validation shows ours at each.
"""

import argparse
import functools
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from sentence_transformers import SentenceTransformer
from sklearn.metrics import adjusted_rand_score
from torch import Tensor
from tqdm.auto import tqdm

import acros
from acros.evaluation.same_meaning import labelled_uses
from acros.meanings.clustering import SAME_MEANING, find_centres
from acros.meanings.corpus import Hit, hit_at, search
from acros.meanings.finding import context_of, sort_uses
from acros.meanings.predictions import Predictor
from acros.senses.last_states import WordUse
from acros_common.results import aligned

AMBIGUOUS = {
    "validation": "apple bank bow club deck hood mole pound spring trunk",
    "test": "arm bass chair crane digit java pitcher seal square yard",
}
#: Model-chosen, as words that have one meaning in such text.
UNAMBIGUOUS = {
    "validation": "island vaccine bicycle ambassador flood guitar",
    "test": "airport museum volcano helicopter oxygen cathedral poet wheat lawyer earthquake",
}
A_MEANING, NATURAL, WHOLE, SHOWN = 20, 60, 30, 50
FEWEST = 5  # A few meanings have a single sentence.
THRESHOLDS = [step / 50 for step in range(5, 50)]
ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

Embed = Callable[[str, Sequence[WordUse]], Tensor]


class Sample(NamedTuple):
    """Some uses of one word, and their true meanings."""

    part: str
    word: str
    uses: Sequence[WordUse]
    labels: Sequence[str]


def samples(data: Path, split: str) -> Iterator[Sample]:
    for word in AMBIGUOUS[split].split():
        rows = list(labelled_uses(data / "coarsewsd20" / word / "train.data.txt"))
        random.Random(0).shuffle(rows)
        counts = Counter(label for _, label in rows)
        balanced = [
            row for label in counts if counts[label] >= FEWEST for row in [r for r in rows if r[1] == label][:A_MEANING]
        ]
        for part, chosen in {"balanced": balanced, "natural": rows[:NATURAL]}.items():
            yield Sample(part, word, [context_of(hit_at(*use)) for use, _ in chosen], [label for _, label in chosen])
    texts = list(acros.read_texts(data / "text/train.jsonl.gz"))
    for word in UNAMBIGUOUS[split].split():
        hits = some_hits(texts, word, WHOLE)
        yield Sample("whole", word, list(map(context_of, hits)), ["one"] * len(hits))


def some_hits(texts: Sequence[str], word: str, count: int) -> list[Hit]:
    hits = search([text for text in texts if word in text], word, progress=False)
    random.Random(0).shuffle(hits)
    return hits[:count]


def embedded(chosen: Sequence[Sample], embed: Embed) -> list[tuple[Sample, Tensor]]:
    return [(sample, embed(sample.word, sample.uses)) for sample in tqdm(chosen, leave=False)]


def figures(read: Sequence[tuple[Sample, Tensor]], threshold: float) -> dict[str, float]:
    """With one true meaning, the index is 1 if the word is left whole, and else 0."""
    scores = defaultdict(list)
    for sample, vectors in read:
        found = (vectors @ find_centres(vectors, threshold=threshold).T).argmax(-1).tolist()
        scores[sample.part].append(adjusted_rand_score(sample.labels, found))
        if sample.part == "balanced":
            scores["right number"].append(len(set(found)) == len(set(sample.labels)))
            given = (vectors @ find_centres(vectors, len(set(sample.labels))).T).argmax(-1).tolist()
            scores["balanced, number given"].append(adjusted_rand_score(sample.labels, given))
    return {part: statistics.fmean(values) for part, values in scores.items()}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="The folder of public data.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--split", choices=AMBIGUOUS, default="test")
    parser.add_argument("--show", nargs="+", metavar="WORD", help="Only print these words' meanings in the text.")
    flags = parser.parse_args()

    model, tokenizer = acros.load_model(flags.model)
    if flags.show:
        texts = list(acros.read_texts(flags.data / "text/train.jsonl.gz"))
        for word in flags.show:
            found = sort_uses(model, tokenizer, word, some_hits(texts, word, SHOWN))
            print(f"{word}: {' · '.join(f'{meaning.name} ({meaning.count})' for meaning in found.meanings)}")
        return
    encode = functools.partial(SentenceTransformer(ENCODER).encode, convert_to_tensor=True)
    chosen = list(samples(flags.data, flags.split))

    def by_encoder(_: str, uses: Sequence[WordUse]) -> Tensor:
        return F.normalize(encode([use.text for use in uses]).cpu())

    ours = embedded(chosen, lambda word, uses: Predictor(model, tokenizer, word).directions(uses))
    to_tune_on = embedded(list(samples(flags.data, "validation")), by_encoder)
    tuned = max(THRESHOLDS, key=lambda each: sum(map(figures(to_tune_on, each).get, ("balanced", "natural", "whole"))))
    rows = {f"ours, {each}": figures(ours, each) for each in ([SAME_MEANING] if flags.split == "test" else THRESHOLDS)}
    rows[f"sentence encoder, {tuned}"] = figures(embedded(chosen, by_encoder), tuned)
    header = ["", *next(iter(rows.values()))]
    print(aligned([header, *([name, *(f"{value:.3f}" for value in row.values())] for name, row in rows.items())]))


if __name__ == "__main__":
    main()
