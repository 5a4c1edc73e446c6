"""Lexical steering on CoInCo: does an edit to a word's senses raise the substitutes that people gave for it?

The measures and the boost are those of section 4.2 of the paper.

Shapes: K senses, D width, V vocabulary.
"""

import math
import os
import random
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from acros.edits.solver import EditSolver, NextToken, TargetTokens, Unembedding, own_substitutes, select_senses
from acros.senses.last_states import read_trees
from acros.senses.sense_reader import SenseReader, with_untrained_control
from acros.senses.words import occurrences, tokenize_span, whole_words, word_tokens
from acros_common.data import read_lines
from acros_common.data.files import read_elements
from acros_common.json_types import JsonObject
from acros_common.results import Result
from modeling_acros import AcrosForCausalLM

AFTER_THE_WORD = '" is'
PROMPT = 'Context: {sentence}\nA context-appropriate one-word substitute for "{word}' + AFTER_THE_WORD


@dataclass(frozen=True)
class Case:
    """A word in its sentence, and its substitutes there, with how many people gave each."""

    id: str
    sentence: str
    word: str
    substitutes: dict[str, int]


class _EncodedCase(NamedTuple):
    case: Case
    token_ids: list[int]  # of its prompt
    anchor: int  # The position whose senses are edited: the last token of the quoted word.
    gold: TargetTokens


def read_cases(path: str | os.PathLike[str], split: str = "test") -> list[Case]:
    """Return the cases of the "test" or "dev" `split`.

    `path` is coinco.xml(.gz) or its folder, which also has `testset-tokenIDs.txt` and `devset-tokenIDs.txt`.
    Targets that are marked problematic, or do not occur exactly once in their sentence, are left out.
    """
    if split not in ("test", "dev"):
        raise ValueError(f"split={split!r}; use test or dev")
    data_file = Path(path).expanduser()
    if data_file.is_dir():
        data_file = next(data_file.glob("coinco.xml*"), data_file / "coinco.xml")
    in_split = {line.strip() for line in read_lines(data_file.with_name(f"{split}set-tokenIDs.txt"))}

    cases = []
    for element in read_elements(data_file, "sent"):
        sentence = " ".join(element.findtext("targetsentence", "").split())
        for token in element.iter("token"):
            name = token.get("id", "")
            word = token.get("wordform", "")
            if name in in_split and token.get("problematic") != "yes" and len(occurrences(sentence, word)) == 1:
                cases.append(Case(name, sentence, word, _substitutes(token)))
    return cases


@torch.no_grad()
def evaluate(
    model: AcrosForCausalLM,
    tokenizer: PreTrainedTokenizerBase,
    cases: Sequence[Case],
    boost: float = 1.2,
    kl_budget: float = 0.05,
    seed: int = 0,
    progress: bool = True,
) -> Result:
    """Return the effect of the paper's `boost` under each selector, of edits sized to `kl_budget`, and of controls.

    Cases without a one-token substitute are left out. Shifts grow with the size of an edit and KL with its square,
    so systems compare by `shift_per_root_kl`, not by `shift`. `seed` is the random selector's.

    Example:
        >>> case = Case("1", "She sat on the bank.", "bank", {"shore": 3, "edge": 1})
        >>> evaluate(model, tokenizer, [case]).metrics["boost:target-best"]["shift"]
    """
    pathways = with_untrained_control(model)
    unembedding = Unembedding(model.logits_of)
    vocabulary_words = whole_words(tokenizer)
    if model.pathway.gate == 0 or not kl_budget > 0:
        raise ValueError("steering needs an open gate and a positive KL budget; train the model with `acros induce`")
    usable = _encode_usable(tokenizer, cases)
    rows: list[JsonObject] = [{"id": item.case.id, "word": item.case.word, "scores": {}, "kl": {}} for item in usable]

    for tree in read_trees(model, [item.token_ids for item in usable], "CoInCo" if progress else None):
        for pathway_name, pathway in pathways.items():
            reader = SenseReader(model, pathway, tree)
            for index, path in tree.paths.items():
                case, _, anchor, gold = usable[index]
                next_token = NextToken(unembedding, reader.final_state(path))
                solver = EditSolver(next_token, reader.contributions(path, anchor))
                own = own_substitutes(next_token, vocabulary_words, case.word)
                rng = random.Random(f"{seed} {case.id}")
                selected = select_senses(solver, reader.senses(path[anchor]), gold, own, boost, rng)
                shifts = _sense_edits(solver, selected, gold, own, boost, kl_budget)
                if pathway_name == "model":
                    boost_norm = abs(boost - 1) * solver.directions[selected["target-best"]].norm().item()
                    shifts |= _edits_without_senses(next_token, gold, boost_norm, kl_budget)
                else:
                    shifts = {f"{system}/{pathway_name}": shift for system, shift in shifts.items()}
                _record(rows[index], next_token, shifts, gold)

    metrics = {system: _figures(rows, system) for system in rows[0]["scores"]}
    settings = {"boost": boost, "kl_budget": kl_budget, "seed": seed, "no_one_token_substitute": len(cases) - len(rows)}
    return Result("coinco", metrics, rows, settings)


def gold_target(tokenizer: PreTrainedTokenizerBase, case: Case) -> TargetTokens:
    """Return the substitutes of `case` that are one token, weighted by how many people gave each."""
    weights = {}
    for substitute, count in case.substitutes.items():
        token_ids = word_tokens(tokenizer, substitute)
        if len(token_ids) == 1:
            weights[token_ids[0]] = float(count)
    return TargetTokens(list(weights), list(weights.values()))


def _substitutes(token: Element) -> dict[str, int]:
    """Return how many people gave each substitute for `token`, other than the word itself and its lemma."""
    excluded = ("", token.get("wordform", "").lower(), token.get("lemma", "").lower())
    counts: Counter[str] = Counter()
    for substitute in token.iter("subst"):
        lemma = substitute.get("lemma", "").strip()
        if lemma.lower() not in excluded:
            counts[lemma] += int(substitute.get("freq", 1))
    return dict(counts)


def _encode_usable(tokenizer: PreTrainedTokenizerBase, cases: Sequence[Case]) -> list[_EncodedCase]:
    usable = []
    for case in cases:
        gold = gold_target(tokenizer, case)
        if not gold.ids:
            continue
        prompt = PROMPT.format(sentence=case.sentence, word=case.word)
        word_end = len(prompt) - len(AFTER_THE_WORD)
        token_ids, positions = tokenize_span(tokenizer, prompt, (word_end - 1, word_end))
        usable.append(_EncodedCase(case, token_ids, positions[-1], gold))
    if not usable:
        raise ValueError(f"none of the {len(cases)} cases has a substitute that is one token for this tokenizer")
    return usable


def _sense_edits(
    solver: EditSolver, selected: dict[str, int], gold: TargetTokens, own: TargetTokens, boost: float, budget: float
) -> dict[str, Tensor]:
    """Return the shift of the logits (V,) under each selector's boost, and under each edit sized to the KL `budget`."""
    boosts = (boost - 1) * torch.eye(len(solver.directions), dtype=torch.float64)  # (K,K)
    coefficients = {f"boost:{selector}": boosts[sense] for selector, sense in selected.items()}
    coefficients["budget:best-sense"] = solver.solve(gold, budget, "best")
    coefficients["budget:all-senses"] = solver.solve(gold, budget)
    coefficients["budget:all-senses-self"] = solver.solve(own, budget)
    shifts = solver.shift(torch.stack(list(coefficients.values())))
    return dict(zip(coefficients, shifts, strict=True))


def _edits_without_senses(
    next_token: NextToken, gold: TargetTokens, boost_norm: float, budget: float
) -> dict[str, Tensor]:
    """Return the shifts (V,) of the paper's dense control, at the boost's norm and at the budget, and of a logit bias.

    The dense control moves the one coordinate of the state that raises `gold` fastest.
    """
    slopes = next_token.gradient(gold).to(next_token.weight) @ next_token.weight  # (D,)
    is_steepest = torch.arange(len(slopes), device=slopes.device) == slopes.abs().argmax()
    direction = slopes.sign() * is_steepest
    dense = EditSolver(next_token, direction[None])
    bias = torch.zeros_like(next_token.logits).index_fill(0, torch.tensor(gold.ids), 1)
    return {
        "boost:dense": dense.shift(torch.tensor([boost_norm], dtype=torch.float64)),
        "budget:dense": dense.shift(dense.solve(gold, budget)),
        "budget:logit-bias": bias * next_token.fit_budget(lambda size: size * bias, budget),
    }


def _record(row: JsonObject, next_token: NextToken, shifts: dict[str, Tensor], gold: TargetTokens) -> None:
    """Add to `row` what each system's shift of the logits gains for `gold`, and its KL."""
    stacked = torch.stack(list(shifts.values()))
    row["scores"].update(zip(shifts, next_token.gain(stacked, gold).tolist(), strict=True))
    row["kl"].update(zip(shifts, next_token.kl(stacked).tolist(), strict=True))


def _figures(rows: Sequence[JsonObject], system: str) -> JsonObject:
    gains = [row["scores"][system] for row in rows]
    shift = statistics.fmean(gains)
    kl = statistics.fmean(row["kl"][system] for row in rows)
    return {
        "shift": shift,
        "success": statistics.fmean(gain > 0 for gain in gains),
        "kl": kl,
        "shift_per_root_kl": shift / math.sqrt(kl) if kl else None,
    }
