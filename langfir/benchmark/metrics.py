"""The paper's measures of language control: ACC, BLEU on the successful outputs, and their product.

Shapes: S sentences, R resamples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from acros_common.extras import require
from acros_common.language_id import LanguageIdentifier
from acros_common.languages import language_code
from acros_common.repetition import repetition

#: For `evaluate.load`.
EVALUATE_MODULE = str(Path(__file__).with_name("language_control.py"))
FIGURES = ("acc", "bleu", "acc_x_bleu", "repetition")
# Languages that put no spaces between words. sacrebleu's default would make each sentence one token.
TOKENIZERS = {"zh": "zh", "yue": "zh", **dict.fromkeys(("ja", "th", "km", "lo", "my", "bo"), "char")}


@dataclass(frozen=True)
class Score:
    """`values` has one of each of `FIGURES`, and `draws` (R,4) their bootstrap. BLEU runs to 100, the others to 1."""

    values: np.ndarray
    draws: np.ndarray
    successes: Sequence[bool] = ()

    def __getitem__(self, name: str) -> float:
        return float(self.values[FIGURES.index(name)])

    def figures(self) -> dict[str, float]:
        """Each figure, with the ends of its 95% interval if there are draws."""
        figures = {name: self[name] for name in FIGURES}
        for name, draws in zip(FIGURES, self.draws.T, strict=True) if len(self.draws) else ():
            figures[f"{name}_low"], figures[f"{name}_high"] = np.percentile(draws, [2.5, 97.5]).tolist()
        return figures

    @classmethod
    def mean(cls, scores: Sequence["Score"]) -> "Score":
        """Over languages or data sets, each of which counts the same."""
        return cls(np.mean([s.values for s in scores], 0), np.mean([s.draws for s in scores], 0))


def first_line(text: str) -> str:
    """The translation. A base model goes on to write more examples below it."""
    return text.strip().partition("\n")[0].strip()


def score(
    outputs: Sequence[str],
    references: Sequence[str],
    language: str,
    identifier: LanguageIdentifier,
    resamples: int = 1000,
    seed: int = 0,
) -> Score:
    """An output succeeds if its first line is in `language`. With no success, BLEU is 0."""
    if len(outputs) != len(references) or not len(outputs):
        raise ValueError(
            f"{len(outputs)} outputs for {len(references)} references; give one for each, and at least one"
        )
    tokenize = TOKENIZERS.get(language_code(language).partition("-")[0], "13a")
    bleu = require("sacrebleu", "benchmark").BLEU(tokenize=tokenize, effective_order=True, force=True)
    lines = [first_line(output) for output in outputs]
    successes = [identifier.is_in(line, language) for line in lines]
    rows = []
    for line, reference, success in zip(lines, references, successes, strict=True):
        s = bleu.corpus_score([line], [[reference]])
        counts = success * np.array([s.sys_len, s.ref_len, *s.counts, *s.totals])
        rows.append([success, repetition(bleu.tokenizer(line).split()), *counts])
    table = np.array(rows, dtype=float)  # (S,12)

    def figures(items: Any) -> list[float]:
        acc, repeated = table[items, :2].mean(0)
        length, reference_length, *counts = table[items, 2:].sum(0).astype(int).tolist()
        quality = bleu.compute_bleu(counts[:4], counts[4:], length, reference_length, "exp", effective_order=True).score
        return [acc, quality, acc * quality, repeated]

    # One seed draws the same items in every language, which a multi-parallel set makes depend on each other.
    samples = np.random.default_rng(seed).integers(len(table), size=(resamples, len(table)))
    draws = np.array([figures(items) for items in samples]).reshape(resamples, len(FIGURES))
    return Score(np.array(figures(slice(None))), draws, successes)
