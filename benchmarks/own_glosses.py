"""The method `gloss-fit`, which ranks a user's own glosses: fit its weights, and measure it.

fit SEMCOR: print the weights that acros/wsd/likelihood.py holds.
calibration ALL: the same kind of questions, from a test set.
languages: own_glosses.tsv, whose cases are model-written, beside a sentence encoder.

A dictionary's entries are coarser than WordNet's, so a question's wrong glosses are from other categories of WordNet.
"""

import argparse
import csv
import dataclasses
import random
from collections import Counter
from pathlib import Path

import torch
from calibration import calibration_error
from torch import Tensor

import acros
from acros.evaluation.raganato import read_instances
from acros.wsd.disambiguation import own_meanings
from acros.wsd.likelihood import FIT_WEIGHTS, NONE_SCORE, GlossLikelihoods
from acros.wsd.question import WsdQuestion

CASES = Path(__file__).with_suffix(".tsv")
GLOSS_COLUMNS = ("right", "wrong", "also_wrong")
ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LONGEST_SENTENCE = 140  # characters, to save time

# A word has five glosses: the right one, two of its others, and two of other words. These lists of them are offered.
OFFERS = [[0, 1, 2]] * 4 + [[0, 1], [0, 2]] * 2 + [[0, 1, 2, 3], [0, 2, 4], [1, 2], [3, 4]]


def sample_questions(path: str, count: int) -> list[WsdQuestion]:
    """Return questions about `count` different words, each with its five glosses."""
    rng = random.Random(0)
    instances = read_instances(path)
    questions = {}
    for instance in rng.sample(instances, len(instances)):
        question, wordnet = instance.question, instance.question.wordnet
        word, lemma = question.text[slice(*question.span)], question.meanings[0].lemma
        by_category = {wordnet.synset_of(one.key).category: one.gloss for one in reversed(question.meanings)}
        for key in instance.gold:
            by_category.pop(wordnet.synset_of(key).category, None)
        right = [meaning.gloss for meaning in question.meanings if meaning.key in instance.gold]
        if right and len(by_category) > 1 and len(question.text) <= LONGEST_SENTENCE and word[0] == lemma[0]:
            strangers = [other.question.meanings[0].gloss for other in rng.sample(instances, 2)]
            meanings = own_meanings(word, [right[0], *rng.sample(list(by_category.values()), 2), *strangers])
            questions.setdefault(lemma, dataclasses.replace(question, meanings=meanings))
        if len(questions) == count:
            break
    return list(questions.values())


def offered(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits of every offer from `scores` (words, 5), with "none of these" last, and the right answers."""
    is_offered = torch.tensor([[place in offer for place in range(5)] + [True] for offer in OFFERS])
    logits = torch.nn.functional.pad(scores, (0, 1))[:, None].masked_fill(~is_offered, -torch.inf)
    return logits.flatten(0, 1), torch.where(is_offered[:, 0], 0, 5).repeat(len(scores))


def fit(features: Tensor) -> Tensor:
    """Return the weights of `features` (words, 5, 4), and then the score of "none of these"."""
    weights = torch.zeros(features.shape[-1] + 1, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = torch.nn.functional.cross_entropy(*offered(features @ weights[:-1] - weights[-1]))
        value.backward()
        return value

    optimizer.step(loss)
    return weights.detach()


def report(features: Tensor, weights: Tensor) -> None:
    """Print the accuracy and the calibration error over all offers, and how often "none of these" wins."""
    logits, answers = offered(features @ weights[:-1] - weights[-1])
    confidences, chosen = logits.softmax(-1).max(-1)
    error = calibration_error(confidences.tolist(), (chosen == answers).tolist())
    print(f"{len(features)} words, {len(answers):,} offers: {(chosen == answers).float().mean():.1%}, ECE {error:.3f}")
    says_none = (chosen == 5).view(len(features), -1).float().mean(0)
    print(f"none of these: {says_none[0]:.0%} with the right gloss, {says_none[-2]:.0%} with the word's other glosses,")
    print(f"{says_none[-1]:.0%} with other words' glosses")


def languages(model_name: str, split: str) -> None:
    """Print how many of the cases each system gets right, by language."""
    from sentence_transformers import SentenceTransformer

    with CASES.open(encoding="utf-8") as file:
        cases = [case for case in csv.DictReader(file, delimiter="\t") if case["split"] == split]
    texts, words = [case["text"] for case in cases], [case["word"] for case in cases]
    glosses = [[case[column] for column in GLOSS_COLUMNS] for case in cases]
    model, tokenizer = acros.load_model(model_name)
    rankings = acros.disambiguate(model, tokenizer, texts, words, glosses)
    controls = acros.disambiguate(model, tokenizer, texts, words, glosses, "context")
    encoder = SentenceTransformer(ENCODER)
    cosines = [encoder.similarity(*map(encoder.encode, both)) for both in zip(texts, glosses, strict=True)]
    answers = {
        "gloss-fit": [ranking[0].gloss for ranking in rankings],
        'gloss-fit, with "none of these" as wrong': [ranking.best and ranking.best.gloss for ranking in rankings],
        "context": [ranking[0].gloss for ranking in controls],
        "encoder": [its_glosses[row.argmax()] for its_glosses, row in zip(glosses, cosines, strict=True)],
    }
    for system, chosen in answers.items():
        right = Counter(case["language"] for case, gloss in zip(cases, chosen, strict=True) if gloss == case["right"])
        print(f"{system}: {right.total()} of {len(cases)}; {dict(right)}")
    print(f"mean probability of the first gloss: {sum(one[0].probability for one in rankings) / len(cases):.2f}")


def main() -> None:
    """Run one task."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["fit", "calibration", "languages"])
    parser.add_argument("data", nargs="?", help="In Raganato et al.'s format.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--words", type=int, default=200)
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    flags = parser.parse_args()
    if flags.task == "languages":
        return languages(flags.model, flags.split)

    questions = sample_questions(flags.data, flags.words)
    features = torch.tensor(GlossLikelihoods(*acros.load_model(flags.model), questions, progress=True).fit_features())
    weights = fit(features) if flags.task == "fit" else torch.tensor([*FIT_WEIGHTS, NONE_SCORE])
    print("weights:", [round(weight, 2) for weight in weights.tolist()])
    return report(features, weights)


if __name__ == "__main__":
    main()
