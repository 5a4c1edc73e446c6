"""Does the top sense name a sentence's meaning, and does `read_as` move a word to a gloss? Each beside its controls.

ambiguous_words.tsv is model-written. Each word has two meanings, each with a gloss, a sentence, and a continuation of
"The WORD". The methods were tuned on its splits `tune` and `tune-names`, which has no continuations.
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
from acros.senses import WordSenses
from acros.senses.dictionary import dictionary_control
from acros.senses.last_states import WordUse
from acros.senses.shares import Dictionary
from acros.senses.words import find_word
from acros_common.models.batching import pad
from acros_common.models.losses import sentence_losses
from backbone_acros import head_input

JUDGE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NEIGHBOURS = 6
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
) -> dict[str, list[WordSenses]]:
    """Return, for the model and each control, the senses of each case."""
    uses = [WordUse(case.sentence, find_word(case.sentence, case.word)) for case in cases]
    found = {}
    for name, pathway in {"model": model.pathway, **dictionary_control(model, tokenizer)}.items():
        dictionary = Dictionary(model, tokenizer, pathway)
        meanings = dictionary.meanings(uses)
        found[name] = dictionary.senses(uses, meanings, NEIGHBOURS)
        if name == "model":  # A sense's words are chosen to fit the use. These are the atom's own, for any use.
            tops = dictionary.atoms[[senses[0].index for senses in found[name]]]
            found["the same atom's fixed words"] = dictionary.senses(uses, tops, NEIGHBOURS)
            alone = [WordUse(case.word, (0, len(case.word))) for case in cases]
            found["the word without its sentence"] = dictionary.senses(alone, dictionary.meanings(alone), NEIGHBOURS)
    return found


def report_naming(cases: list[Case], found: dict[str, list[WordSenses]]) -> None:
    """Print how often the judge finds the top sense's words nearer the right gloss than the word's other one."""
    judge = SentenceTransformer(JUDGE)
    glosses = judge.encode([case.gloss for case in cases], convert_to_tensor=True, normalize_embeddings=True)
    numbers = torch.arange(len(cases))
    for system, by_case in found.items():
        lists = [list(senses[0].neighbours) for senses in by_case]
        names = torch.stack(
            [judge.encode(words, convert_to_tensor=True, normalize_embeddings=True).mean(0) for words in lists]
        )
        cosines = names @ glosses.T
        right = cosines[numbers, numbers]
        beats_other = right > cosines[numbers, numbers ^ 1]
        is_near = (cosines > right[:, None]).sum(1) < NEAR
        is_strict = beats_other & is_near
        unfit = torch.tensor([not senses.fits for senses in by_case])
        print(
            f"{system}: names the meaning {_mean(beats_other):.0%}; strictly {_mean(is_strict):.0%}; "
            f"says that no sense fits in {unfit.sum()}, of which {(unfit & is_strict).sum()} are right"
        )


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
    parser.add_argument("model", help="From `acros induce`, with the preset meanings or dictionary.")
    parser.add_argument("--split", choices=("tune", "test"), default="test")
    parser.add_argument("--no_edits", action="store_true", help="Only name the meanings, which takes seconds.")
    parser.add_argument("--show", action="store_true", help="Also print each sentence's top sense.")
    parser.add_argument("--no_edit_controls", action="store_true", help="Halves the time.")
    flags = parser.parse_args()

    with Path(__file__).with_suffix(".tsv").open(encoding="utf-8") as file:
        cases = [Case(**row) for row in csv.DictReader(file, delimiter="\t") if row["split"].startswith(flags.split)]
    model, tokenizer = acros.load_model(flags.model)
    found = top_senses(model, tokenizer, cases)
    if flags.show:
        for case, senses in zip(cases, found["model"], strict=True):
            print(f"{case.word}: {case.gloss} | {senses[0].share:.0%} {', '.join(senses[0].neighbours)}")
    print(f"{len(cases)} cases")
    report_naming(cases, found)
    if not flags.no_edits:
        report_edits(model, tokenizer, [case for case in cases if case.continuation], not flags.no_edit_controls)


if __name__ == "__main__":
    main()
