"""Lexical steering: scale the senses of one word, to change which words come next (section 4.2 of the paper).

Shapes: B batch, J positions so far, K senses, V vocabulary.
"""

import math
import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from acros.senses.checks import require_senses
from acros.senses.prefix_tree import read_trees
from acros.senses.sense_reader import PathwayReading
from acros.senses.words import find_word, locate, whole_words, word_tokens
from acros.steering.solver import Handles, NextToken, Target, Unembedding
from cache_acros import cache_among

SELECTORS = ("target-best", "self-top-k", "contribution-norm", "random", "norm")
OWN_SUBSTITUTES, SEARCHED = 20, 256


@dataclass(frozen=True)
class WordChange:
    word: str
    before: float
    after: float


@dataclass(frozen=True, eq=False)
class SenseEdit:
    """Multiplies the K senses of the token at `anchor` by `scales`, in any text that starts with `prefix`.

    `logits` (V,) are the next token's after the prompt, with the edit, and `kl` and `gain` say how far they moved:
    KL(before || after), and the change in the log-probability of the words steered toward.
    """

    prefix: tuple[int, ...] = field(repr=False)
    scales: Tensor = field(repr=False)
    logits: Tensor = field(repr=False)
    kl: float
    gain: float
    rose: tuple[WordChange, ...]
    fell: tuple[WordChange, ...]

    @property
    def anchor(self) -> int:
        return len(self.prefix) - 1

    def __str__(self) -> str:
        lines = [f"KL {self.kl:.3g}; the wanted words are {math.exp(self.gain):.4g} times as likely"]
        for label, changes in (("rose", self.rose), ("fell", self.fell)):
            lines += [f"  {label}  {c.word!r:18} {c.before:8.3%} -> {c.after:8.3%}" for c in changes]
        return "\n".join(lines)

    @contextmanager
    def apply(self, model: Any) -> Iterator[None]:
        """Edit every call of `model` inside the block, `generate` included. Nothing of it stays in a cache."""
        require_senses(model)
        if len(self.scales) != model.config.num_senses:
            raise ValueError(f"the edit is for {len(self.scales)} senses, and this model has {model.config.num_senses}")
        # A PEFT wrapper's generate calls the model inside it, not the wrapper.
        inner = next(module for module in model.modules() if "pathway" in dict(module.named_children()))
        with inner.register_forward_pre_hook(self._add_scales, with_kwargs=True):
            yield

    def _add_scales(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        given = {
            **dict(zip(("input_ids", "attention_mask", "position_ids", "past_key_values"), args, strict=False)),
            **kwargs,
        }
        ids, mask, cache = given.get("input_ids"), given.get("attention_mask"), cache_among(given)
        batch, length = (given["inputs_embeds"] if ids is None else ids).shape[:2]
        past, device = 0 if cache is None else int(cache.get_seq_length()), model.pathway.gate.device
        real = torch.ones(batch, past + length, dtype=torch.bool) if mask is None else mask[:, : past + length].bool()
        position = (real.cumsum(1) - 1).masked_fill(~real, -1).to(device)  # (B,J), not counting padding
        if ids is not None:
            new = position[:, past:]
            inside = (new >= 0) & (new <= self.anchor)
            if not torch.equal(ids.to(device)[inside], torch.tensor(self.prefix, device=device)[new[inside]]):
                raise ValueError("this edit was chosen for another prompt; call choose_edit on the text that you run")
        scales = torch.where((position == self.anchor)[:, None], self.scales.to(model.pathway.gate)[:, None], 1.0)
        earlier = kwargs.get("sense_scales")
        return args, {**kwargs, "sense_scales": scales if earlier is None else scales * earlier}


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
    ids, tokens = locate(tokenizer, prompt, find_word(prompt, word, occurrence))
    wanted = None if toward is None else _target(tokenizer, [toward] if isinstance(toward, str) else toward)
    (tree,) = read_trees(model, [ids])
    reading, path, anchor = PathwayReading(model, model.pathway, tree), tree.paths[0], tokens[-1]
    next_token = NextToken(Unembedding(model.logits_of), reading.final_state(path))
    handles = Handles(next_token, reading.contributions(path, anchor))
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


def own_substitutes(next_token: NextToken, words: dict[int, str], word: str) -> Target:
    """The paper's stand-in for gold substitutes: the model's likeliest whole words other than `word`."""
    likeliest = next_token.p.topk(min(SEARCHED, len(next_token.p))).indices.tolist()
    ids = [i for i in likeliest if i in words and words[i].lower() != word.lower()][:OWN_SUBSTITUTES]
    return Target(ids, [1.0] * len(ids))


def select_senses(
    handles: Handles, senses: Tensor, target: Target, own: Target, boost: float, chance: random.Random
) -> dict[str, int]:
    """The sense that each of the paper's selectors would boost, given the anchor's senses (K,D)."""
    for_target, for_own = handles.next_token.best_of((boost - 1) * handles.slopes, target, own)
    return {
        "target-best": for_target,
        "self-top-k": for_own,
        "contribution-norm": int(handles.directions.norm(dim=-1).argmax()),
        "random": chance.randrange(len(senses)),
        "norm": int(senses.norm(dim=-1).argmax()),
    }


def _target(tokenizer: Any, words: Sequence[str]) -> Target:
    if not words or not all(word.strip() for word in words):
        raise ValueError("toward must list one or more words; leave it out to use the model's own substitutes")
    pieces = {word: word_tokens(tokenizer, word.strip()) for word in words}
    for word, tokens in pieces.items():
        if len(tokens) > 1:
            warnings.warn(f"{word!r} is several tokens; steering toward {tokenizer.decode(tokens[:1])!r}", stacklevel=4)
    ids = sorted({tokens[0] for tokens in pieces.values()})
    return Target(ids, [1.0] * len(ids))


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
