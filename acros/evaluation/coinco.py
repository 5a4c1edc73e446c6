"""Lexical steering on CoInCo: does an edit to a word's senses raise the substitutes that people gave for it?"""

import math
import os
import random
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from acros.senses.prefix_tree import read_trees
from acros.senses.sense_reader import SenseReader, with_untrained_control
from acros.senses.words import occurrences, tokenize_span, whole_words, word_tokens
from acros.steering.selectors import own_substitutes, select_senses
from acros.steering.solver import EditSolver, NextToken, TargetTokens, Unembedding
from acros_common.data import read_lines
from acros_common.data.xml_files import read_elements
from acros_common.results import Result

PROMPT = 'Context: {sentence}\nA context-appropriate one-word substitute for "{word}" is'


@dataclass(frozen=True)
class Case:
    id: str
    sentence: str
    word: str
    substitutes: dict[str, int]  # with how many people gave each


def read_cases(path: str | os.PathLike[str], split: str = "test") -> list[Case]:
    """From coinco.xml(.gz) or its folder, which also has `testset-tokenIDs.txt` and `devset-tokenIDs.txt`.

    Targets that are marked problematic, or do not occur exactly once in their sentence, are left out.
    """
    if split not in ("test", "dev"):
        raise ValueError(f"split={split!r}; use test or dev")
    data = next(Path(path).glob("coinco.xml*"), Path(path, "coinco.xml")) if Path(path).is_dir() else Path(path)
    wanted, cases = {line.strip() for line in read_lines(data.with_name(f"{split}set-tokenIDs.txt"))}, []
    for element in read_elements(data, "sent"):
        sentence = " ".join(element.findtext("targetsentence", "").split())
        for token in element.iter("token"):
            name, word = token.get("id", ""), token.get("wordform", "")
            if name in wanted and token.get("problematic") != "yes" and len(occurrences(sentence, word)) == 1:
                substitutes: Counter[str] = Counter()
                for substitute in token.iter("subst"):
                    lemma = substitute.get("lemma", "").strip()
                    if lemma.lower() not in ("", word.lower(), token.get("lemma", "").lower()):
                        substitutes[lemma] += int(substitute.get("freq", 1))
                cases.append(Case(name, sentence, word, dict(substitutes)))
    return cases


@torch.no_grad()
def evaluate(
    model: Any,
    tokenizer: Any,
    cases: Sequence[Case],
    boost: float = 1.2,
    kl_budget: float = 0.05,
    seed: int = 0,
    progress: bool = True,
) -> Result:
    """The paper's `boost` under each selector, and edits sized to `kl_budget`, with the controls of both.

    The anchor is the last token of the quoted word. Cases without a one-token substitute are left out. Shifts grow
    with the size of an edit and KL with its square, so systems compare by `shift_per_root_kl`, not by `shift`.
    """
    pathways, unembedding, words = with_untrained_control(model), Unembedding(model.logits_of), whole_words(tokenizer)
    if model.pathway.gate == 0 or not kl_budget > 0:
        raise ValueError("steering needs an open gate and a positive KL budget; train the model with `acros induce`")
    usable = [(case, target) for case in cases if (target := gold_target(tokenizer, case)).ids]
    if not usable:
        raise ValueError(f"none of the {len(cases)} cases has a substitute that is one token for this tokenizer")
    prompts = [PROMPT.format(sentence=case.sentence, word=case.word) for case, _ in usable]
    ends = [len(prompt) - len('" is') for prompt in prompts]
    located = [tokenize_span(tokenizer, prompt, (end - 1, end)) for prompt, end in zip(prompts, ends, strict=True)]

    rows: list[dict[str, Any]] = [{"id": case.id, "word": case.word, "scores": {}, "kl": {}} for case, _ in usable]
    for tree in read_trees(model, [ids for ids, _ in located], "CoInCo" if progress else None):
        for name, pathway in pathways.items():
            reading = SenseReader(model, pathway, tree)
            for index, path in tree.paths.items():
                (case, gold), anchor = usable[index], located[index][1][-1]
                next_token = NextToken(unembedding, reading.final_state(path))
                handles = EditSolver(next_token, reading.contributions(path, anchor))
                own, chance = own_substitutes(next_token, words, case.word), random.Random(f"{seed} {case.id}")
                chosen = select_senses(handles, reading.senses(path[anchor]), gold, own, boost, chance)
                shifts = _sense_edits(handles, chosen, gold, own, boost, kl_budget)
                if name == "model":
                    size = abs(boost - 1) * handles.directions[chosen["target-best"]].norm().item()
                    shifts.update(_edits_without_senses(next_token, gold, size, kl_budget))
                together = torch.stack(list(shifts.values()))
                systems = [system if name == "model" else f"{system}/{name}" for system in shifts]
                rows[index]["scores"].update(zip(systems, next_token.gain(together, gold).tolist(), strict=True))
                rows[index]["kl"].update(zip(systems, next_token.kl(together).tolist(), strict=True))

    metrics = {}
    for system in rows[0]["scores"]:
        shift, kl = (statistics.fmean(row[key][system] for row in rows) for key in ("scores", "kl"))
        success = statistics.fmean(row["scores"][system] > 0 for row in rows)
        ratio = shift / math.sqrt(kl) if kl else None
        metrics[system] = {"shift": shift, "success": success, "kl": kl, "shift_per_root_kl": ratio}
    settings = {"boost": boost, "kl_budget": kl_budget, "seed": seed, "no_one_token_substitute": len(cases) - len(rows)}
    return Result("coinco", metrics, rows, settings)


def _sense_edits(
    handles: EditSolver, chosen: dict[str, int], gold: TargetTokens, own: TargetTokens, boost: float, budget: float
) -> dict[str, Tensor]:
    boosts = (boost - 1) * torch.eye(len(handles.slopes), dtype=torch.float64)
    coefficients = {
        **{f"boost:{selector}": boosts[sense] for selector, sense in chosen.items()},
        "budget:best-sense": handles.solve(gold, budget, "best"),
        "budget:all-senses": handles.solve(gold, budget),
        "budget:all-senses-self": handles.solve(own, budget),
    }
    return dict(zip(coefficients, handles.shift(torch.stack(list(coefficients.values()))), strict=True))


def _edits_without_senses(next_token: NextToken, gold: TargetTokens, size: float, budget: float) -> dict[str, Tensor]:
    """The paper's dense control, at the boost's norm and at the budget, and a bias on the substitutes' logits."""
    slopes = next_token.gradient(gold).to(next_token.weight) @ next_token.weight
    step = slopes.sign() * (torch.arange(len(slopes), device=slopes.device) == slopes.abs().argmax())
    dense, bias = (
        EditSolver(next_token, step[None]),
        torch.zeros_like(next_token.probabilities).index_fill(0, torch.tensor(gold.ids), 1),
    )
    return {
        "boost:dense": dense.shift(torch.tensor([size], dtype=torch.float64)),
        "budget:dense": dense.shift(dense.solve(gold, budget)),
        "budget:logit-bias": bias * next_token.fit_budget(lambda t: t * bias, budget),
    }


def gold_target(tokenizer: Any, case: Case) -> TargetTokens:
    tokens = {word: word_tokens(tokenizer, word) for word in case.substitutes}
    weights = {ids[0]: float(case.substitutes[word]) for word, ids in tokens.items() if len(ids) == 1}
    return TargetTokens(list(weights), list(weights.values()))
