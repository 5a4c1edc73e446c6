"""The paper's five ways to select the one sense that is boosted (section 4.2 and Table 6)."""

import random

from torch import Tensor

from acros.steering.solver import EditSolver, NextToken, TargetTokens

SELECTORS = ("target-best", "self-top-k", "contribution-norm", "random", "norm")
OWN_SUBSTITUTES = 20
TOKENS_SEARCHED = 256  # for those substitutes, from the likeliest down


def own_substitutes(next_token: NextToken, words: dict[int, str], word: str) -> TargetTokens:
    """Return the paper's stand-in for gold substitutes: the model's likeliest next words other than `word`.

    Args:
        words: The tokens that are whole words, by id, as `whole_words` gives them.
    """
    probabilities = next_token.probabilities
    likeliest = probabilities.topk(min(TOKENS_SEARCHED, len(probabilities))).indices.tolist()
    substitutes = [token for token in likeliest if token in words and words[token].lower() != word.lower()]
    return TargetTokens.equally_weighted(substitutes[:OWN_SUBSTITUTES])


def select_senses(
    solver: EditSolver, senses: Tensor, target: TargetTokens, own: TargetTokens, boost: float, rng: random.Random
) -> dict[str, int]:
    """Return the index of the sense that each of `SELECTORS` would boost.

    Args:
        solver: Its directions are the contributions of the edited token's senses.
        senses: That token's sense vectors, (K,D).
        target: The wanted words, for "target-best".
        own: The model's own substitutes, for "self-top-k".
        boost: The factor that the sense will be multiplied by.
        rng: Draws the "random" sense.
    """
    shifts = (boost - 1) * solver.slopes  # The paper's intervention, g (b - 1) C E W^T, for each sense.
    best_for_target, best_for_own = solver.next_token.best_of(shifts, target, own)
    return {
        "target-best": best_for_target,
        "self-top-k": best_for_own,
        "contribution-norm": int(solver.directions.norm(dim=-1).argmax()),
        "random": rng.randrange(len(senses)),
        "norm": int(senses.norm(dim=-1).argmax()),
    }
