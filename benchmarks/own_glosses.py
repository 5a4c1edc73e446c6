"""The method `gloss-fit`, which ranks a user's own glosses: fit its weights, and measure it.

fit SEMCOR: print the weights, from SemCor and from the validation cases of own_glosses.tsv, which are model-written.
calibration ALL: the same kind of questions as SemCor's, from a test set.
languages: the test cases of own_glosses.tsv, beside a sentence encoder.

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
from acros.wsd.disambiguation import locate, own_meanings
from acros.wsd.likelihood import FIT_WEIGHTS, GlossLikelihoods, fit_logits
from acros.wsd.question import WsdQuestion

CASES = Path(__file__).with_suffix(".tsv")
GLOSS_COLUMNS = ("right", "wrong", "also_wrong")
MODEL = "HuggingFaceTB/SmolLM2-135M"
MULTILINGUAL_MODEL = "ibm-granite/granite-4.0-350m"
ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LONGEST_SENTENCE = 140  # characters, to save time

# A word has five glosses: the right one, two of its others, and two of other words. These lists of them are offered.
OFFERS = [[0, 1, 2]] * 4 + [[0, 1], [0, 2]] * 2 + [[0, 1, 2, 3], [0, 2, 4], [1, 2], [3, 4]]
NONE = 5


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


def read_cases(split: str) -> list[dict[str, str]]:
    """Return the model-written cases of one split."""
    with CASES.open(encoding="utf-8") as file:
        return [case for case in csv.DictReader(file, delimiter="\t") if case["split"] == split]


def validation_questions() -> list[WsdQuestion]:
    """Return the validation cases, each with five glosses."""
    cases = read_cases("validation")
    questions = []
    for number, case in enumerate(cases):
        strangers = [cases[number - 43]["right"], cases[number - 29]["wrong"]]
        meanings = own_meanings(case["word"], [*(case[column] for column in GLOSS_COLUMNS), *strangers])
        questions.append(WsdQuestion(case["text"], locate(case["text"], case["word"]).span, meanings))
    return questions


def features_of(model_name: str, questions: list[WsdQuestion]) -> Tensor:
    """Return the features of every gloss: (words, 5, 3)."""
    return torch.stack(GlossLikelihoods(*acros.load_model(model_name), questions, progress=True).fit_features()).float()


def offered(features: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits of every offer for every word, (offers × words, 6), and the right answers."""
    logits = torch.full((len(OFFERS), len(features), NONE + 1), -torch.inf)
    logits[..., NONE] = 0
    for number, offer in enumerate(OFFERS):
        logits[number, :, offer] = fit_logits(features[:, offer], weights)
    answers = torch.tensor([0 if 0 in offer else NONE for offer in OFFERS])
    return logits.flatten(0, 1), answers.repeat_interleave(len(features))


def fit(samples: list[Tensor]) -> Tensor:
    """Return the weights that are best for all `samples` of features, each of which counts equally."""
    weights = torch.zeros(len(FIT_WEIGHTS), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = sum(torch.nn.functional.cross_entropy(*offered(features, weights)) for features in samples)
        value.backward()
        return value

    optimizer.step(loss)
    return weights.detach()


def report(features: Tensor, weights: Tensor) -> None:
    """Print the accuracy and the calibration error over all offers, and how often "none of these" wins."""
    logits, answers = offered(features, weights)
    confidences, chosen = logits.softmax(-1).max(-1)
    error = calibration_error(confidences.tolist(), (chosen == answers).tolist())
    print(f"{len(features)} words, {len(answers):,} offers: {(chosen == answers).float().mean():.1%}, ECE {error:.3f}")
    with_right, *_, with_others, with_strangers = (chosen == NONE).view(len(OFFERS), -1).float().mean(1)
    print(f"none of these: {with_right:.0%} with the right gloss, {with_others:.0%} with the word's other glosses,")
    print(f"{with_strangers:.0%} with other words' glosses")


def languages() -> None:
    """Print how many of the cases each system gets right, by language."""
    from sentence_transformers import SentenceTransformer

    cases = read_cases("test")
    texts, words = [case["text"] for case in cases], [case["word"] for case in cases]
    glosses = [[case[column] for column in GLOSS_COLUMNS] for case in cases]
    model, tokenizer = acros.load_model(MULTILINGUAL_MODEL)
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
    parser.add_argument("--words", type=int, default=200)
    flags = parser.parse_args()
    if flags.task == "languages":
        languages()
        return

    samples = [features_of(MODEL, sample_questions(flags.data, flags.words))]
    weights = torch.tensor(FIT_WEIGHTS)
    if flags.task == "fit":
        samples.append(features_of(MULTILINGUAL_MODEL, validation_questions()))
        weights = fit(samples)
        print("weights:", [round(weight, 2) for weight in weights.tolist()])
    for features in samples:
        report(features, weights)


if __name__ == "__main__":
    main()
