"""The paper's measures of language control: ACC, BLEU on the successful outputs, and their product.

Shapes: S sentences, R resamples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from acros_common.extras import require
from acros_common.language_id import LanguageIdentifier
from acros_common.languages import language_code
from acros_common.repetition import repetition

if TYPE_CHECKING:
    from sacrebleu import BLEU

#: For `evaluate.load`.
EVALUATE_MODULE = str(Path(__file__).parent / "benchmark" / "language_control.py")
FIGURES = ("acc", "bleu", "acc_x_bleu", "repetition")
#: sacrebleu's tokenizers for languages that put no spaces between words. Its default would make a sentence one token.
UNSPACED_TOKENIZERS = {
    "zh": "zh",
    "yue": "zh",
    "ja": "char",
    "th": "char",
    "km": "char",
    "lo": "char",
    "my": "char",
    "bo": "char",
}
DEFAULT_TOKENIZER = "13a"
NGRAM_ORDERS = 4


@dataclass(frozen=True)
class Score:
    """The figures of some outputs, by name: `score["acc"]`. BLEU and its product run to 100, the others to 1.

    Attributes:
        values: one for each of `FIGURES`, (4,).
        draws: the same for each bootstrap resample, (R,4).
        successes: whether each output is in the language. Empty for a mean.
    """

    values: np.ndarray
    draws: np.ndarray
    successes: Sequence[bool] = ()

    def __getitem__(self, name: str) -> float:
        return float(self.values[FIGURES.index(name)])

    def figures(self) -> dict[str, float]:
        """Return each figure and, if there are draws, the ends of its 95% interval as NAME_low and NAME_high."""
        figures = {name: self[name] for name in FIGURES}
        if len(self.draws):
            for name, draws in zip(FIGURES, self.draws.T, strict=True):
                low, high = np.percentile(draws, [2.5, 97.5]).tolist()
                figures[f"{name}_low"] = low
                figures[f"{name}_high"] = high
        return figures

    def lead_over(self, other: "Score", name: str) -> tuple[float, float, float]:
        """Return how far the figure `name` is above `other`'s, and the ends of that lead's 95% interval.

        The interval is paired: both scores must be of the same sentences, resampled with one seed.
        """
        column = FIGURES.index(name)
        low, high = np.percentile(self.draws[:, column] - other.draws[:, column], [2.5, 97.5]).tolist()
        return self[name] - other[name], low, high

    @classmethod
    def mean(cls, scores: Sequence["Score"]) -> "Score":
        """Return the mean over languages or data sets, each of which counts the same."""
        values = np.mean([one.values for one in scores], axis=0)
        draws = np.mean([one.draws for one in scores], axis=0)
        return cls(values, draws)


def first_line(text: str) -> str:
    """Return the first line that is not blank: the translation. A base model goes on to write more examples below."""
    return text.strip().partition("\n")[0].strip()


def score(
    outputs: Sequence[str],
    references: Sequence[str],
    language: str,
    identifier: LanguageIdentifier,
    resamples: int = 1000,
    seed: int = 0,
) -> Score:
    """Return ACC, BLEU, ACC x BLEU and the repetition of `outputs`, with `resamples` bootstrap draws of each.

    An output succeeds if `identifier` puts its first line in `language`. With no success, BLEU is 0.

    Example:
        >>> score(outputs, references, "de", LanguageIdentifier())["acc_x_bleu"]
    """
    if len(outputs) != len(references) or not len(outputs):
        raise ValueError(
            f"{len(outputs)} outputs for {len(references)} references; give one for each, and at least one"
        )
    bleu = _bleu_for(language)
    lines = [first_line(output) for output in outputs]
    successes = [identifier.is_in(line, language) for line in lines]
    statistics = np.array(
        [
            _sentence_statistics(bleu, line, reference, success)
            for line, reference, success in zip(lines, references, successes, strict=True)
        ],
        dtype=float,
    )

    # One seed draws the same items in every language, which a multi-parallel set makes depend on each other.
    samples = np.random.default_rng(seed).integers(len(lines), size=(resamples, len(lines)))
    draws = np.array([_corpus_figures(bleu, statistics, sample) for sample in samples])
    values = np.array(_corpus_figures(bleu, statistics, slice(None)))
    return Score(values, draws.reshape(resamples, len(FIGURES)), successes)


def _bleu_for(language: str) -> "BLEU":
    without_script = language_code(language).partition("-")[0]
    tokenizer = UNSPACED_TOKENIZERS.get(without_script, DEFAULT_TOKENIZER)
    return require("sacrebleu", "experiments").BLEU(tokenize=tokenizer, effective_order=True, force=True)


def _sentence_statistics(bleu: "BLEU", line: str, reference: str, success: bool) -> list[float]:
    """Return the success, the repetition, and BLEU's ten counts, which are 0 for an output in another language.

    The counts add up over sentences, so a resample's BLEU needs no text to be tokenised again.
    """
    sentence = bleu.corpus_score([line], [[reference]])
    counts = success * np.array([sentence.sys_len, sentence.ref_len, *sentence.counts, *sentence.totals])
    words = bleu.tokenizer(line).split()
    return [success, repetition(words), *counts]


def _corpus_figures(bleu: "BLEU", statistics: np.ndarray, sentences: np.ndarray | slice) -> list[float]:
    """Return `FIGURES` over some `sentences`, from the `_sentence_statistics` of all, (S,12)."""
    accuracy, repeated = statistics[sentences, :2].mean(0)
    length, reference_length, *ngrams = statistics[sentences, 2:].sum(0).astype(int).tolist()
    quality = bleu.compute_bleu(
        correct=ngrams[:NGRAM_ORDERS],
        total=ngrams[NGRAM_ORDERS:],
        sys_len=length,
        ref_len=reference_length,
        smooth_method="exp",
        effective_order=True,
    ).score
    return [accuracy, quality, accuracy * quality, repeated]
