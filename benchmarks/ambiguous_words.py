"""Does the top sense name a sentence's meaning, and does `read_as` move a word to a gloss? Each beside its controls.

ambiguous_words.tsv is model-written. Each word has two meanings, each with a gloss, a sentence, and a continuation of
"The WORD". The methods were tuned on its split `tune`.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import torch
from sentence_transformers import SentenceTransformer
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

import acros
from acros.senses.dictionary import random_dictionary
from acros.senses.inspection import candidate_words, words_of_atoms
from acros.senses.last_states import WordUse
from acros.senses.shares import UsesRead
from acros.senses.words import are_one_word, find_word
from acros_common.models.batching import pad
from acros_common.models.losses import sentence_losses
from backbone_acros import head_input

JUDGE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NEIGHBOURS = 6
VOCABULARY = 12_000
NEAR = 3  # The strict test wants the right gloss among this many nearest, of all the split's.


class Case(NamedTuple):
    """One meaning of a word. Its other meaning is the case next to it: number `n ^ 1`."""

    split: str
    word: str
    gloss: str
    sentence: str
    continuation: str


def top_senses(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, cases: list[Case]
) -> dict[str, list[list[str]]]:
    """Return, for the model and each control, the words that name each case's top sense."""
    uses = [WordUse(case.sentence, find_word(case.sentence, case.word)) for case in cases]
    read = UsesRead(model, tokenizer, uses, [text[start:end] for text, (start, end) in uses])
    network = model.pathway.sense_network
    control = random_dictionary(model, tokenizer).sense_network
    atoms, shares = read.shares(network)
    control_atoms, control_shares = read.shares(control)
    chosen = {
        "model": (network, atoms.gather(1, shares.argmax(1, keepdim=True))),
        "random atoms": (control, control_atoms.gather(1, control_shares.argmax(1, keepdim=True))),
        "first sense": (network, atoms[:, :1]),
    }

    words = candidate_words(tokenizer, "", VOCABULARY)
    nearest = {
        name: words_of_atoms(model, its, top[:, 0], words, 2 * NEIGHBOURS) for name, (its, top) in chosen.items()
    }
    head = model.get_output_embeddings().weight[list(words)]
    logits = (read.follow_ups.mean(1) - network.state_mean) @ head.T
    spellings = list(words.values())
    nearest["follow-up states"] = [[spellings[n] for n in row] for row in logits.topk(2 * NEIGHBOURS).indices.tolist()]
    return {name: list(map(_without_own_word, cases, lists)) for name, lists in nearest.items()}


def _without_own_word(case: Case, words: list[str]) -> list[str]:
    return [word for word in words if not are_one_word(word, case.word)][:NEIGHBOURS]


def report_naming(cases: list[Case], named: dict[str, list[list[str]]]) -> None:
    """Print how often the judge finds the top sense's words nearer the right gloss than the word's other one."""
    judge = SentenceTransformer(JUDGE)
    glosses = judge.encode([case.gloss for case in cases], convert_to_tensor=True, normalize_embeddings=True)
    numbers = torch.arange(len(cases))
    for system, lists in named.items():
        names = torch.stack(
            [judge.encode(words, convert_to_tensor=True, normalize_embeddings=True).mean(0) for words in lists]
        )
        cosines = names @ glosses.T
        right = cosines[numbers, numbers]
        beats_other = right > cosines[numbers, numbers ^ 1]
        is_near = (cosines > right[:, None]).sum(1) < NEAR
        print(f"{system}: names the meaning {_mean(beats_other):.0%}; strictly {_mean(beats_other & is_near):.0%}")


def _mean(marks: Tensor) -> float:
    return marks.float().mean().item()


def preference(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, case: Case, other: Case, lead: str = ""
) -> float:
    """Return the log-odds of the case's continuation of "The WORD", against that of the word's `other` meaning."""
    prompt = tokenizer.encode(f"{lead}The {case.word}")
    rows = [prompt + tokenizer.encode(f" {it.continuation}", add_special_tokens=False) for it in (case, other)]
    inputs = pad(rows, model.device)
    scored = inputs["attention_mask"].clone()
    scored[:, : len(prompt)] = 0
    right, wrong = sentence_losses(model.logits_of, head_input(model.backbone, **inputs), inputs["input_ids"], scored)
    return float(wrong.sum() - right.sum())


def report_edits(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, cases: list[Case], controls: bool) -> None:
    """Print how often each way moves the odds toward the meaning, and how often that is then the likelier one."""
    odds: dict[str, list[float]] = defaultdict(list)
    for number, case in enumerate(tqdm(cases, "Edits", leave=False)):
        other = cases[number ^ 1]
        glosses = {"read_as": case.gloss}
        odds["unedited"].append(-odds["unedited"][-1] if number % 2 else preference(model, tokenizer, case, other))
        if controls:
            lead = f"{case.word}: {case.gloss}.\n"
            odds["the gloss as a prompt"].append(preference(model, tokenizer, case, other, lead))
            glosses["another word's gloss"] = cases[(number + len(cases) // 2) % len(cases)].gloss
        for system, gloss in glosses.items():
            with acros.read_as(model, tokenizer, case.word, gloss).apply(model):
                odds[system].append(preference(model, tokenizer, case, other))
    before = torch.tensor(odds["unedited"])
    for system, values in odds.items():
        after = torch.tensor(values)
        print(f"{system}: moves {_mean(after > before):.0%}; then likelier {_mean(after > 0):.0%}")


@torch.no_grad()
def main() -> None:
    """Print both measures for one model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="From `acros induce --preset dictionary`.")
    parser.add_argument("--split", choices=("tune", "test"), default="test")
    parser.add_argument("--show", action="store_true", help="Also print each sentence's top sense.")
    parser.add_argument("--no_edit_controls", action="store_true", help="Halves the time.")
    flags = parser.parse_args()

    with Path(__file__).with_suffix(".tsv").open(encoding="utf-8") as file:
        cases = [Case(**row) for row in csv.DictReader(file, delimiter="\t") if row["split"] == flags.split]
    model, tokenizer = acros.load_model(flags.model)
    named = top_senses(model, tokenizer, cases)
    if flags.show:
        for case, words in zip(cases, named["model"], strict=True):
            print(f"{case.word}: {case.gloss} | {', '.join(words)}")
    print(f"{len(cases)} cases")
    report_naming(cases, named)
    report_edits(model, tokenizer, cases, not flags.no_edit_controls)


if __name__ == "__main__":
    main()
