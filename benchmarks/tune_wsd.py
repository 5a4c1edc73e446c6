"""Choose the weight of the context's evidence against WordNet's prior, from a result of `acros eval wsd` on SemCor.

WordNet's tag counts come from SemCor, so on SemCor they have seen the answers. Each instance is therefore scored
with its own document's tags taken out of the counts.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from acros.evaluation.raganato import Instance, read_instances
from acros.wsd.question import with_prior
from acros_common.results import Result

WEIGHTS = (0, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1)


@dataclass(frozen=True)
class Candidates:
    """For each meaning of one instance: the context's evidence, its tags in other documents, and if it is right."""

    evidence: Sequence[float]
    counts: Sequence[int]
    is_right: np.ndarray

    def judge(self, weight: float) -> tuple[bool, float]:
        """Return whether the best meaning is right, and the log-loss of the right ones, which is less noisy."""
        both = zip(self.evidence, self.counts, strict=True)
        scores = np.array([with_prior(evidence, count, weight) for evidence, count in both])
        log_loss = logsumexp(scores) - logsumexp(scores[self.is_right])
        return self.is_right[scores.argmax()], log_loss


def document_of(instance_id: str) -> str:
    """Return "d000" for "d000.s001.t002"."""
    return instance_id.partition(".")[0]


def counts_from_other_documents(instances: Sequence[Instance]) -> dict[str, list[int]]:
    """Return the tag counts of each instance's meanings, without the tags in its own document, by its id."""
    tags_by_document: dict[str, Counter[str | None]] = defaultdict(Counter)
    for instance in instances:
        tags_by_document[document_of(instance.id)].update(instance.gold)
    counts = {}
    for instance in instances:
        own_tags = tags_by_document[document_of(instance.id)]
        counts[instance.id] = [max(meaning.count - own_tags[meaning.key], 0) for meaning in instance.question.meanings]
    return counts


def read_candidates(result_path: str, semcor_path: str) -> list[Candidates]:
    """Return the candidates of each instance in the result."""
    counts = counts_from_other_documents(read_instances(semcor_path))
    return [
        Candidates(row["candidates"]["context"], counts[row["id"]], np.isin(row["keys"], row["gold"]))
        for row in Result.load(result_path).rows
    ]


def main() -> None:
    """Print the F1 and the log-loss at each weight."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", help="It must have the method `context`.")
    parser.add_argument("semcor", help="SemCor in Raganato et al.'s format.")
    flags = parser.parse_args()

    instances = read_candidates(flags.result, flags.semcor)
    for weight in WEIGHTS:
        accuracy, log_loss = np.mean([candidates.judge(weight) for candidates in instances], axis=0)
        print(f"weight {weight}: F1 {100 * accuracy:.1f}, log-loss {log_loss:.4f}")


if __name__ == "__main__":
    main()
