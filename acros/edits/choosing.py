"""Choose the edit to a word's senses that raises the wanted next words."""

import math
import random
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from acros.edits.sense_edit import SenseEdit, WordChange
from acros.edits.solver import (
    SELECTORS,
    EditSolver,
    NextToken,
    TargetTokens,
    Unembedding,
    own_substitutes,
    select_senses,
)
from acros.senses.checks import dictionary_of, has_dictionary, require_senses
from acros.senses.dictionary import embeddings_of
from acros.senses.last_states import read_trees
from acros.senses.sense_reader import SenseReader
from acros.senses.word_senses import Sense
from acros.senses.words import UNSPACED, find_word, tokenize_span, tokens_after, whole_words, word_tokens
from modeling_acros import AcrosForCausalLM

KL_BUDGET = 0.05  # nats
MAX_KL_BUDGET = 20  # nats
WORDS_REPORTED = 5  # of those that rose, and of those that fell
STRAY_MASS = 0.05  # An unwanted word that gains less probability than this is not worth a warning.
OPENING_MARKS = "([{“‘«「『（，。、：；！？"  # No space follows them.


@torch.no_grad()
def choose_edit(
    model: AcrosForCausalLM,
    tokenizer: PreTrainedTokenizerBase,
    prompt: str,
    word: str,
    toward: Sequence[str] | None = None,
    kl_budget: float = KL_BUDGET,
    *,
    senses: str | int | Sense = "all",
    boost: float | None = None,
    selector: str | None = None,
    occurrence: int = -1,
    seed: int = 0,
) -> SenseEdit:
    """Return the edit to `word`'s senses that makes the words `toward` likeliest as the next token after `prompt`.

    Args:
        word: As it is written in the prompt. A word of several tokens is edited at its last.
        toward: By default, the model's own 20 likeliest other words. A word of several tokens counts by its first.
        kl_budget: How far the next-token distribution may move, in nats.
        senses: Which senses may change: "all", "best" for the best single one, a `Sense` from `inspect_senses`, or
            the number of one of the token's K.
        boost: The paper's edit instead: multiply one sense by this, such as 1.2, whatever the KL.
        selector: Which sense to boost, one of `SELECTORS`; by default the best for the wanted words.
        occurrence: Which `word`, if it repeats; by default the last.
        seed: For the selector "random".

    Example:
        >>> prompt = "She wrote an article about whales. The"
        >>> edit = acros.choose_edit(model, tokenizer, prompt, "article", toward=["essay"], kl_budget=0.5)
        >>> with edit.apply(model):
        ...     model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=8)
    """
    require_senses(model)
    ids, word_positions = tokenize_span(tokenizer, prompt, find_word(prompt, word, occurrence))
    anchor = word_positions[-1]
    if isinstance(senses, Sense):
        senses = _number_in_token(model, ids[anchor], senses)
    _check_options(model, kl_budget, senses, boost, selector)
    wanted = None if toward is None else _first_tokens(tokenizer, prompt, toward)

    (tree,) = read_trees(model, [ids])
    path = tree.paths[0]
    reader = SenseReader(model, model.pathway, tree)
    next_token = NextToken(Unembedding(model.logits_of), reader.final_state(path))
    solver = EditSolver(next_token, reader.contributions(path, anchor))

    own = own_substitutes(next_token, whole_words(tokenizer), word)
    target = own if wanted is None else wanted
    if not target.ids:
        raise ValueError("the model expects no other word after this prompt; give the words to steer toward")

    if boost is None:
        coefficients = solver.solve(target, kl_budget, senses)
        if not coefficients.any():
            raise ValueError(
                f"the prompt's end does not attend to {word!r}, so no edit of its senses changes the next word; "
                "change the word's meaning with acros.read_as"
            )
    else:
        selected = select_senses(solver, reader.senses(path[anchor]), target, own, boost, random.Random(seed))
        sense = senses if isinstance(senses, int) else selected[selector or "target-best"]
        coefficients = (boost - 1) * torch.eye(model.config.num_senses, dtype=torch.float64)[sense]
    edit = _make_edit(tokenizer, ids[: anchor + 1], solver, coefficients, target)
    _warn_of_stray_mass(tokenizer, next_token.probabilities, edit.logits.softmax(-1), target)
    return edit


def _number_in_token(model: AcrosForCausalLM, token: int, sense: Sense) -> int:
    """A dictionary's sense may be any atom, and only the K nearest to a token's embedding enter the mixture."""
    if not has_dictionary(model):
        return sense.index
    embedding = embeddings_of(model, [token]).to(model.pathway.gate)
    atoms = dictionary_of(model.pathway).encode(embedding)[0, :, 0].tolist()
    if sense.index not in atoms:
        raise ValueError(f"sense {sense.index} is not in this word's embedding, so it has no scale; use acros.read_as")
    return atoms.index(sense.index)


def _check_options(
    model: AcrosForCausalLM, kl_budget: float, senses: str | int, boost: float | None, selector: str | None
) -> None:
    if model.pathway.gate == 0:
        raise ValueError("this model's gate is 0, so its senses change nothing; train it with `acros induce`")
    if not 0 < kl_budget <= MAX_KL_BUDGET:
        raise ValueError(f"kl_budget={kl_budget}; use more than 0 and at most {MAX_KL_BUDGET} nats, such as 0.05")
    if senses not in ("all", "best", *range(model.config.num_senses)):
        raise ValueError(f"senses={senses!r}; use 'all', 'best', a Sense, or 0-{model.config.num_senses - 1}")
    if boost is not None and not math.isfinite(boost):
        raise ValueError(f"boost={boost}; use a finite number, such as 1.2")
    if selector is not None and (boost is None or selector not in SELECTORS):
        raise ValueError(f"selector={selector!r} needs a boost, and must be one of {', '.join(SELECTORS)}")
    if selector is not None and isinstance(senses, int):
        raise ValueError(f"senses={senses} and selector={selector!r} both choose the sense to boost; give one")
    if boost is not None and kl_budget != KL_BUDGET:
        raise ValueError(f"boost={boost} and kl_budget={kl_budget} both set the edit's size; give one")


def _first_tokens(tokenizer: PreTrainedTokenizerBase, prompt: str, toward: Sequence[str]) -> TargetTokens:
    """Return the first token that each wanted word would have after `prompt`, and warn of a word that has more."""
    words = [toward] if isinstance(toward, str) else toward
    if not words or not all(word.strip() for word in words):
        raise ValueError("toward must list one or more words; leave it out to use the model's own substitutes")
    first_tokens = set()
    for word in dict.fromkeys(word.strip() for word in words):
        needs_space = _needs_space(prompt, word)
        tokens = tokens_after(tokenizer, " " if needs_space else "\n", word)
        if needs_space and tokens != word_tokens(tokenizer, word):
            raise ValueError(f"the space before {word!r} is a token of its own; end the prompt with it")
        if len(tokens) > 1:
            warnings.warn(f"{word!r} is several tokens; steering toward {tokenizer.decode(tokens[:1])!r}", stacklevel=4)
        first_tokens.add(tokens[0])
    return TargetTokens.equally_weighted(sorted(first_tokens))


def _needs_space(prompt: str, word: str) -> bool:
    last = prompt[-1]
    is_open = last.isspace() or last in OPENING_MARKS
    return not (is_open or UNSPACED.match(word) or UNSPACED.match(last))


def _warn_of_stray_mass(
    tokenizer: PreTrainedTokenizerBase, before: Tensor, after: Tensor, target: TargetTokens
) -> None:
    """The wanted words can become many times as likely, while most of the probability (V,) goes to others."""
    rises = after - before
    wanted_rise = float(rises[target.ids].sum())
    rises[target.ids] = 0
    stray = int(rises.argmax())
    if rises.clamp_min(0).sum() > max(wanted_rise, 0) and rises[stray] > STRAY_MASS:
        warnings.warn(
            f"other words take most of this edit: {tokenizer.decode([stray])!r} rose from {before[stray]:.1%} to "
            f"{after[stray]:.1%}, and the wanted words have {after[target.ids].sum():.1%}; "
            "lower kl_budget, or change the word's meaning with acros.read_as",
            stacklevel=4,
        )


def _make_edit(
    tokenizer: PreTrainedTokenizerBase,
    prefix: Sequence[int],
    solver: EditSolver,
    coefficients: Tensor,
    target: TargetTokens,
) -> SenseEdit:
    """Return the edit that scales the senses by 1 + `coefficients` (K,), with its effect on the next token."""
    next_token = solver.next_token
    shift = solver.shift(coefficients)
    logits = next_token.logits + shift
    before = next_token.probabilities
    after = logits.softmax(-1)

    def largest(differences: Tensor) -> tuple[WordChange, ...]:
        tokens = differences.topk(WORDS_REPORTED).indices.tolist()
        return tuple(
            WordChange(tokenizer.decode([token]), before[token].item(), after[token].item()) for token in tokens
        )

    return SenseEdit(
        prefix=tuple(prefix),
        scales=(1 + coefficients).float(),
        logits=logits.float(),
        kl=float(next_token.kl(shift)),
        gain=float(next_token.gain(shift, target)),
        rose=largest(after - before),
        fell=largest(before - after),
    )
