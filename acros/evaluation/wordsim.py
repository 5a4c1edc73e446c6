"""Word similarity (WS-353, SimLex-999): Spearman's correlation of each sense's cosines with human ratings."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from acros.evaluation.significance import spearman
from acros.senses.checks import has_senses
from acros.senses.sense_reader import with_untrained_control
from acros.senses.words import word_tokens
from acros_common.data import read_rows
from acros_common.results import Result

Pair = tuple[str, str, float]
COLUMNS = [
    ("word 1", "word1", "word_1"),
    ("word 2", "word2", "word_2"),
    ("human (mean)", "simlex999", "score", "similarity", "rating"),
]


def read_pairs(path: str | os.PathLike[str], **options: Any) -> list[Pair]:
    """Word, word and rating, with or without a header; `#` starts a comment."""
    pairs = []
    for line, (first, second, rating) in read_rows(path, COLUMNS, headerless=True, comment="#", **options):
        try:
            value = float(str(rating).replace(",", "."))
        except ValueError:
            value = math.nan
        if not (first and second and math.isfinite(value)):
            raise ValueError(
                f"{path}, line {line}: expected two words and a number, but found {(first, second, rating)}; "
                "name the columns word1, word2 and score, and start other lines with #"
            )
        pairs.append((str(first), str(second), value))
    return pairs


@torch.no_grad()
def evaluate(model: Any, tokenizer: Any, pairs: Sequence[Pair], progress: bool = True) -> Result:
    """Beside an untrained pathway and the raw embeddings. As in the paper, "best" is chosen on these same pairs."""
    if len(pairs) < 3:
        raise ValueError(f"a correlation takes 3 pairs or more, and there are {len(pairs)}")
    systems: dict[str, Callable[[Tensor], Tensor]] = {}
    if has_senses(model):
        systems = {name: pathway.sense_network for name, pathway in with_untrained_control(model).items()}
    systems["embeddings"] = lambda embeddings: embeddings[:, None].float()
    words = sorted({word for pair in pairs for word in pair[:2]})
    tokens = [word_tokens(tokenizer, word) for word in words]
    embeddings = model.get_input_embeddings()(torch.tensor([t for ids in tokens for t in ids], device=model.device))

    rows: list[dict[str, Any]] = [{"id": i, "words": p[:2], "human": p[2], "scores": {}} for i, p in enumerate(pairs)]
    metrics = {}
    for system, senses_of in systems.items():
        parts = senses_of(embeddings).split([len(ids) for ids in tokens])
        vectors = {word: F.normalize(part.mean(0), dim=-1) for word, part in zip(words, parts, strict=True)}  # (K,D)
        cosines = torch.stack([(vectors[a] * vectors[b]).sum(-1) for a, b, _ in pairs], 1).float().cpu().numpy()
        correlations = spearman(cosines, [[rating for *_, rating in pairs]])
        best = int(correlations.argmax())
        metrics[system] = {"mean": float(correlations.mean()), "best": float(correlations[best]), "best_sense": best}
        for row, cosine in zip(rows, cosines[best].tolist(), strict=True):
            row["scores"][system] = cosine
    return Result("wordsim", metrics, rows)
