"""Choose the weight of the context's evidence against WordNet's prior, from a result of `acros eval wsd` on SemCor.

WordNet's tag counts come from SemCor, so on SemCor they have seen the answers. Each instance is therefore scored
with its own document's tags taken out of the counts.
"""

import argparse
from collections import Counter

import numpy as np
from scipy.special import logsumexp

from acros.evaluation.raganato import read_instances
from acros.wsd.disambiguation import with_prior
from acros_common.results import Result

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("result", help="It must have the method `context`.")
parser.add_argument("semcor", help="SemCor in Raganato et al.'s format.")
flags = parser.parse_args()

instances = {instance.id: instance for instance in read_instances(flags.semcor)}
tags = Counter((name.partition(".")[0], key) for name, instance in instances.items() for key in instance.gold)
rows = Result.load(flags.result).rows


def judge(row, weight):
    """Whether the best meaning is right, and the log-loss of the right ones, which is less noisy."""
    meanings, document = instances[row["id"]].question.meanings, row["id"].partition(".")[0]
    counts = [max(meaning.count - tags[document, meaning.key], 0) for meaning in meanings]
    scores = np.array([with_prior(*pair, weight) for pair in zip(row["candidates"]["context"], counts, strict=True)])
    right = np.isin(row["keys"], row["gold"])
    return right[scores.argmax()], logsumexp(scores) - logsumexp(scores[right])


for weight in (0, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1):
    accuracy, loss = np.mean([judge(row, weight) for row in rows], 0)
    print(f"weight {weight}: F1 {100 * accuracy:.1f}, log-loss {loss:.4f}")
