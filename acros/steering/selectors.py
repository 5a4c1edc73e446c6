"""Lexical steering: scale the senses of one word, to change which words come next (section 4.2 of the paper).

Shapes: B batch, J positions so far, K senses, V vocabulary.
"""

import random

from torch import Tensor

from acros.steering.solver import EditSolver, NextToken, TargetTokens

SELECTORS = ("target-best", "self-top-k", "contribution-norm", "random", "norm")
OWN_SUBSTITUTES, SEARCHED = 20, 256


def own_substitutes(next_token: NextToken, words: dict[int, str], word: str) -> TargetTokens:
    """The paper's stand-in for gold substitutes: the model's likeliest whole words other than `word`."""
    likeliest = next_token.p.topk(min(SEARCHED, len(next_token.p))).indices.tolist()
    ids = [i for i in likeliest if i in words and words[i].lower() != word.lower()][:OWN_SUBSTITUTES]
    return TargetTokens(ids, [1.0] * len(ids))


def select_senses(
    handles: EditSolver, senses: Tensor, target: TargetTokens, own: TargetTokens, boost: float, rng: random.Random
) -> dict[str, int]:
    """The sense that each of the paper's selectors would boost, given the anchor's senses (K,D)."""
    for_target, for_own = handles.next_token.best_of((boost - 1) * handles.slopes, target, own)
    return {
        "target-best": for_target,
        "self-top-k": for_own,
        "contribution-norm": int(handles.directions.norm(dim=-1).argmax()),
        "random": rng.randrange(len(senses)),
        "norm": int(senses.norm(dim=-1).argmax()),
    }
