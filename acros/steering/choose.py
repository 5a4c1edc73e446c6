"""Lexical steering: scale the senses of one word, to change which words come next (section 4.2 of the paper).

Shapes: B batch, J positions so far, K senses, V vocabulary.
"""

import math
import random
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from acros.senses.checks import require_senses
from acros.senses.prefix_tree import read_trees
from acros.senses.sense_reader import SenseReader
from acros.senses.words import find_word, tokenize_span, whole_words, word_tokens
from acros.steering.edits import SenseEdit, WordChange
from acros.steering.selectors import SELECTORS, own_substitutes, select_senses
from acros.steering.solver import EditSolver, NextToken, TargetTokens, Unembedding


@torch.no_grad()
def choose_edit(
    model: Any,
    tokenizer: Any,
    prompt: str,
    word: str,
    toward: Sequence[str] | None = None,
    kl_budget: float = 0.05,
    *,
    senses: str | int = "all",
    boost: float | None = None,
    selector: str | None = None,
    occurrence: int = -1,
    seed: int = 0,
) -> SenseEdit:
    """The edit to `word`'s senses that makes the words `toward` likeliest as the next token after `prompt`.

    Args:
        toward: by default, the model's own 20 likeliest other words. A word of several tokens counts by its first.
        kl_budget: how far the next-token distribution may move, in nats.
        senses: "all", "best" for the best single one, or one's index.
        boost: the paper's edit instead: multiply one sense by this, such as 1.2, whatever the KL.
        selector: which sense to boost, one of `SELECTORS`; by default the best for the wanted words.
        occurrence: which `word`, if it repeats; by default the last.
    """
    require_senses(model)
    _check_options(model, kl_budget, senses, boost, selector)
    ids, tokens = tokenize_span(tokenizer, prompt, find_word(prompt, word, occurrence))
    wanted = None if toward is None else _target(tokenizer, [toward] if isinstance(toward, str) else toward)
    (tree,) = read_trees(model, [ids])
    reading, path, anchor = SenseReader(model, model.pathway, tree), tree.paths[0], tokens[-1]
    next_token = NextToken(Unembedding(model.logits_of), reading.final_state(path))
    handles = EditSolver(next_token, reading.contributions(path, anchor))
    own = own_substitutes(next_token, whole_words(tokenizer), word)
    target = wanted or own
    if not target.ids:
        raise ValueError("the model expects no other word after this prompt; give the words to steer toward")

    if boost is None:
        coefficients = handles.solve(target, kl_budget, senses)
    else:
        chosen = select_senses(handles, reading.senses(path[anchor]), target, own, boost, random.Random(seed))
        index = senses if isinstance(senses, int) else chosen[selector or "target-best"]
        coefficients = (boost - 1) * torch.eye(model.config.num_senses, dtype=torch.float64)[index]
    shift = handles.shift(coefficients)
    if boost is None and not coefficients.any():
        warnings.warn(f"the prompt's end does not attend to {word!r}, so the edit changes nothing", stacklevel=3)
    logits = next_token.logits + shift
    before, after = next_token.p, logits.softmax(-1)
    rose, fell = (
        tuple(
            WordChange(tokenizer.decode([i]), before[i].item(), after[i].item())
            for i in change.topk(5).indices.tolist()
        )
        for change in (after - before, before - after)
    )
    kl, gain = float(next_token.kl(shift)), float(next_token.gain(shift, target))
    return SenseEdit(tuple(ids[: anchor + 1]), (1 + coefficients).float(), logits.float(), kl, gain, rose, fell)


def _target(tokenizer: Any, words: Sequence[str]) -> TargetTokens:
    if not words or not all(word.strip() for word in words):
        raise ValueError("toward must list one or more words; leave it out to use the model's own substitutes")
    pieces = {word: word_tokens(tokenizer, word.strip()) for word in words}
    for word, tokens in pieces.items():
        if len(tokens) > 1:
            warnings.warn(f"{word!r} is several tokens; steering toward {tokenizer.decode(tokens[:1])!r}", stacklevel=4)
    ids = sorted({tokens[0] for tokens in pieces.values()})
    return TargetTokens(ids, [1.0] * len(ids))


def _check_options(model: Any, kl_budget: float, senses: str | int, boost: float | None, selector: str | None) -> None:
    if model.pathway.gate == 0:
        raise ValueError("this model's gate is 0, so its senses change nothing; train it with `acros induce`")
    if not 0 < kl_budget <= 20:
        raise ValueError(f"kl_budget={kl_budget}; use more than 0 and at most 20 nats, such as 0.05")
    if senses not in ("all", "best", *range(model.config.num_senses)):
        raise ValueError(f"senses={senses!r}; use 'all', 'best' or 0-{model.config.num_senses - 1}")
    if boost is not None and not math.isfinite(boost):
        raise ValueError(f"boost={boost}; use a finite number, such as 1.2")
    if selector is not None and (boost is None or selector not in SELECTORS):
        raise ValueError(f"selector={selector!r} needs a boost, and must be one of {', '.join(SELECTORS)}")
