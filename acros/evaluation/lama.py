"""LAMA: the rank of a fact's one-token answer after its prompt."""

import os
import statistics
from collections.abc import Sequence
from typing import Any

from acros.senses.checks import backbone_of
from acros.senses.states import read_states
from acros.senses.words import word_tokens
from acros_common.data import read_rows
from acros_common.results import Result
from backbone_acros import Head

FIGURES = ("at_1", "at_5", "mrr")


def read_facts(path: str | os.PathLike[str], **options: Any) -> list[tuple[str, str]]:
    """(prompt, answer) pairs, from a JSON list or any table with those columns."""
    facts = []
    for line, (prompt, answer) in read_rows(path, [("prompt",), ("answer",)], **options):
        if not all(isinstance(value, str) and value.strip() for value in (prompt, answer)):
            raise ValueError(f"{path}, line {line}: a fact needs a prompt and an answer, both text")
        facts.append((prompt, answer))
    return facts


def evaluate(model: Any, tokenizer: Any, facts: Sequence[tuple[str, str]], progress: bool = True) -> Result:
    """Answers that are several tokens for this tokenizer are left out, and counted in the settings."""
    answers = {index: word_tokens(tokenizer, answer.strip()) for index, (_, answer) in enumerate(facts)}
    rows: list[dict[str, Any]] = [{"id": index, "scores": {}} for index, ids in answers.items() if len(ids) == 1]
    if not rows:
        raise ValueError(f"none of the {len(facts)} answers is one token for this tokenizer")
    sequences = tokenizer([facts[row["id"]][0].rstrip() for row in rows], verbose=False)["input_ids"]
    head, systems = Head(backbone_of(model)), []
    for batch, _, mask, states, _ in read_states(model, sequences, "LAMA" if progress else None):
        last, systems = mask.sum(1) - 1, list(states)
        for system, state in states.items():
            for index, logits in zip(batch, head(state[range(len(batch)), last]), strict=True):
                if logits.isnan().any():
                    raise FloatingPointError("the model's logits are not finite; load it in float32 or bfloat16")
                rank = int((logits >= logits[answers[rows[index]["id"]][0]]).sum())  # A tie counts against.
                values = float(rank == 1), float(rank <= 5), 1 / rank
                rows[index]["scores"].update({f"{system}/{f}": v for f, v in zip(FIGURES, values, strict=True)})
    metrics = {s: {f: statistics.fmean(row["scores"][f"{s}/{f}"] for row in rows) for f in FIGURES} for s in systems}
    return Result("lama", metrics, rows, {"multi_token_answers": len(facts) - len(rows)})
